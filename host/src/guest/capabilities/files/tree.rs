//! The files that guests work on: the node's own, or a stand-in for them.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::fs::{Dir, FileTypeExt, MetadataExt};

use super::stand_in::FakeDevice;
use crate::guest::runtime::bindings::node::{FileKind, Metadata};

/// A folder that serves as a guest's `/`.
///
/// The grants are enforced in the same way on every tree. The defaults describe real files, and a
/// stand-in overrides those that it needs.
pub trait Tree: Send + Sync {
    /// Where the files are.
    fn on_disk(&self) -> &RealTree;

    /// What a guest is told about the file that was found at `path`.
    fn describe(&self, _path: &[String], found: &cap_std::fs::Metadata) -> Metadata {
        describe(found)
    }

    /// Whether the file is the tree's own bookkeeping, which no guest reaches.
    fn hides(&self, _path: &[String]) -> bool {
        false
    }

    fn before_lookup(&self, _path: &[String]) -> io::Result<()> {
        Ok(())
    }

    /// Called before a folder is listed. The guest will see only the entries that are `visible`.
    fn before_list(
        &self,
        _path: &[String],
        _visible: &dyn Fn(&[String]) -> bool,
    ) -> io::Result<()> {
        Ok(())
    }

    fn before_read(&self, _path: &[String], _max_bytes: u64) -> io::Result<()> {
        Ok(())
    }

    /// Called before a guest overwrites or removes `path`, with all below it.
    fn before_replace(&self, _path: &[String]) {}

    /// Lets the regular file at `path` stand for a device node.
    fn add_device(&self, _path: &[String], _device: FakeDevice) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Makes the folder usable as a host root of its own.
    fn finish_capture(&self) -> io::Result<()> {
        Ok(())
    }
}

/// The kernel's monotonic clock. Unlike an `Instant`, it means the same to the next host process.
pub fn real_time() -> Duration {
    nix::time::ClockId::CLOCK_MONOTONIC
        .now()
        .expect("every supported system has a monotonic clock")
        .into()
}

pub struct RealTree {
    /// With its links resolved.
    pub path: PathBuf,
    pub folder: Dir,
}

impl RealTree {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize()?;
        Ok(Self {
            folder: Dir::open_ambient_dir(&path, cap_std::ambient_authority())?,
            path,
        })
    }

    /// Where this process finds a node path.
    pub fn real_path(&self, node_path: &[String]) -> PathBuf {
        node_path
            .iter()
            .fold(self.path.clone(), |path, name| path.join(name))
    }
}

impl Tree for RealTree {
    fn on_disk(&self) -> &RealTree {
        self
    }
}

/// A file's metadata in the WIT's terms.
pub fn describe(found: &cap_std::fs::Metadata) -> Metadata {
    let device = found.rdev() as rustix::fs::Dev;
    Metadata {
        kind: match found.file_type() {
            kind if kind.is_file() => FileKind::File,
            kind if kind.is_dir() => FileKind::Directory,
            kind if kind.is_symlink() => FileKind::Symlink,
            kind if kind.is_char_device() => FileKind::CharDevice,
            kind if kind.is_block_device() => FileKind::BlockDevice,
            _ => FileKind::Other,
        },
        size: found.len(),
        mode: found.mode() & 0o7777,
        uid: found.uid(),
        gid: found.gid(),
        major: rustix::fs::major(device),
        minor: rustix::fs::minor(device),
    }
}
