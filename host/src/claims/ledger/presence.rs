//! Which hosts serve a driver. Each holds a lock on a file of its own, which dies with it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::os::folder::Folder;

/// This host's place among those that share a ledger.
pub struct Presence {
    folder: Folder,
    /// Starts with a number above that of every earlier host, so names sort by age.
    name: String,
    _lock: File,
}

/// Another host, which may have written since this one last looked.
pub struct Peer {
    file: PathBuf,
    pub is_alive: bool,
    is_newer: bool,
}

impl Peer {
    /// Call it only once all that a dead peer wrote has been read.
    pub fn forget_if_dead(&self) {
        if !self.is_alive {
            fs::remove_file(&self.file).ok();
        }
    }
}

impl Presence {
    pub fn join(state_dir: &Path) -> Result<Self> {
        let folder = Folder::private(state_dir.join("hosts"));
        let numbers = folder
            .names()?
            .into_iter()
            .filter_map(|name| name.split('-').next()?.parse::<u64>().ok());
        let name = format!(
            "{:020}-{:016x}",
            numbers.max().map_or(0, |n| n.saturating_add(1)),
            fastrand::u64(..)
        );
        let join = || -> std::io::Result<File> {
            folder.check_writable()?;
            // Locked before it gets its name, so that no peer takes it for dead.
            let file = tempfile::NamedTempFile::new_in(folder.path())?;
            file.as_file().lock()?;
            Ok(file.persist(folder.path().join(&name))?)
        };
        let lock =
            join().with_context(|| format!("cannot write in {}", folder.path().display()))?;
        Ok(Self {
            folder,
            name,
            _lock: lock,
        })
    }

    /// Whether any host serves the driver whose state this is.
    pub fn is_served(state_dir: &Path) -> bool {
        let folder = Folder::private(state_dir.join("hosts"));
        folder.names().is_ok_and(|names| {
            names
                .iter()
                .any(|name| is_locked(&folder.path().join(name)))
        })
    }

    pub fn peers(&self) -> Result<Vec<Peer>> {
        let others = self
            .folder
            .names()?
            .into_iter()
            .filter(|name| *name != self.name);
        let peer = |name: String| {
            let file = self.folder.path().join(&name);
            Peer {
                is_alive: is_locked(&file),
                is_newer: name > self.name,
                file,
            }
        };
        Ok(others.map(peer).collect())
    }

    /// The newest living host leads: it alone writes what two must not fight over.
    pub fn leads(&self) -> bool {
        !self
            .peers()
            .unwrap_or_default()
            .iter()
            .any(|peer| peer.is_alive && peer.is_newer)
    }
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_living_host_leads() {
        let folder = tempfile::tempdir().unwrap();
        let old = Presence::join(folder.path()).unwrap();
        let new = Presence::join(folder.path()).unwrap();
        assert_eq!((old.leads(), new.leads()), (false, true));
        new._lock.unlock().unwrap();
        assert!(old.leads() && Presence::is_served(folder.path()));
    }
}
