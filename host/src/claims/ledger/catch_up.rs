//! Reads records into the index: all of them at the start, and later those that other hosts change.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::sync::{Arc, PoisonError};

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;

use super::files::Stamp;
use super::presence::Peer;
use super::{Ledger, Phase, Record, file_name, uids};
use crate::model::ClaimUid;
use crate::os::sync::lock;

/// For a read to be torn, another host must remove the record and write another meanwhile.
const MAX_REREADS: usize = 3;

impl Ledger {
    /// Reads what other hosts have changed, and says whether one of them lives. It blocks.
    pub fn catch_up(&self) -> Result<bool> {
        self.read_changes(Some(BTreeSet::new()))
    }

    pub(super) fn read_all(&self) -> Result<()> {
        self.read_changes(None).map(drop)
    }

    /// Reads `changed` and what the peers' logs add to it. `None` stands for every record.
    fn read_changes(&self, mut changed: Option<BTreeSet<ClaimUid>>) -> Result<bool> {
        let mut bookmarks = lock(&self.bookmarks);
        let peers = self.presence.peers()?;
        // A third host may have removed a dead peer's log before this one had read it to its end.
        if !bookmarks
            .keys()
            .all(|name| peers.iter().any(|peer| peer.name == *name))
        {
            changed = None;
        }
        let mut living = HashMap::new();
        for peer in &peers {
            let mut bookmark = bookmarks.get(&peer.name).cloned().unwrap_or_default();
            let told = bookmark
                .advance(&peer.log)
                .context("cannot read another host's changes")?;
            changed = changed.zip(told).map(|(earlier, told)| &earlier | &told);
            if peer.is_alive {
                living.insert(peer.name.clone(), bookmark);
            }
        }
        if changed.as_ref().is_none_or(|uids| !uids.is_empty()) {
            self.read_records(changed)?;
        }
        peers.iter().for_each(Peer::forget_if_dead);
        *bookmarks = living;
        Ok(!bookmarks.is_empty())
    }

    fn read_records(&self, only: Option<BTreeSet<ClaimUid>>) -> Result<()> {
        let _alone = self.reading.write().unwrap_or_else(PoisonError::into_inner);
        let candidates = match only {
            Some(uids) => uids,
            // A listing may skip a file that is being replaced, so known claims are looked up by name.
            None => {
                let (listed, index) = (uids(&self.claims)?, lock(&self.index));
                listed
                    .into_iter()
                    .chain(index.entries.keys().chain(&index.damaged).cloned())
                    .collect()
            }
        };
        let mut damaged = BTreeSet::new();
        for uid in candidates.iter().filter(|uid| !self.is_intact(uid)) {
            match self.read_stamped(uid) {
                (stamp, Ok(Some(mut record))) => {
                    if stamp.is_some_and(|stamp| stamp.is_marked) {
                        record.phase = Phase::Unpreparing;
                    }
                    self.index_record(Arc::new(record), stamp);
                }
                (_, Ok(None)) => lock(&self.index).remove(uid),
                (_, Err(error)) if is_shortage(&error) => {
                    return Err(error.context(format!("cannot read the record of claim {uid}")));
                }
                (_, Err(error)) => {
                    self.set_aside(uid, &error);
                    damaged.insert(uid.clone());
                }
            }
        }
        let set_aside = uids(&self.damaged)?;
        let mut index = lock(&self.index);
        damaged.iter().for_each(|uid| index.remove(uid));
        index.damaged.retain(|uid| !candidates.contains(uid));
        index.damaged.extend(damaged.into_iter().chain(set_aside));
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
}

/// A lack of memory or descriptors passes, and says nothing about the file.
fn is_shortage(error: &anyhow::Error) -> bool {
    let errno = error.downcast_ref().and_then(Errno::from_io_error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}
