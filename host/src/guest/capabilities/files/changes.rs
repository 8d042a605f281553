//! The file operations that change the node.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use cap_std::fs::{Dir, MetadataExt};
use rustix::fs::{Mode, OFlags};

use super::walk::{Place, open_at, open_folder};
use super::{Files, Refusal};
use crate::guest::capabilities::grants::{PathGrant, joined};

const SET_ID_BITS: u32 = 0o6000;

/// How many folders a removal holds open. A container can nest them without end.
const MAX_OPEN_FOLDERS: usize = 32;

impl Files {
    pub fn write(&self, path: &str, content: &[u8]) -> Result<(), Refusal> {
        let place = self.changeable(path, true)?;
        let mut file = match place.metadata() {
            Err(Refusal::NotFound) if place.below.len() == 1 => {
                self.before_change(&place)?;
                open_at(
                    &place.folder,
                    place.name(),
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
                )?
            }
            found => {
                self.require_regular(&place)?;
                if found?.mode() & SET_ID_BITS != 0 {
                    return Err(Refusal::Denied("it is set-user-ID or set-group-ID".into()));
                }
                self.before_replacing(&place)?;
                place.open(OFlags::WRONLY | OFlags::TRUNC)?
            }
        };
        Ok(file.write_all(content)?)
    }

    pub fn make_dir(&self, path: &str) -> Result<(), Refusal> {
        let place = self.changeable(path, true)?;
        match place.metadata() {
            Ok(found) if found.is_dir() => return Ok(()),
            Ok(_) => return Err(Refusal::other("it exists and is not a folder")),
            Err(Refusal::NotFound) if !place.below.is_empty() => {}
            Err(refusal) => return Err(refusal),
        }
        self.before_change(&place)?;
        let mut folder = place.folder;
        for name in &place.below {
            match rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755)) {
                Ok(()) | Err(rustix::io::Errno::EXIST) => folder = open_folder(&folder, name)?,
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        Ok(())
    }

    pub fn set_mode(&self, path: &str, mode: u32) -> Result<(), Refusal> {
        let place = self.changeable(path, true)?;
        if mode & !0o1777 != 0 {
            return Err(Refusal::Denied(format!(
                "the mode {mode:o} has bits beyond 1777, such as set-user-ID or set-group-ID"
            )));
        }
        if !place.metadata()?.is_dir() {
            self.require_regular(&place)?;
        }
        self.before_change(&place)?;
        let file = place
            .open(OFlags::RDONLY)
            .or_else(|error| place.open(OFlags::WRONLY).map_err(|_| error))?;
        Ok(file.set_permissions(Permissions::from_mode(mode))?)
    }

    pub fn remove(&self, path: &str) -> Result<(), Refusal> {
        let place = self.changeable(path, false)?;
        let found = match place.metadata() {
            Err(Refusal::NotFound) => return Ok(()),
            found => found?,
        };
        if self.holds_protected(&place.path) {
            return Err(holds_protected());
        }
        if place.below.is_empty() {
            return Err(Refusal::other(
                "name the folder itself, without .. at the end",
            ));
        }
        let removed = if found.is_dir() {
            self.before_replacing(&place)?;
            self.empty_folder(&open_folder(&place.folder, place.name())?)
                .and_then(|()| Ok(place.folder.remove_dir(place.name())?))
        } else {
            if !found.is_symlink() {
                self.require_regular(&place)?;
            }
            self.before_replacing(&place)?;
            place
                .folder
                .remove_file(place.name())
                .map_err(Refusal::from)
        };
        match removed {
            Err(Refusal::NotFound) if place.folder.symlink_metadata(place.name()).is_err() => {
                Ok(())
            }
            other => other,
        }
    }

    /// Removes all that is in `top`. It follows no link and enters no other file system.
    fn empty_folder(&self, top: &Dir) -> Result<(), Refusal> {
        let device = top.dir_metadata()?.dev();
        while self.remove_entries(top, top, device, 0)? {}
        Ok(())
    }

    /// Folders that lie too deep are moved up into `top`. Says whether any were.
    fn remove_entries(
        &self,
        folder: &Dir,
        top: &Dir,
        device: u64,
        depth: usize,
    ) -> Result<bool, Refusal> {
        let mut moved = false;
        for entry in folder.entries()? {
            self.check_time()?;
            let name: OsString = entry?.file_name();
            let found = folder.symlink_metadata(&name)?;
            if self.protected().is(&found) {
                return Err(holds_protected());
            } else if !found.is_dir() {
                folder.remove_file(&name)?;
            } else if found.dev() != device {
                return Err(Refusal::other("another file system is mounted below it"));
            } else if depth == MAX_OPEN_FOLDERS {
                folder.rename(&name, top, format!(".removing-{:016x}", fastrand::u64(..)))?;
                moved = true;
            } else {
                moved |= self.remove_entries(
                    &open_folder(folder, name.as_os_str())?,
                    top,
                    device,
                    depth + 1,
                )?;
                folder.remove_dir(&name)?;
            }
        }
        Ok(moved)
    }

    fn changeable(&self, path: &str, follow: bool) -> Result<Place, Refusal> {
        if self.changes.is_none() {
            return Err(Refusal::Denied(
                "the node may be changed only in prepare and unprepare".into(),
            ));
        }
        self.judged(path, follow, PathGrant::Write, |path| {
            self.rules.may_write(path)
        })
    }

    /// Has the ledger record the intent first. That may take long, so the time is checked after.
    fn before_change(&self, place: &Place) -> Result<(), Refusal> {
        if let Some(store) = &self.changes {
            store
                .before_write()
                .map_err(|error| Refusal::Other(format!("{error:#}")))?;
        }
        if let (Some(trace), Err(Refusal::NotFound)) = (self.root.trace(), place.metadata()) {
            trace.note_creation(joined(&place.path), self.root.real_path(&place.path));
        }
        self.check_time()
    }

    fn before_replacing(&self, place: &Place) -> Result<(), Refusal> {
        self.before_change(place)?;
        if let Some(mirror) = self.root.mirror() {
            mirror.settle(&place.path);
        }
        Ok(())
    }
}

fn holds_protected() -> Refusal {
    Refusal::Denied("it holds the host's own files, which no grant reaches".into())
}
