//! Named locks that hold among this host's tasks and against other hosts.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::model::Digest;
use crate::os::named_locks::{NamedGuard, NamedLocks};
use crate::os::sync::lock;

/// As a lock's length, this covers every byte from its start on.
const TO_THE_END: libc::off_t = 0;

/// One lock for each name, rather than one for all, so that a slow claim delays no other.
///
/// Between hosts, each is a byte of one empty file: making and removing a file for each would slow
/// every call.
pub struct Locks {
    here: NamedLocks,
    path: PathBuf,
    file: Mutex<Option<Arc<File>>>,
    stays_open: bool,
}

/// Releases its locks when dropped.
pub struct Held {
    offsets: Vec<libc::off_t>,
    file: Option<Arc<File>>,
    _here: Vec<NamedGuard>,
}

/// Keeps every task of every host, this one included, from taking a name. Dropping it ends that.
pub struct HeldAll {
    _file: File,
}

impl Locks {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            here: NamedLocks::default(),
            path: state_dir.join("locks"),
            file: Mutex::default(),
            stays_open: true,
        }
    }

    /// Locks whose file is open only while one of them is held.
    pub fn closed_while_idle(state_dir: &Path) -> Self {
        Self {
            stays_open: false,
            ..Self::new(state_dir)
        }
    }

    /// Waits until no other task of this host has the names. All hosts take names in sorted order,
    /// so two never wait for each other.
    pub async fn take_here(&self, names: BTreeSet<String>) -> Result<Held> {
        let (mut offsets, mut guards) = (Vec::new(), Vec::new());
        for name in &names {
            offsets.push(offset(name)?);
            guards.push(self.here.lock(name).await);
        }
        Ok(Held {
            offsets,
            file: None,
            _here: guards,
        })
    }

    /// Extends `held` to the other hosts. If the result is false, call it again later. It blocks.
    pub fn try_take_everywhere(&self, held: &mut Held) -> Result<bool> {
        let mut take = || -> io::Result<bool> {
            let file = self.current_file()?;
            held.file = Some(file.clone());
            for offset in &held.offsets {
                if !set_bytes(&file, *offset, 1, libc::F_WRLCK as _)? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        take().with_context(|| format!("cannot lock {}", self.path.display()))
    }

    /// Takes every name but `spared`, if no task of any host holds one. It blocks.
    ///
    /// It locks the whole file through a descriptor of its own. So it costs the other locks nothing,
    /// and holds against a host of an earlier release too.
    pub fn try_take_all(&self, spared: &str) -> Result<Option<HeldAll>> {
        let spared = offset(spared)?;
        let take = || -> io::Result<Option<HeldAll>> {
            self.current_file()?;
            let file = File::options().append(true).open(&self.path)?;
            if !set_bytes(&file, 0, TO_THE_END, libc::F_WRLCK as _)? {
                return Ok(None);
            }
            set_bytes(&file, spared, 1, libc::F_UNLCK as _)?;
            Ok(Some(HeldAll { _file: file }))
        };
        take().with_context(|| format!("cannot lock {}", self.path.display()))
    }

    /// A lock on a file that was deleted or moved keeps nobody out, so the file is then made anew.
    fn current_file(&self) -> io::Result<Arc<File>> {
        let mut open = lock(&self.file);
        let named = match fs::metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found?.ino()),
        };
        match &*open {
            Some(file) if Some(file.metadata()?.ino()) == named => Ok(file.clone()),
            _ => {
                fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
                let file = File::options()
                    .append(true)
                    .create(true)
                    .mode(0o600)
                    .open(&self.path)?;
                let file = Arc::new(file);
                *open = self.stays_open.then(|| file.clone());
                Ok(file)
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // Unlocking neither waits nor touches the disk.
        for offset in &self.offsets {
            if let Some(Err(error)) = self
                .file
                .as_ref()
                .map(|file| set_bytes(file, *offset, 1, libc::F_UNLCK as _))
            {
                tracing::error!("cannot release a lock: {error}");
            }
        }
    }
}

/// Hosts of different releases must agree on this.
fn offset(name: &str) -> Result<libc::off_t> {
    let digits = size_of::<libc::off_t>() * 2 - 1;
    let digest = Digest::of(name);
    Ok(libc::off_t::from_str_radix(&digest.as_str()[..digits], 16)?)
}

/// Locks or unlocks a range of bytes. It is false if another descriptor has one of them.
fn set_bytes(
    file: &File,
    l_start: libc::off_t,
    l_len: libc::off_t,
    l_type: libc::c_short,
) -> io::Result<bool> {
    let bytes = libc::flock {
        l_type,
        l_whence: libc::SEEK_SET as _,
        l_start,
        l_len,
        l_pid: 0,
    };
    #[cfg(target_os = "linux")]
    let request = FcntlArg::F_OFD_SETLK(&bytes);
    // Elsewhere there is no kubelet, so no second host either.
    #[cfg(not(target_os = "linux"))]
    let request = FcntlArg::F_SETLK(&bytes);
    match fcntl(file, request) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn take(locks: &Locks, name: &str) -> Option<Held> {
        let mut held = locks
            .take_here([name.to_owned()].into())
            .now_or_never()?
            .unwrap();
        locks
            .try_take_everywhere(&mut held)
            .unwrap()
            .then_some(held)
    }

    #[test]
    fn a_lock_excludes_this_host_and_another_but_only_by_its_name() {
        let folder = tempfile::tempdir().unwrap();
        let (here, there) = (Locks::new(folder.path()), Locks::new(folder.path()));
        let can_take = |locks, name| take(locks, name).is_some();
        let held = take(&here, "a").unwrap();
        assert!(can_take(&here, "b") && can_take(&there, "b"));
        assert!(!can_take(&here, "a") && !can_take(&there, "a"));
        drop(held);
        assert!(can_take(&there, "a") && can_take(&here, "a"));
    }

    #[test]
    fn taking_all_excludes_every_name_of_every_host_but_the_spared_one() {
        let folder = tempfile::tempdir().unwrap();
        let (here, there) = (Locks::new(folder.path()), Locks::new(folder.path()));
        for locks in [&here, &there] {
            let held = take(locks, "a").unwrap();
            assert!(here.try_take_all("kept").unwrap().is_none());
            drop(held);
            let all = here.try_take_all("kept").unwrap().unwrap();
            assert!(take(locks, "a").is_none() && take(locks, "kept").is_some());
            assert!(locks.try_take_all("kept").unwrap().is_none());
            drop(all);
        }
    }

    #[test]
    fn hosts_meet_in_a_new_file_if_the_old_one_was_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let (here, there) = (Locks::new(folder.path()), Locks::new(folder.path()));
        drop(take(&here, "a").unwrap());
        fs::remove_file(&here.path).unwrap();
        let _held = take(&there, "a").unwrap();
        assert!(take(&here, "a").is_none());
    }

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn a_name_keeps_its_byte_from_release_to_release() {
        assert_eq!(offset("abc").unwrap(), 0x0ba7_816b_f8f0_1cfe);
    }
}
