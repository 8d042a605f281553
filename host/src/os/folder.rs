//! A folder of the host's own, whose files are replaced whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};

use crate::os::sync::SharedFlush;

/// Whether a change must outlast a power cut before the call returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Synced,
    Cached,
}

/// A folder that was deleted on the node while it was mounted into this container. Nothing can be
/// made in it, and a new folder at the node's path is not seen here until the container restarts.
#[derive(Debug, thiserror::Error)]
#[error("{} was deleted on the node while it was mounted here; restart wasdra", .0.display())]
pub struct DeletedMount(PathBuf);

impl DeletedMount {
    /// Gives a [`DeletedMount`] if that is why `path` could not be made, and `error` otherwise.
    pub fn explain(error: io::Error, path: &Path) -> anyhow::Error {
        // Only a mount keeps a path leading to a folder that has no name left.
        let is_deleted = |folder: &&Path| folder.metadata().is_ok_and(|found| found.nlink() == 0);
        if error.kind() == io::ErrorKind::NotFound
            && let Some(folder) = path.ancestors().find(is_deleted)
        {
            return Self(folder.to_owned()).into();
        }
        error.into()
    }
}

/// A folder that is opened again for each use, so it is made again if somebody deletes it. A file
/// name cannot lead out of it.
#[derive(Debug, Clone)]
pub struct Folder {
    path: PathBuf,
    file_mode: u32,
    flush: Arc<SharedFlush>,
}

impl Folder {
    /// A folder whose files only the host's user can read.
    pub fn private(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            file_mode: 0o600,
            flush: Arc::default(),
        }
    }

    /// A folder whose files other programs read.
    pub fn public(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            file_mode: 0o644,
            flush: Arc::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder, and proves that files can be made in it. A full disk passes.
    pub fn check_writable(&self) -> io::Result<()> {
        self.make()?;
        match tempfile::tempfile_in(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::StorageFull => Err(error),
            _ => Ok(()),
        }
    }

    /// The file's content, or `None` if it is absent.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        absent_as_none(self.open().and_then(|dir| dir.read(name)))
    }

    /// The names in the folder, without unfinished writes.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = self.all_names()?;
        names.retain(|name| !name.starts_with('.'));
        Ok(names)
    }

    /// The names in the folder, hidden ones too.
    pub fn all_names(&self) -> Result<Vec<String>> {
        let list = || -> io::Result<Vec<String>> {
            let names = std::fs::read_dir(&self.path)?
                .map(|entry| Ok(entry?.file_name().into_string().ok()));
            names.filter_map(Result::transpose).collect()
        };
        let names = absent_as_none(list())
            .with_context(|| format!("cannot list {}", self.path.display()))?;
        Ok(names.unwrap_or_default())
    }

    /// Replaces the file by a rename. The caller keeps other writers of this name away.
    pub fn write(&self, name: &str, content: &[u8], durability: Durability) -> Result<()> {
        self.write_through(&temporary_name(name), name, content, durability)
    }

    /// Like [`Self::write`], for a durable file that another host may be writing too.
    pub fn write_contended(&self, name: &str, content: &[u8]) -> Result<()> {
        if self
            .read(name)
            .is_ok_and(|found| found.as_deref() == Some(content))
        {
            return Ok(());
        }
        let temporary = temporary_name(&format!("{name}.{:x}", fastrand::u64(..)));
        self.write_through(&temporary, name, content, Durability::Synced)
    }

    /// Removes the file, and what a crash left of a write to it. An absent file is a success.
    pub fn remove(&self, name: &str, durability: Durability) -> Result<()> {
        let remove = || {
            let dir = self.open()?;
            dir.remove_file(temporary_name(name)).ok();
            dir.remove_file(name)?;
            self.sync_names(&dir, durability)
        };
        absent_as_none(remove())
            .with_context(|| format!("cannot remove {}", self.path.join(name).display()))?;
        Ok(())
    }

    /// Renames the file, and removes what a crash left of a write to it. Nothing is synced.
    pub fn put_away(&self, name: &str, new_name: &str) -> io::Result<()> {
        let dir = self.open()?;
        dir.remove_file(temporary_name(name)).ok();
        dir.rename(name, &dir, new_name)
    }

    /// Removes what crashes left of writes. No write may be under way.
    pub fn remove_unfinished(&self) -> Result<()> {
        for name in self
            .all_names()?
            .iter()
            .filter(|name| name.starts_with('.') && name.ends_with(".tmp"))
        {
            self.remove(name, Durability::Cached)?;
        }
        Ok(())
    }

    /// Makes earlier renames and removals durable.
    pub fn sync(&self) -> Result<()> {
        (self
            .open()
            .and_then(|dir| self.sync_names(&dir, Durability::Synced)))
        .with_context(|| format!("cannot sync {}", self.path.display()))
    }

    fn write_through(
        &self,
        temporary: &str,
        name: &str,
        content: &[u8],
        durability: Durability,
    ) -> Result<()> {
        let write = || {
            let dir = self
                .open()
                .or_else(|_| self.make().and_then(|()| self.open()))?;
            let mut options = OpenOptions::new();
            options
                .write(true)
                .create(true)
                .truncate(true)
                .mode(self.file_mode);
            let mut file = dir.open_with(temporary, &options)?;
            let renamed = (file.write_all(content))
                .and_then(|()| {
                    if durability == Durability::Synced {
                        file.sync_data()
                    } else {
                        Ok(())
                    }
                })
                .and_then(|()| dir.rename(temporary, &dir, name));
            if renamed.is_err() {
                dir.remove_file(temporary).ok();
            }
            renamed.and_then(|()| self.sync_names(&dir, durability))
        };
        write()
            .map_err(|error| DeletedMount::explain(error, &self.path))
            .with_context(|| format!("cannot write {}", self.path.join(name).display()))
    }

    fn sync_names(&self, dir: &Dir, durability: Durability) -> io::Result<()> {
        if durability == Durability::Cached {
            return Ok(());
        }
        // Opened before the wait, so that it is told of a failure that another caller sees first.
        let dir = dir.open(".")?;
        // By inode, since the folder may have been made anew while others waited.
        self.flush.join(dir.metadata()?.ino(), || dir.sync_all())
    }

    fn open(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(&self.path, cap_std::ambient_authority())
    }

    /// Makes the folder if it is absent. Each new folder's parent is synced, because a power cut
    /// would otherwise lose the folder with the synced files in it.
    pub fn make(&self) -> io::Result<()> {
        let missing: Vec<_> = self
            .path
            .ancestors()
            .take_while(|path| !path.is_dir())
            .collect();
        std::fs::create_dir_all(&self.path)?;
        for parent in missing
            .iter()
            .filter_map(|path| path.parent())
            .filter(|parent| parent.is_dir())
        {
            File::open(parent)?.sync_all()?;
        }
        Ok(())
    }
}

/// The name of a file while it is being written. Container runtimes and the kubelet ignore it.
fn temporary_name(name: &str) -> String {
    format!(".{name}.tmp")
}

/// Turns "not found" into `None`. Every other error stays an error.
pub fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
