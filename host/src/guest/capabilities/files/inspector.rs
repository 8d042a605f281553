//! The files that guests work on, with no grant in the way. Through it `check` sees what a guest
//! has changed, and puts that back. Every function blocks.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use anyhow::{Result, bail};
use cap_std::fs::MetadataExt;
use rustix::fs::OFlags;

use super::walk::{Guard, Place, open_at, open_folder, walk};
use super::{FileError, HostRoot};
use crate::guest::capabilities::paths::join_path;
use crate::guest::runtime::bindings::node::FileKind;
use crate::model::shared::pci::Sysfs;

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FileState {
    Absent,
    Folder {
        mode: u32,
    },
    Link(String),
    File {
        mode: u32,
        content: Content,
    },
    /// A device node, a socket or a FIFO.
    Special,
}

/// What a regular file holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    NotAsked,
    WriteOnly,
    /// It cannot be read, or is too large.
    Unknown,
    Bytes(Vec<u8>),
}

/// No function follows a link at the end of its path.
pub struct Inspector {
    root: HostRoot,
    max_file_bytes: u64,
}

impl Guard for Inspector {
    fn before_lookup(&self, path: &[String]) -> io::Result<()> {
        self.root.tree.before_lookup(path)
    }
}

impl Sysfs for Inspector {
    type Error = anyhow::Error;

    fn text(&self, path: &str) -> Result<Option<String>> {
        match self.state(path, true)? {
            FileState::Absent => Ok(None),
            FileState::File {
                content: Content::Bytes(bytes),
                ..
            } => Ok(Some(String::from_utf8_lossy(&bytes).into())),
            _ => bail!("cannot read {path}"),
        }
    }

    fn link(&self, path: &str) -> Result<Option<String>> {
        Ok(match self.state(path, false)? {
            FileState::Link(target) => Some(target),
            _ => None,
        })
    }
}

impl Inspector {
    pub(in crate::guest) fn new(root: HostRoot, max_file_bytes: usize) -> Self {
        Self {
            root,
            max_file_bytes: max_file_bytes as u64,
        }
    }

    /// Lets the delayed effects of a tree that reacts happen now.
    pub fn settle(&self) {
        self.root.settle();
    }

    /// `path`, with the links on the way to it resolved.
    pub fn locate(&self, path: &str) -> Result<String> {
        Ok(join_path(&self.walk(path)?.path))
    }

    pub fn state(&self, path: &str, with_content: bool) -> Result<FileState> {
        let place = self.walk(path)?;
        // A walk ends early only where no guest could go on either.
        let Ok(found) = place.metadata() else {
            return Ok(FileState::Absent);
        };
        let mode = found.mode() & 0o7777;
        Ok(match self.root.tree.describe(&place.path, found).kind {
            FileKind::Directory => FileState::Folder { mode },
            FileKind::Symlink => FileState::Link(place.link_text()?),
            FileKind::File => {
                let content = match with_content {
                    true => self.content(&place),
                    false => Content::NotAsked,
                };
                FileState::File { mode, content }
            }
            _ => FileState::Special,
        })
    }

    /// The paths of a folder's entries.
    pub fn entries(&self, path: &str) -> Result<Vec<String>> {
        let place = self.walk(path)?;
        self.root.tree.before_list(&place.path, &|_| true)?;
        let mut paths = Vec::new();
        for entry in open_folder(&place.folder, place.name())?.entries()? {
            paths.push(format!("{path}/{}", entry?.file_name().to_string_lossy()));
        }
        Ok(paths)
    }

    /// Creates a regular file or replaces its content, as a guest would.
    pub fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        let place = self.walk_to_parent(path)?;
        if let Some(kernel) = &self.root.kernel
            && place.metadata().is_ok()
            && !kernel.write(&place.path, content)?
        {
            return Ok(());
        }
        self.root.tree.before_replace(&place.path);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NONBLOCK;
        Ok(open_at(&place.folder, place.name(), flags)?.write_all(content)?)
    }

    pub fn make_folder(&self, path: &str) -> Result<()> {
        Ok(fs::create_dir(self.real_path(path)?)?)
    }

    pub fn make_link(&self, path: &str, target: &str) -> Result<()> {
        Ok(symlink(target, self.real_path(path)?)?)
    }

    pub fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        let file = self.walk(path)?.open(OFlags::RDONLY)?;
        Ok(file.set_permissions(Permissions::from_mode(mode))?)
    }

    /// Removes a file, a link or an empty folder.
    pub fn remove(&self, path: &str) -> Result<()> {
        let place = self.walk(path)?;
        let is_folder = place.metadata()?.is_dir();
        self.root.tree.before_replace(&place.path);
        match is_folder {
            true => Ok(place.folder.remove_dir(place.name())?),
            false => Ok(place.folder.remove_file(place.name())?),
        }
    }

    fn content(&self, place: &Place) -> Content {
        // A copy makes all its files readable, so the original's mode is what counts.
        let original = self.root.original.on_disk().real_path(&place.path);
        if (original.symlink_metadata()).is_ok_and(|found| found.permissions().mode() & 0o444 == 0)
        {
            return Content::WriteOnly;
        }
        let read = || -> Result<Vec<u8>> {
            let (mut bytes, limit) = (Vec::new(), self.max_file_bytes.saturating_add(1));
            self.root.tree.before_read(&place.path, limit)?;
            let file = place.open(OFlags::RDONLY)?;
            file.take(limit).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        match read() {
            Ok(bytes) if bytes.len() as u64 <= self.max_file_bytes => Content::Bytes(bytes),
            _ => Content::Unknown,
        }
    }

    fn walk(&self, path: &str) -> Result<Place, FileError> {
        walk(&self.root.tree.on_disk().folder, path, false, self)
    }

    /// Like `walk`, but fails unless the folder that holds the last name exists.
    fn walk_to_parent(&self, path: &str) -> Result<Place> {
        let place = self.walk(path)?;
        match place.remaining.len() {
            1 => Ok(place),
            _ => Err(io::Error::from(ErrorKind::NotFound).into()),
        }
    }

    fn real_path(&self, path: &str) -> Result<PathBuf> {
        let place = self.walk_to_parent(path)?;
        Ok(self.root.tree.on_disk().real_path(&place.path))
    }
}
