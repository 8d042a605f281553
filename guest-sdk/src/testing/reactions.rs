//! Connects the fake node's files to the model of the kernel.

use super::tree::{File, Tree};
use crate::node::{self, Cause, ErrorKind, FileError, FileKind};
use crate::shared::reactions::{self, Entry, Errno, Failure, Reactions, Result};

impl Tree {
    /// Lets the model work on the tree that holds it.
    pub fn react<T>(&mut self, work: impl FnOnce(&mut Reactions, &mut Self) -> T) -> T {
        let mut reactions = std::mem::take(&mut self.reactions);
        let result = work(&mut reactions, self);
        self.reactions = reactions;
        result
    }

    /// Makes every delayed change now. One that the tree cannot take is a mistake in the test.
    pub fn settle(&mut self) {
        let settled = self.react(|reactions, tree| reactions.settle(tree));
        settled.expect("the declared effects fit the fake node");
    }

    fn locate(&self, path: &str, follow_last: bool) -> Result<String> {
        (self.resolve(path, follow_last)).map_err(|cause| misfit(path, cause))
    }

    fn content(&self, path: &str, kind: FileKind) -> Result<Option<String>> {
        let file = (self.files).get(&self.locate(path, kind != FileKind::Symlink)?);
        let file = file.filter(|file| file.metadata.kind == kind);
        Ok(file.map(|file| String::from_utf8_lossy(&file.content).into()))
    }
}

fn misfit(path: &str, cause: &str) -> Failure {
    Failure::Tree(format!("{path}: {cause}"))
}

impl reactions::Tree for Tree {
    fn resolve(&mut self, path: &str) -> Result<Option<String>> {
        Ok(Some(self.locate(path, true)?).filter(|path| self.files.contains_key(path)))
    }

    fn text(&mut self, path: &str) -> Result<Option<String>> {
        self.content(path, FileKind::File)
    }

    fn link(&mut self, path: &str) -> Result<Option<String>> {
        self.content(path, FileKind::Symlink)
    }

    fn names(&mut self, path: &str) -> Result<Vec<String>> {
        let folder = self.locate(path, true)?;
        let inside = (self.files.keys()).filter(|path| node::parent(path) == Some(&folder));
        Ok(inside.map(|path| node::file_name(path).into()).collect())
    }

    fn set(&mut self, path: &str, entry: &Entry) -> Result<()> {
        let path = self.locate(path, false)?;
        let device = |kind, major, minor| {
            let mut file = File::new(kind, &[]);
            (file.metadata.major, file.metadata.minor) = (major, minor);
            file
        };
        let file = match *entry {
            Entry::Folder => return self.make_dir(&path).map_err(|cause| misfit(&path, cause)),
            Entry::Absent => None,
            Entry::File(ref text) => Some(File::new(FileKind::File, text.as_bytes())),
            Entry::Link(ref text) => Some(File::new(FileKind::Symlink, text.as_bytes())),
            Entry::CharDevice(major, minor) => Some(device(FileKind::CharDevice, major, minor)),
            Entry::BlockDevice(major, minor) => Some(device(FileKind::BlockDevice, major, minor)),
        };
        self.remove(&path);
        if let (Some(file), Some(parent)) = (file, node::parent(&path)) {
            self.make_dir(parent)
                .map_err(|cause| misfit(&path, cause))?;
            self.files.insert(path, file);
        }
        Ok(())
    }
}

/// The error that wasdra would give for a write to `path`.
pub fn file_error(path: &str, failure: Failure) -> FileError {
    let errno = match failure {
        Failure::Kernel(errno) => errno,
        Failure::Tree(cause) => return FileError::new(ErrorKind::Other, path, &cause),
    };
    let (kind, cause) = match errno {
        Errno::NotFound => (ErrorKind::NotFound, None),
        Errno::Busy => (ErrorKind::Other, Some(Cause::Busy)),
        Errno::Invalid => (ErrorKind::Other, Some(Cause::Invalid)),
        Errno::NoDevice => (ErrorKind::Other, Some(Cause::NoDevice)),
        Errno::Io | Errno::NoAccess | Errno::OutOfRange => (ErrorKind::Other, None),
    };
    let text = std::io::Error::from_raw_os_error(errno as i32).to_string();
    FileError {
        cause,
        ..FileError::new(kind, path, &text)
    }
}
