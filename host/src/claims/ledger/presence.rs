//! Which hosts serve a driver. Each holds a lock on a file of its own, which dies with it.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::changes::{self, ChangeLog};
use crate::model::ClaimUid;
use crate::os::folder::Folder;
use crate::os::sync::lock;

/// This host's place among those that share a ledger. All its methods block.
pub struct Presence {
    folder: Folder,
    /// Starts with a number above that of every earlier host, so names sort by age.
    name: String,
    /// Holds the locked file. A host that can have no peers has none.
    log: Option<Mutex<ChangeLog>>,
    /// The files of the peers that lived at the last look. One that is deleted still shows its lock.
    known: Mutex<HashMap<String, Arc<File>>>,
}

/// Another host, which may have written since this one last looked.
pub struct Peer {
    pub name: String,
    pub log: Arc<File>,
    pub is_alive: bool,
    path: PathBuf,
}

impl Peer {
    /// Only a lock that is free shows that a host is dead. A file that cannot be opened does not.
    fn look_at(folder: &Folder, name: String, known: Option<Arc<File>>) -> Result<Option<Self>> {
        let path = folder.path().join(&name);
        let unknown = || {
            format!(
                "cannot tell whether the wasdra process that owns {} is running",
                path.display()
            )
        };
        let log = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => known,
            opened => Some(Arc::new(opened.with_context(unknown)?)),
        };
        let Some(log) = log else { return Ok(None) };
        let is_alive = match log.try_lock_shared() {
            Ok(()) => false,
            Err(TryLockError::WouldBlock) => true,
            Err(TryLockError::Error(error)) => return Err(error).with_context(unknown),
        };
        Ok(Some(Self {
            name,
            log,
            is_alive,
            path,
        }))
    }

    /// Call it only once all that a dead peer wrote has been read.
    pub fn forget_if_dead(&self) {
        if !self.is_alive {
            fs::remove_file(&self.path).ok();
        }
    }
}

impl Presence {
    pub fn join(state_dir: &Path) -> Result<Self> {
        let folder = hosts_folder(state_dir);
        let names = folder.names()?;
        let numbers = names
            .iter()
            .filter_map(|name| name.split('-').next()?.parse::<u64>().ok());
        let number = numbers.max().map_or(0, |newest| newest.saturating_add(1));
        let name = format!("{number:020}-{:016x}", fastrand::u64(..));
        let log = Some(Mutex::new(enter(&folder, &name, ChangeLog::new)?));
        Ok(Self {
            folder,
            name,
            log,
            known: Mutex::default(),
        })
    }

    /// The place of a host whose folder no other can reach.
    pub fn alone(state_dir: &Path) -> Self {
        Self {
            folder: hosts_folder(state_dir),
            name: String::new(),
            log: None,
            known: Mutex::default(),
        }
    }

    /// Whether any living host has the driver whose state this is.
    pub fn is_served(state_dir: &Path) -> Result<bool> {
        let folder = hosts_folder(state_dir);
        Ok(look_at_all(&folder, folder.names()?, &HashMap::new())?
            .iter()
            .any(|peer| peer.is_alive))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The other hosts. If this host's own file was deleted, it is put back first.
    pub fn peers(&self) -> Result<Vec<Peer>> {
        let Some(log) = &self.log else {
            return Ok(Vec::new());
        };
        let (own, others): (Vec<_>, Vec<_>) = self
            .folder
            .names()?
            .into_iter()
            .partition(|name| *name == self.name);
        if own.is_empty() {
            let mut log = lock(log);
            enter(&self.folder, &self.name, |file| log.move_to(file))?;
        }
        let mut known = lock(&self.known);
        let peers = look_at_all(&self.folder, others, &known)?;
        *known = peers
            .iter()
            .filter(|peer| peer.is_alive)
            .map(|peer| (peer.name.clone(), peer.log.clone()))
            .collect();
        Ok(peers)
    }

    /// Tells the other hosts that this one has bound its sockets.
    pub fn set_serving(&self) -> Result<()> {
        (self.log.iter())
            .try_for_each(|log| lock(log).set_serving())
            .with_context(|| cannot_write(&self.folder))
    }

    /// The newest host that serves is the leader. It alone writes what two must not fight over.
    pub fn leads(&self) -> Result<bool> {
        for peer in self.peers()? {
            if peer.is_alive && peer.name > self.name && !changes::is_starting(&peer.log)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether no newer host lives, not even one that is still starting.
    pub fn is_newest(&self) -> Result<bool> {
        let is_newer = |peer: &Peer| peer.is_alive && peer.name > self.name;
        Ok(!self.peers()?.iter().any(is_newer))
    }

    /// Whether no older host lives.
    pub fn is_oldest(&self) -> Result<bool> {
        let is_older = |peer: &Peer| peer.is_alive && peer.name < self.name;
        Ok(!self.peers()?.iter().any(is_older))
    }

    /// Runs `change`, and tells the other hosts to read the claim's record again.
    pub fn announcing<T>(&self, uid: &ClaimUid, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(log) = &self.log else {
            return change();
        };
        let begun = lock(log).begin(uid);
        let result = begun
            .with_context(|| cannot_write(&self.folder))
            .and_then(|()| change());
        lock(log).end(uid);
        result
    }
}

/// The file is locked and filled before it gets its name, so that no peer takes this host for dead.
fn enter<T>(folder: &Folder, name: &str, fill: impl FnOnce(File) -> io::Result<T>) -> Result<T> {
    let enter = || -> io::Result<T> {
        folder.check_writable()?;
        let (file, temporary) = tempfile::NamedTempFile::new_in(folder.path())?.into_parts();
        file.lock()?;
        let filled = fill(file)?;
        temporary.persist(folder.path().join(name))?;
        Ok(filled)
    };
    enter().with_context(|| cannot_write(folder))
}

fn look_at_all(
    folder: &Folder,
    listed: Vec<String>,
    known: &HashMap<String, Arc<File>>,
) -> Result<Vec<Peer>> {
    let names: BTreeSet<_> = listed.iter().chain(known.keys()).collect();
    names
        .into_iter()
        .filter_map(|name| {
            Peer::look_at(folder, name.clone(), known.get(name).cloned()).transpose()
        })
        .collect()
}

fn hosts_folder(state_dir: &Path) -> Folder {
    Folder::private(state_dir.join("hosts"))
}

fn cannot_write(folder: &Folder) -> String {
    format!("cannot write in {}", folder.path().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_host_leads_once_it_serves_and_for_as_long_as_it_lives() {
        let folder = tempfile::tempdir().unwrap();
        let old = Presence::join(folder.path()).unwrap();
        let new = Presence::join(folder.path()).unwrap();
        assert!(old.leads().unwrap());
        new.set_serving().unwrap();
        assert!(!old.leads().unwrap() && new.leads().unwrap());

        // A dead host leaves a file that nobody has locked.
        let file = new.path().join(&new.name);
        fs::remove_file(&file).unwrap();
        fs::write(&file, "").unwrap();
        assert!(old.leads().unwrap() && Presence::is_served(folder.path()).unwrap());
    }

    #[test]
    fn a_peer_whose_file_is_deleted_still_counts_while_it_lives() {
        let folder = tempfile::tempdir().unwrap();
        let [host, peer] = [(); 2].map(|()| Presence::join(folder.path()).unwrap());
        assert_eq!(host.peers().unwrap().len(), 1);
        fs::remove_dir_all(peer.path()).unwrap();
        assert!(host.peers().unwrap()[0].is_alive);
        assert!(host.path().join(&host.name).exists());
    }

    #[test]
    fn a_peer_that_cannot_be_opened_is_not_taken_for_dead() {
        let folder = tempfile::tempdir().unwrap();
        let host = Presence::join(folder.path()).unwrap();
        std::os::unix::fs::symlink("9-loop", host.path().join("9-loop")).unwrap();
        assert!(host.peers().is_err() && host.leads().is_err());
        assert!(Presence::is_served(folder.path()).is_err());
    }
}
