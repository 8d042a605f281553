//! The host's own use of the node's files, which no grant limits.

use std::io;
use std::path::PathBuf;

use super::tree::Tree;
use super::walk::{Guard, Place, walk};
use super::{FileError, HostRoot};

impl HostRoot {
    /// Where this process finds a path of the node itself, with its links resolved. It need not exist.
    pub fn locate(&self, path: &str) -> Result<PathBuf, FileError> {
        let place = Lookups(&*self.original).walk(path)?;
        Ok(self.original.on_disk().real_path(&place.path))
    }

    /// Tells a stand-in that a guest was given this file's content, so that a capture holds it.
    pub fn note_read(&self, path: &str, max_bytes: u64) -> Result<(), FileError> {
        let place = Lookups(&*self.tree).walk(path)?;
        Ok(self.tree.before_read(&place.path, max_bytes)?)
    }
}

/// Lets a walk go anywhere in a tree.
struct Lookups<'a>(&'a dyn Tree);

impl Lookups<'_> {
    fn walk(&self, path: &str) -> Result<Place, FileError> {
        walk(&self.0.on_disk().folder, path, true, self)
    }
}

impl Guard for Lookups<'_> {
    fn before_lookup(&self, path: &[String]) -> io::Result<()> {
        self.0.before_lookup(path)
    }
}
