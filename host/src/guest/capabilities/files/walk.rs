//! Resolves a node path one component at a time, as if the host root were `/`.
//!
//! The kernel never follows a link for us, and each folder is held open. So what is judged
//! is what is then opened, whatever a container renames meanwhile.

use std::collections::VecDeque;
use std::fs::File;
use std::io;

use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{Mode, OFlags};

use super::{Files, Refusal};
use crate::guest::capabilities::grants::{MAX_PATH_BYTES, components};

const MAX_LINKS: usize = 40;
const MAX_DEPTH: usize = 128;

/// Names a file without opening it, where the system can.
#[cfg(target_os = "linux")]
const HANDLE: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const HANDLE: OFlags = OFlags::RDONLY;

/// Where a path leads.
pub struct Place {
    /// The node path, with its links resolved as far as it exists.
    pub path: Vec<String>,
    /// The last folder that the walk entered.
    pub folder: Dir,
    /// The names from that folder on. Empty if the path is that folder, or can never be made.
    pub below: Vec<String>,
    found: io::Result<Metadata>,
}

enum Step {
    Link(String),
    Folder(Dir, Metadata),
    End(io::Result<Metadata>),
}

impl Files {
    /// Finds where `path` leads. With `follow`, a link at its end is resolved too.
    pub fn walk(&self, path: &str, follow: bool) -> Result<Place, Refusal> {
        if !path.starts_with('/') || path.len() > MAX_PATH_BYTES || path.contains('\0') {
            return Err(Refusal::Other(format!(
                "a path must start with /, hold no NUL, and have at most {MAX_PATH_BYTES} bytes"
            )));
        }
        walk(self.root.folder(), path, follow, self)
    }
}

/// Oversees a walk.
pub trait Watcher {
    /// May refuse a name on the way.
    fn visit(&self, _path: &[String], _found: Option<&Metadata>) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether a `..` in the path as it was written may leave this folder.
    fn may_leave(&self, _path: &[String]) -> bool {
        true
    }

    /// Called before each name is looked up.
    fn approach(&self, _path: &[String]) -> io::Result<()> {
        Ok(())
    }
}

impl Watcher for Files {
    fn visit(&self, path: &[String], found: Option<&Metadata>) -> Result<(), Refusal> {
        self.check_time()?;
        if self.protected().covers(path, found) {
            return Err(Refusal::Denied(
                "it is among the host's own files, which no grant reaches".into(),
            ));
        }
        Ok(())
    }

    // Otherwise `/secret/x/../../granted` would tell whether `/secret/x` exists.
    fn may_leave(&self, path: &[String]) -> bool {
        self.rules.may_see(path)
    }

    fn approach(&self, path: &[String]) -> io::Result<()> {
        match self.root.mirror() {
            Some(mirror) if !self.protected().covers(path, None) => mirror.copy_name(path),
            _ => Ok(()),
        }
    }
}

pub fn walk(
    root: &Dir,
    path: &str,
    follow: bool,
    watcher: &impl Watcher,
) -> Result<Place, Refusal> {
    let mut pending: VecDeque<_> = components(path)
        .into_iter()
        .map(|name| (name, true))
        .collect();
    let mut path = Vec::new();
    let mut folders: Vec<Dir> = Vec::new();
    let mut links = 0;
    let take_last = |mut folders: Vec<Dir>| folders.pop().map_or_else(|| root.try_clone(), Ok);

    while let Some((name, is_written)) = pending.pop_front() {
        if name == ".." {
            if is_written && !watcher.may_leave(&path) {
                return Err(Refusal::Denied(
                    "it passes through a folder that no grant covers".into(),
                ));
            }
            path.pop();
            folders.pop();
            continue;
        }
        path.push(name.clone());
        let folder = folders.last().unwrap_or(root);
        let step = watcher
            .approach(&path)
            .and_then(|()| step(folder, &name, pending.is_empty(), follow));
        match step.unwrap_or_else(|error| Step::End(Err(error))) {
            Step::Link(target) => {
                watcher.visit(&path, None)?;
                links += 1;
                if links > MAX_LINKS {
                    return Err(Refusal::other("it has too many levels of symbolic links"));
                }

                path.pop();
                if target.starts_with('/') {
                    path.clear();
                    folders.clear();
                }
                for name in components(&target).into_iter().rev() {
                    pending.push_front((name, false));
                }
            }
            Step::Folder(folder, found) => {
                watcher.visit(&path, Some(&found))?;

                folders.push(folder);
            }
            Step::End(found) => {
                let depth = folders.len();
                let can_be_made = pending.iter().all(|(name, _)| name != "..");
                if can_be_made {
                    path.extend(pending.into_iter().map(|(name, _)| name));
                }
                check_depth(&path)?;
                watcher.visit(&path, found.as_ref().ok())?;
                let below = if can_be_made {
                    path[depth..].to_vec()
                } else {
                    Vec::new()
                };
                return Ok(Place {
                    path,
                    folder: take_last(folders)?,
                    below,
                    found,
                });
            }
        }
        check_depth(&path)?;
    }
    let folder = take_last(folders)?;
    Ok(Place {
        path,
        found: folder.dir_metadata(),
        folder,
        below: Vec::new(),
    })
}

fn check_depth(path: &[String]) -> Result<(), Refusal> {
    match path.len() <= MAX_DEPTH {
        true => Ok(()),
        false => Err(Refusal::Other(format!(
            "it is more than {MAX_DEPTH} folders deep"
        ))),
    }
}

fn step(folder: &Dir, name: &str, is_last: bool, follow: bool) -> io::Result<Step> {
    let found = folder.symlink_metadata(name)?;
    Ok(if found.is_symlink() && (follow || !is_last) {
        Step::Link(link_text(folder, name)?)
    } else if is_last {
        Step::End(Ok(found))
    } else {
        Step::Folder(open_folder(folder, name)?, found)
    })
}

pub fn link_text(folder: &Dir, name: &str) -> io::Result<String> {
    let text = folder.read_link_contents(name)?.into_os_string();
    text.into_string()
        .map_err(|_| io::Error::other("a symbolic link's text is not UTF-8"))
}

/// Enters a folder, and fails on a link.
pub fn open_folder(parent: &Dir, name: impl rustix::path::Arg) -> io::Result<Dir> {
    open_at(parent, name, HANDLE | OFlags::DIRECTORY).map(Dir::from_std_file)
}

/// Opens one name in a folder, and fails on a link.
pub fn open_at(folder: &Dir, name: impl rustix::path::Arg, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o644))?.into())
}

impl Place {
    /// The last component, as `folder` knows it.
    pub fn name(&self) -> &str {
        self.below.first().map_or(".", String::as_str)
    }

    pub fn metadata(&self) -> Result<&Metadata, Refusal> {
        self.found.as_ref().map_err(Refusal::from)
    }

    /// Opens the very file that the walk found.
    pub fn open(&self, access: OFlags) -> Result<File, Refusal> {
        let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY;
        // Going by a handle, nothing that was swapped in is ever opened.
        #[cfg(target_os = "linux")]
        {
            use std::os::fd::AsRawFd;
            let handle = self.unchanged(open_at(&self.folder, self.name(), HANDLE)?)?;
            let by_handle = format!("/proc/self/fd/{}", handle.as_raw_fd());
            match rustix::fs::open(by_handle, flags | OFlags::CLOEXEC, Mode::empty()) {
                Err(rustix::io::Errno::NOENT) => {}
                opened => return Ok(opened.map_err(io::Error::from)?.into()),
            }
        }
        self.unchanged(open_at(&self.folder, self.name(), flags)?)
    }

    fn unchanged(&self, file: File) -> Result<File, Refusal> {
        let identity = |found: &Metadata| (found.dev(), found.ino(), found.file_type());
        match identity(&Metadata::from_file(&file)?) == identity(self.metadata()?) {
            true => Ok(file),
            false => Err(Refusal::other("it was replaced while it was being opened")),
        }
    }
}
