//! The file operations that change the node.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;

use cap_std::fs::{Dir, MetadataExt};
use rustix::fs::{Mode, OFlags};

use super::access::HOLDS_PROTECTED;
use super::walk::{Place, open_at, open_folder};
use super::{FileError, FileUse, Files};
use crate::model::text::quoted;

const SET_ID_BITS: u32 = 0o6000;

/// How many folders a removal holds open. A container can nest them without end.
const MAX_OPEN_FOLDERS: usize = 32;

impl Files<'_> {
    pub fn write(&self, path: &str, content: &[u8]) -> Result<(), FileError> {
        self.write_file(path, content, true)
    }

    pub fn write_existing(&self, path: &str, content: &[u8]) -> Result<(), FileError> {
        self.write_file(path, content, false)
    }

    fn write_file(&self, path: &str, content: &[u8], may_create: bool) -> Result<(), FileError> {
        let place = self.resolve_writable(path, true)?;
        self.refuse_if_rebinding(&place, content)?;
        let is_new = matches!(place.metadata(), Err(FileError::NotFound));
        if !(is_new && may_create && place.remaining.len() == 1) {
            return self.overwrite(&place, content);
        }
        self.before_change(&place, FileUse::Write(content))?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        Ok(open_at(&place.folder, place.name(), flags)?.write_all(content)?)
    }

    /// Writes to a regular file that exists, whatever the grants say.
    pub fn overwrite(&self, place: &Place, content: &[u8]) -> Result<(), FileError> {
        self.require_regular(place)?;
        if place.metadata()?.mode() & SET_ID_BITS != 0 {
            return Err(FileError::denied("it is set-user-ID or set-group-ID"));
        }
        self.before_change(place, FileUse::Write(content))?;
        if let Some(kernel) = self.kernel()
            && !kernel.write(&place.path, content)?
        {
            return Ok(());
        }
        self.tree.before_replace(&place.path);
        Ok(place
            .open(OFlags::WRONLY | OFlags::TRUNC)?
            .write_all(content)?)
    }

    pub fn make_dir(&self, path: &str) -> Result<(), FileError> {
        let place = self.resolve_writable(path, true)?;
        match place.metadata() {
            Ok(found) if found.is_dir() => return Ok(()),
            Ok(_) => return Err(FileError::invalid("it exists and is not a folder")),
            Err(FileError::NotFound) if !place.remaining.is_empty() => {}
            Err(refusal) => return Err(refusal),
        }
        self.before_change(&place, FileUse::MakeFolder)?;
        let mut folder = place.folder;
        for name in &place.remaining {
            match rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755)) {
                Ok(()) | Err(rustix::io::Errno::EXIST) => folder = open_folder(&folder, name)?,
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        Ok(())
    }

    pub fn set_mode(&self, path: &str, mode: u32) -> Result<(), FileError> {
        let place = self.resolve_writable(path, true)?;
        if mode & !0o1777 != 0 {
            return Err(FileError::Denied(format!(
                "the mode {mode:o} has bits beyond 1777, such as set-user-ID or set-group-ID"
            )));
        }
        if !place.metadata()?.is_dir() {
            self.require_regular(&place)?;
        }
        self.before_change(&place, FileUse::SetMode)?;
        // Some files, as in sysfs, can be opened only for writing.
        let file = place
            .open(OFlags::RDONLY)
            .or_else(|error| place.open(OFlags::WRONLY).map_err(|_| error))?;
        Ok(file.set_permissions(Permissions::from_mode(mode))?)
    }

    /// Removes a file, or a folder with all in it. It follows no link and crosses no mount.
    pub fn remove(&self, path: &str) -> Result<(), FileError> {
        let place = self.resolve_writable(path, false)?;
        let found = match place.metadata() {
            Err(FileError::NotFound) => return Ok(()),
            found => found?,
        };
        self.refuse_if_protected_below(&place)?;
        if place.remaining.is_empty() {
            return Err(FileError::invalid(
                "name the folder itself, without .. at the end",
            ));
        }
        if !found.is_dir() && !found.is_symlink() {
            self.require_regular(&place)?;
        }
        self.before_replace(&place, FileUse::Remove)?;
        let (parent, name) = (&place.folder, OsStr::new(place.name()));
        while !try_remove(parent, name, found.is_dir())? {
            let top = open_folder(parent, name)?;
            self.remove_entries(&top, &top, 0)?;
        }
        Ok(())
    }

    /// Makes one pass over `folder`. Folders that lie too deep are moved up into `top`, where the
    /// next pass finds them.
    fn remove_entries(&self, folder: &Dir, top: &Dir, depth: usize) -> Result<(), FileError> {
        self.call.check_time()?;
        for entry in folder.entries()? {
            self.call.check_time()?;
            let name = entry?.file_name();
            let found = match folder.symlink_metadata(&name) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                found => found?,
            };
            if self.protected.include(&found) {
                return Err(FileError::denied(HOLDS_PROTECTED));
            }
            if try_remove(folder, &name, found.is_dir())? {
                continue;
            }
            if depth == MAX_OPEN_FOLDERS {
                folder.rename(&name, top, format!(".removing-{:016x}", fastrand::u64(..)))?;
            } else {
                self.remove_entries(&open_folder(folder, &*name)?, top, depth + 1)?;
                try_remove(folder, &name, true)?;
            }
        }
        Ok(())
    }

    fn resolve_writable(&self, path: &str, follow: bool) -> Result<Place, FileError> {
        if !self.call.may_change {
            return Err(FileError::denied(
                "the node may be changed only in prepare and unprepare, and in setup",
            ));
        }
        let is_setup = self.call.is_setup;
        let key = if is_setup { "`setup`" } else { "`write`" };
        let place = self.resolve_granted(path, follow, key, |path| self.grants.may_write(path))?;
        self.call.mark_used(|grants| {
            let paths = if is_setup {
                &mut grants.setup
            } else {
                &mut grants.write
            };
            paths.retain(|grant| !place.is_named_by(grant));
        });
        // Only a removal leaves the last link unfollowed.
        self.refuse_if_in_use(&place, !follow)?;
        Ok(place)
    }

    fn before_change(&self, place: &Place, change: FileUse) -> Result<(), FileError> {
        self.call.before_change()?;
        self.announce(&place.path, change)
    }

    fn before_replace(&self, place: &Place, change: FileUse) -> Result<(), FileError> {
        self.before_change(place, change)?;
        self.tree.before_replace(&place.path);
        Ok(())
    }
}

/// Removes one name, and says whether it is gone. It is not if it is a folder that holds something.
///
/// The kernel reports a mount point as busy before it looks inside. So a folder that is only "not
/// empty" is no mount point, not even a bind mount of the same file system, and is safe to enter.
fn try_remove(parent: &Dir, name: &OsStr, is_folder: bool) -> Result<bool, FileError> {
    let removed = if is_folder {
        parent.remove_dir(name)
    } else {
        parent.remove_file(name)
    };
    match removed {
        Ok(()) => Ok(true),
        Err(error) => match error.kind() {
            ErrorKind::NotFound => Ok(true),
            ErrorKind::DirectoryNotEmpty => Ok(false),
            ErrorKind::ResourceBusy => Err(FileError::Kernel {
                kind: "busy",
                cause: format!(
                    "{} is a mount point, or is in use",
                    quoted(&name.to_string_lossy())
                ),
            }),
            _ => Err(error.into()),
        },
    }
}
