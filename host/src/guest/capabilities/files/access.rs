//! Decides whether a call may reach a path.

use std::cell::Cell;
use std::io;

use rustix::io::Errno;

use super::stand_in::Kernel;
use super::tree::Tree;
use super::walk::{Guard, Place, walk};
use super::{FileGrants, ProtectedPaths};
use crate::guest::capabilities::Call;
use crate::guest::capabilities::paths::{join_path, split_path};
use crate::guest::capabilities::pattern::MAX_PATH_BYTES;
use crate::guest::runtime::bindings::node::{FileKind, Metadata};
use crate::model::text::quoted;

/// Why a file operation did not happen.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it does not exist")]
    NotFound,
    /// No grant allows it.
    #[error("{0}")]
    Denied(String),
    /// The path is malformed, or leads to the wrong kind of file.
    #[error("{0}")]
    Invalid(String),
    /// The kernel gave an answer that a driver can act on. `kind` is its name in the WIT.
    #[error("{cause}")]
    Kernel { kind: &'static str, cause: String },
    /// The host could not do it, which says nothing about the file.
    #[error("{0}")]
    Failed(String),
}

impl FileError {
    pub(super) fn denied(reason: &str) -> Self {
        Self::Denied(reason.into())
    }

    pub(super) fn invalid(reason: &str) -> Self {
        Self::Invalid(reason.into())
    }
}

impl From<&io::Error> for FileError {
    fn from(error: &io::Error) -> Self {
        let cause = error.to_string();
        let kind = match Errno::from_io_error(error) {
            Some(Errno::BUSY | Errno::AGAIN) => "busy",
            Some(Errno::INVAL) => "invalid",
            Some(Errno::NODEV | Errno::NXIO) => "no-device",
            _ if error.kind() == io::ErrorKind::NotFound => return Self::NotFound,
            _ => return Self::Failed(cause),
        };
        Self::Kernel { kind, cause }
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        (&error).into()
    }
}

impl From<anyhow::Error> for FileError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}

/// What a guest does with a file, as an observer is told.
#[derive(Clone, Copy, PartialEq)]
pub enum FileUse<'a> {
    /// It looks the name up, if only on the way to another.
    Lookup,
    Read,
    Write(&'a [u8]),
    MakeFolder,
    SetMode,
    Remove,
}

/// The node's files, as far as one call may reach them.
pub struct Files<'a> {
    pub(in crate::guest::capabilities) call: &'a Call,
    pub(super) grants: &'a FileGrants,
    pub(super) tree: &'a dyn Tree,
    pub(super) protected: &'a ProtectedPaths,
}

impl<'a> Files<'a> {
    /// Fails if the host cannot tell where its own files are, since any path might then lead to them.
    pub fn new(call: &'a Call) -> Result<Self, FileError> {
        let root = &call.environment.backends.files;
        // They are located anew in each call that needs them, since the host makes folders as it goes.
        let protected = match call.state.files.get() {
            Some(protected) => protected,
            None => {
                let found = ProtectedPaths::find(root.original.on_disk(), &root.own_paths)?;
                call.state.files.get_or_init(|| found)
            }
        };
        Ok(Self {
            call,
            grants: match call.is_setup {
                true => &call.grants.setup.files,
                false => &call.grants.files,
            },
            tree: &*root.tree,
            protected,
        })
    }

    /// Like [`Self::new`], on the host root itself even where guests work on a copy of it.
    pub fn on_original(call: &'a Call) -> Result<Self, FileError> {
        Ok(Self {
            tree: &*call.environment.backends.files.original,
            ..Self::new(call)?
        })
    }

    /// Finds where `path` leads, whatever the grants say. With `follow`, a link at its end is resolved too.
    pub fn walk(&self, path: &str, follow: bool) -> Result<Place, FileError> {
        if !path.starts_with('/') || path.len() > MAX_PATH_BYTES || path.contains('\0') {
            return Err(FileError::Invalid(format!(
                "a path must start with /, hold no NUL, and have at most {MAX_PATH_BYTES} bytes"
            )));
        }
        walk(&self.tree.on_disk().folder, path, follow, self)
    }

    /// Resolves a path, and refuses it unless `is_granted` accepts where it leads. `grant` names
    /// the kind of grant in the refusal.
    pub fn resolve_granted(
        &self,
        path: &str,
        follow: bool,
        grant: &str,
        is_granted: impl Fn(&[String]) -> bool,
    ) -> Result<Place, FileError> {
        let place = self.walk(path, follow)?;
        if is_granted(&place.path) {
            return Ok(place);
        }
        // A guest is told where a link leads only if its grant names the link.
        let written = split_path(path);
        let names_link = is_granted(&written) && !written.iter().any(|name| name == "..");
        Err(FileError::Denied(match names_link {
            true => format!(
                "it leads to {}, which no {grant} grant covers",
                quoted(&join_path(&place.path))
            ),
            false => format!("no {grant} grant covers it"),
        }))
    }

    /// Whether the way to where `path` leads takes a name from a folder that passes `test`.
    pub fn passes_through(
        &self,
        path: &str,
        test: impl Fn(&[String]) -> bool,
    ) -> Result<bool, FileError> {
        struct Lookout<F>(F);

        impl<F: Fn(&[String])> Guard for Lookout<F> {
            fn check(
                &self,
                path: &[String],
                _: Option<&cap_std::fs::Metadata>,
            ) -> Result<(), FileError> {
                self.0(path);
                Ok(())
            }
        }

        let passed = Cell::new(false);
        let lookout = Lookout(|path: &[String]| {
            if path.split_last().is_some_and(|(_, folder)| test(folder)) {
                passed.set(true);
            }
        });
        walk(&self.tree.on_disk().folder, path, true, &lookout)?;
        Ok(passed.get())
    }

    /// The model of the kernel, if the tree is one that reacts.
    pub(super) fn kernel(&self) -> Option<&Kernel> {
        self.call.environment.backends.files.kernel.as_deref()
    }

    /// What the guest is told about the file at `place`.
    pub fn describe(&self, place: &Place) -> Result<Metadata, FileError> {
        Ok(self.tree.describe(&place.path, place.metadata()?))
    }

    /// Mounting or removing a folder would reach everything in it.
    pub fn refuse_if_protected_below(&self, place: &Place) -> Result<(), FileError> {
        match self.protected.lie_below(&place.path) {
            true => Err(FileError::denied(HOLDS_PROTECTED)),
            false => Ok(()),
        }
    }

    /// Opening a FIFO could block, and opening a device could act on it.
    pub(super) fn require_regular(&self, place: &Place) -> Result<(), FileError> {
        match self.describe(place)?.kind {
            FileKind::File => Ok(()),
            _ => Err(FileError::invalid("it is not a regular file")),
        }
    }

    /// Tells the observer, if there is one, what the guest is about to do at `path`.
    pub(super) fn announce(&self, path: &[String], file_use: FileUse) -> Result<(), FileError> {
        match &self.call.environment.observer {
            Some(observer) if self.call.may_change => {
                Ok(observer.before_file_use(&join_path(path), file_use)?)
            }
            _ => Ok(()),
        }
    }

    /// Whether `path` names one of the files that no grant reaches.
    pub(super) fn is_off_limits(&self, path: &[String]) -> bool {
        self.protected.cover(path) || self.tree.hides(path)
    }
}

pub(super) const HOLDS_PROTECTED: &str = "it holds wasdra's own files, which no grant reaches";

impl Guard for Files<'_> {
    fn before_lookup(&self, path: &[String]) -> io::Result<()> {
        match self.is_off_limits(path) {
            true => Ok(()),
            false => self.tree.before_lookup(path),
        }
    }

    fn check(
        &self,
        path: &[String],
        found: Option<&cap_std::fs::Metadata>,
    ) -> Result<(), FileError> {
        self.call.check_time()?;
        if self.is_off_limits(path) || found.is_some_and(|found| self.protected.include(found)) {
            return Err(FileError::denied(
                "it is among wasdra's own files, which no grant reaches",
            ));
        }
        self.announce(path, FileUse::Lookup)
    }

    // Otherwise `/secret/x/../../granted` would tell whether `/secret/x` exists.
    fn may_leave(&self, path: &[String]) -> bool {
        self.grants.may_see(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_answers_have_kinds() {
        let kind = |errno: Errno| match io::Error::from(errno).into() {
            FileError::Kernel { kind, .. } => kind,
            FileError::NotFound => "not-found",
            _ => "other",
        };
        let errors = [
            Errno::BUSY,
            Errno::INVAL,
            Errno::NODEV,
            Errno::NOENT,
            Errno::IO,
        ];
        assert_eq!(
            errors.map(kind),
            ["busy", "invalid", "no-device", "not-found", "other"]
        );
    }
}
