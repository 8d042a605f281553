//! What is prepared, on disk: one file for each claim, with an index in memory.
//!
//! A record changes only under its claim's lock, and gains a device only under that device's.
//! While no other host is about, the index is trusted, so a call costs the same however many
//! claims are held. Beside another host, [`Ledger::catch_up`] reads what that one changed.

mod files;
mod kept;
mod locks;
mod presence;
mod record;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;

pub use kept::{Kept, KeptVersion, LastGood};
pub use locks::{Held, Locks};
pub use presence::Presence;
pub use record::{Phase, Record};

use self::files::RecordFiles;
use crate::model::{ClaimUid, DeviceId};
use crate::os::folder::{Durability, Folder};
use crate::os::sync::lock;

/// For a read to be torn, another host must remove the record and write another meanwhile.
const MAX_REREADS: usize = 3;

/// One driver's state folder.
pub struct Ledger {
    pub kept: Kept,
    pub locks: Locks,
    pub presence: Presence,
    claims: Folder,
    files: RecordFiles,
    damaged: Folder,
    index: Mutex<Index>,
    /// Changes share it and a rescan takes it whole, so that a rescan sees no change half made.
    rescan: RwLock<()>,
}

/// Tells whether a file was replaced since it was read.
type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
struct Index {
    records: BTreeMap<ClaimUid, (Arc<Record>, Option<Stamp>)>,
    holders: HashMap<DeviceId, BTreeSet<ClaimUid>>,
    damaged: BTreeSet<ClaimUid>,
}

impl Index {
    fn insert(&mut self, record: Arc<Record>, stamp: Option<Stamp>) {
        self.remove(record.uid());
        for allocation in &record.bound.claim.allocations {
            self.holders
                .entry(allocation.device.clone())
                .or_default()
                .insert(record.uid().clone());
        }
        self.records.insert(record.uid().clone(), (record, stamp));
    }

    fn remove(&mut self, uid: &ClaimUid) {
        let Some((record, _)) = self.records.remove(uid) else {
            return;
        };
        for allocation in &record.bound.claim.allocations {
            let emptied = self
                .holders
                .get_mut(&allocation.device)
                .is_some_and(|uids| uids.remove(uid) && uids.is_empty());
            if emptied {
                self.holders.remove(&allocation.device);
            }
        }
    }
}

impl Ledger {
    /// Reads every record, and sets aside those that are damaged.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let claims = Folder::private(state_dir.join("claims"));
        claims.check_writable().with_context(|| {
            format!(
                "cannot write in {}; make it writable or give another --kubelet-dir",
                state_dir.display()
            )
        })?;
        let ledger = Self {
            kept: Kept::new(state_dir),
            locks: Locks::new(state_dir),
            presence: Presence::join(state_dir)?,
            files: RecordFiles::new(claims.clone())?,
            claims,
            damaged: Folder::private(state_dir.join("damaged")),
            index: Mutex::default(),
            rescan: RwLock::default(),
        };
        let peers = ledger.presence.peers()?;
        ledger.rescan()?;
        peers.iter().for_each(presence::Peer::forget_if_dead);
        Ok(ledger)
    }

    /// Whether the folder has claims that are not yet unprepared.
    pub fn has_claims(state_dir: &Path) -> bool {
        ["claims", "damaged"]
            .iter()
            .any(|name| uids(&Folder::private(state_dir.join(name))).is_ok_and(|u| !u.is_empty()))
    }

    /// Reads what other hosts changed, if there are or just were any. Says whether one lives.
    pub fn catch_up(&self) -> Result<bool> {
        let peers = self.presence.peers()?;
        if !peers.is_empty() {
            self.rescan()?;
            peers.iter().for_each(presence::Peer::forget_if_dead);
        }
        Ok(peers.iter().any(|peer| peer.is_alive))
    }

    pub fn get(&self, uid: &ClaimUid) -> Option<Arc<Record>> {
        lock(&self.index)
            .records
            .get(uid)
            .map(|(record, _)| record.clone())
    }

    pub fn all(&self) -> Vec<Arc<Record>> {
        lock(&self.index)
            .records
            .values()
            .map(|(record, _)| record.clone())
            .collect()
    }

    /// The records that name the device.
    pub fn holders(&self, device: &DeviceId) -> Vec<Arc<Record>> {
        let index = lock(&self.index);
        let uids = index.holders.get(device).into_iter().flatten();
        uids.filter_map(|uid| Some(index.records.get(uid)?.0.clone()))
            .collect()
    }

    /// Stores the record, and returns once it is durable. It replaces a damaged one.
    pub fn put(&self, record: Record) -> Result<Arc<Record>> {
        let _changing = self.rescan.read().unwrap_or_else(PoisonError::into_inner);
        let (name, content) = (file_name(record.uid()), record.encode()?);
        let written = self.files.write(&name, &content);
        let record = Arc::new(record);
        // The last sync can fail with the file in place, and the index must not lag behind it.
        if written.is_ok()
            || self
                .claims
                .read(&name)
                .is_ok_and(|found| found.is_some_and(|found| found.trim_ascii_end() == content))
        {
            lock(&self.index).insert(record.clone(), self.stamp(record.uid()));
        }
        written?;
        self.settle_damage(record.uid())?;
        Ok(record)
    }

    /// Forgets the claim durably, whether its record is whole, damaged or absent.
    pub fn remove(&self, uid: &ClaimUid) -> Result<()> {
        let _changing = self.rescan.read().unwrap_or_else(PoisonError::into_inner);
        self.files.remove(&file_name(uid))?;
        lock(&self.index).remove(uid);
        self.settle_damage(uid)
    }

    /// Whether the claim's file is still the one that the index was made from.
    pub fn is_intact(&self, uid: &ClaimUid) -> bool {
        let stamp = self.stamp(uid);
        stamp.is_some()
            && lock(&self.index)
                .records
                .get(uid)
                .is_some_and(|(_, known)| *known == stamp)
    }

    /// Makes durable a record whose writer may have been killed before its last sync.
    pub fn sync(&self) -> Result<()> {
        self.claims.sync()
    }

    /// The claims whose records were set aside, and that are not yet prepared or unprepared again.
    pub fn damaged(&self) -> Vec<ClaimUid> {
        lock(&self.index).damaged.iter().cloned().collect()
    }

    pub fn is_damaged(&self, uid: &ClaimUid) -> bool {
        lock(&self.index).damaged.contains(uid)
    }

    /// Where the claim's record was set aside.
    pub fn damaged_path(&self, uid: &ClaimUid) -> PathBuf {
        self.damaged.path().join(file_name(uid))
    }

    /// Counts as damaged a claim that is known to be prepared but has no record at all.
    pub fn mark_lost(&self, uid: &ClaimUid) -> Result<()> {
        let _changing = self.rescan.read().unwrap_or_else(PoisonError::into_inner);
        lock(&self.index).damaged.insert(uid.clone());
        self.damaged.write(&file_name(uid), b"", Durability::Synced)
    }

    /// The set-aside file stays for the operator, under a name that no longer counts.
    fn settle_damage(&self, uid: &ClaimUid) -> Result<()> {
        if !self.is_damaged(uid) {
            return Ok(());
        }
        let path = self.damaged_path(uid);
        if path.symlink_metadata().is_ok() {
            let now = SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_millis();
            fs::rename(&path, path.with_extension(format!("settled-{now}")))
                .with_context(|| format!("cannot rename {}", path.display()))?;
            self.damaged.sync()?;
        }
        lock(&self.index).damaged.remove(uid);
        Ok(())
    }

    fn rescan(&self) -> Result<()> {
        let _alone = self.rescan.write().unwrap_or_else(PoisonError::into_inner);
        // A listing may skip a file that is being replaced, so known claims are looked up by name.
        let mut candidates: HashSet<_> = lock(&self.index).records.keys().cloned().collect();
        candidates.extend(uids(&self.claims)?);
        let mut unreadable = Vec::new();
        for uid in candidates {
            if self.is_intact(&uid) {
                continue;
            }
            let (stamp, read) = self.read_stamped(&uid);
            match read {
                Ok(Some(record)) => lock(&self.index).insert(Arc::new(record), stamp),
                Ok(None) => lock(&self.index).remove(&uid),
                Err(error) if is_shortage(&error) => {
                    return Err(error.context(format!("cannot read the record of claim {uid}")));
                }
                Err(error) => {
                    self.set_aside(&uid, &error);
                    unreadable.push(uid);
                }
            }
        }
        unreadable
            .iter()
            .for_each(|uid| lock(&self.index).remove(uid));
        let damaged = uids(&self.damaged)?.into_iter().chain(unreadable).collect();
        lock(&self.index).damaged = damaged;
        Ok(())
    }

    /// Another host may use the file for its next record while it is being read, which is no damage.
    fn read_stamped(&self, uid: &ClaimUid) -> (Option<Stamp>, Result<Option<Record>>) {
        let read = || (self.stamp(uid), self.read(uid));
        let mut last = read();
        for _ in 0..MAX_REREADS {
            if last.1.is_ok() || last.0.is_some() && self.stamp(uid) == last.0 {
                break;
            }
            last = read();
        }
        last
    }

    fn read(&self, uid: &ClaimUid) -> Result<Option<Record>> {
        let Some(bytes) = self.claims.read(&file_name(uid))? else {
            return Ok(None);
        };
        let record = Record::decode(&bytes)?;
        ensure!(record.uid() == uid, "it is the record of another claim");
        Ok(Some(record))
    }

    fn set_aside(&self, uid: &ClaimUid, why: &anyhow::Error) {
        let path = self.claims.path().join(file_name(uid));
        let moved = self
            .damaged
            .check_writable()
            .and_then(|()| fs::rename(&path, self.damaged_path(uid)));
        tracing::error!(record = %path.display(), set_aside = moved.is_ok(), "damaged record: {why:#}");
    }

    fn stamp(&self, uid: &ClaimUid) -> Option<Stamp> {
        let file = fs::symlink_metadata(self.claims.path().join(file_name(uid))).ok()?;
        Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    }
}

/// A lack of memory or descriptors passes, and says nothing about the file.
fn is_shortage(error: &anyhow::Error) -> bool {
    let errno = error.downcast_ref().and_then(Errno::from_io_error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

fn file_name(uid: &ClaimUid) -> String {
    format!("{uid}.json")
}

fn uids(folder: &Folder) -> Result<Vec<ClaimUid>> {
    Ok(folder
        .names()?
        .iter()
        .filter_map(|name| name.strip_suffix(".json")?.parse().ok())
        .collect())
}
