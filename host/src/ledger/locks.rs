//! Named locks that hold among this host's threads and against other hosts.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::model::Digest;
use crate::sync::lock;

/// How often a waiter asks whether it is still wanted, and retries another host's lock.
const POLL: Duration = Duration::from_millis(10);

/// One lock for each name, rather than one for all, so that a slow claim delays no other.
pub struct Locks {
    folder: PathBuf,
    taken: Mutex<HashSet<String>>,
    freed: Condvar,
}

/// Releases its locks when dropped.
pub struct Held<'a> {
    locks: &'a Locks,
    names: BTreeSet<String>,
    files: Vec<(PathBuf, File)>,
}

impl Locks {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            folder: state_dir.join("locks"),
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

        // Every host takes the files in one order, so two never wait for each other.
        let mut held = Held {
            locks: self,
            names,
            files: Vec::new(),
        };
        for name in &held.names {
            let path = self.folder.join(&Digest::of(name).as_str()[..32]);
            let file = loop {
                match self
                    .try_lock(&path)
                    .with_context(|| format!("cannot lock {}", path.display()))?
                {
                    Some(file) => break file,
                    None => still_wanted()?,
                }
                std::thread::sleep(POLL);
            };
            held.files.push((path, file));
        }
        still_wanted()?;
        Ok(held)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<File>> {
        let open = || File::options().append(true).create(true).open(path);
        let file = open().or_else(|_| fs::create_dir_all(&self.folder).and_then(|()| open()))?;
        match file.try_lock() {
            // The last holder may have unlinked the file after it was opened here.
            Ok(()) => Ok((file.metadata()?.nlink() > 0).then_some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        for (path, _still_locked) in self.files.drain(..) {
            fs::remove_file(path).ok();
        }
        lock(&self.locks.taken).retain(|name| !self.names.contains(name));
        self.locks.freed.notify_all();
    }
}

#[cfg(test)]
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
        assert!(!can_take(&here, "a") && !can_take(&there, "a") && can_take(&there, "b"));
        drop(held);
        assert!(can_take(&there, "a") && can_take(&here, "a"));
        assert_eq!(
            fs::read_dir(folder.path().join("locks")).unwrap().count(),
            0
        );
    }
}
