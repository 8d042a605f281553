//! Named locks that hold among this host's threads and against other hosts.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::model::Digest;
use crate::os::sync::lock;

/// How often a waiter asks whether it is still wanted, and retries another host's lock.
const POLL: Duration = Duration::from_millis(10);

/// One lock for each name, rather than one for all, so that a slow claim delays no other.
///
/// Each is a byte of one empty file: making and removing a file for each would slow every call.
pub struct Locks {
    path: PathBuf,
    taken: Mutex<HashSet<String>>,
    freed: Condvar,
}

/// Releases its locks when dropped.
pub struct Held<'a> {
    locks: &'a Locks,
    names: BTreeSet<String>,
    file: Option<File>,
}

impl Locks {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            path: state_dir.join("locks"),
            taken: Mutex::default(),
            freed: Condvar::new(),
        }
    }

    /// Blocks until it has all the locks, or until `still_wanted` fails.
    pub fn acquire(
        &self,
        names: BTreeSet<String>,
        still_wanted: impl Fn() -> Result<()>,
    ) -> Result<Held<'_>> {
        let mut taken = lock(&self.taken);
        while names.iter().any(|name| taken.contains(name)) {
            still_wanted()?;
            taken = self
                .freed
                .wait_timeout(taken, POLL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        taken.extend(names.iter().cloned());
        drop(taken);

        let mut held = Held {
            locks: self,
            names,
            file: None,
        };
        held.file = Some(self.lock_bytes(&held.names, &still_wanted)?);
        still_wanted()?;
        Ok(held)
    }

    fn lock_bytes(
        &self,
        names: &BTreeSet<String>,
        still_wanted: impl Fn() -> Result<()>,
    ) -> Result<File> {
        let cannot_lock = || format!("cannot lock {}", self.path.display());
        loop {
            let file = self.open().with_context(cannot_lock)?;
            // Every host takes the bytes in one order, so two never wait for each other.
            for name in names {
                while !try_lock(&file, offset(name)?).with_context(cannot_lock)? {
                    still_wanted()?;
                    std::thread::sleep(POLL);
                }
            }
            // A lock on a file that was deleted during the wait keeps nobody out.
            if file.metadata().with_context(cannot_lock)?.nlink() > 0 {
                return Ok(file);
            }
            still_wanted()?;
        }
    }

    /// Opened anew each time, since a lock belongs to the open file and ends with it.
    fn open(&self) -> io::Result<File> {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600);
        options.open(&self.path).or_else(|_| {
            fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
            options.open(&self.path)
        })
    }
}

/// Hosts of different releases must agree on this.
fn offset(name: &str) -> Result<libc::off_t> {
    let digits = size_of::<libc::off_t>() * 2 - 1;
    let digest = Digest::of(name);
    Ok(libc::off_t::from_str_radix(&digest.as_str()[..digits], 16)?)
}

fn try_lock(file: &File, offset: libc::off_t) -> io::Result<bool> {
    let byte = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    };
    #[cfg(target_os = "linux")]
    let request = FcntlArg::F_OFD_SETLK(&byte);
    // Elsewhere there is no kubelet, so no second host either.
    #[cfg(not(target_os = "linux"))]
    let request = FcntlArg::F_SETLK(&byte);
    match fcntl(file, request) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // First, so that a thread that is woken finds the bytes free too.
        self.file = None;
        lock(&self.locks.taken).retain(|name| !self.names.contains(name));
        self.locks.freed.notify_all();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_lock_excludes_this_host_and_another_but_only_by_its_name() {
        let folder = tempfile::tempdir().unwrap();
        let (here, there) = (Locks::new(folder.path()), Locks::new(folder.path()));
        let can_take = |locks: &Locks, name: &str| {
            let asked = Cell::new(0);
            let impatient = || {
                if asked.replace(asked.get() + 1) < 2 {
                    Ok(())
                } else {
                    anyhow::bail!("gave up")
                }
            };
            locks.acquire([name.to_owned()].into(), impatient).is_ok()
        };
        let held = here.acquire(["a".to_owned()].into(), || Ok(())).unwrap();
        assert!(can_take(&here, "b") && can_take(&there, "b"));
        assert!(!can_take(&here, "a") && !can_take(&there, "a"));
        drop(held);
        assert!(can_take(&there, "a") && can_take(&here, "a"));
    }

    #[test]
    fn a_waiter_moves_to_the_new_file_if_the_old_one_was_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let (here, there) = (Locks::new(folder.path()), Locks::new(folder.path()));
        let name = || BTreeSet::from(["a".to_owned()]);
        let first = Cell::new(Some(here.acquire(name(), || Ok(())).unwrap()));
        let delete_and_release = || {
            if let Some(_held) = first.take() {
                fs::remove_file(&here.path)?;
            }
            Ok(())
        };
        let _second = there.acquire(name(), delete_and_release).unwrap();
        assert!(!try_lock(&here.open().unwrap(), offset("a").unwrap()).unwrap());
    }

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn a_name_keeps_its_byte_from_release_to_release() {
        assert_eq!(offset("abc").unwrap(), 0x0ba7_816b_f8f0_1cfe);
    }
}
