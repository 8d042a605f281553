//! Reads records into the index: all of them at the start, and later those that other hosts change.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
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
        self.read_changes(false)
    }

    pub(super) fn read_all(&self) -> Result<()> {
        self.read_changes(true).map(drop)
    }

    /// Reads the records that the peers' logs name, and every record if the logs do not tell.
    fn read_changes(&self, mut reads_all: bool) -> Result<bool> {
        let mut bookmarks = lock(&self.bookmarks);
        let peers = self.presence.peers()?;
        // A third host may have removed a dead peer's log before this one had read it to its end.
        reads_all |= !bookmarks
            .keys()
            .all(|name| peers.iter().any(|peer| peer.name == *name));
        let (mut announced, mut living) = (BTreeSet::new(), HashMap::new());
        for peer in &peers {
            let mut bookmark = bookmarks.get(&peer.name).cloned().unwrap_or_default();
            let told = bookmark
                .advance(&peer.log)
                .context("cannot read another wasdra process's changes")?;
            reads_all |= told.is_none();
            announced.extend(told.into_iter().flatten());
            if peer.is_alive {
                living.insert(peer.name.clone(), bookmark);
            }
        }
        if reads_all || !announced.is_empty() {
            self.read_records(&announced, reads_all)?;
        }
        peers.iter().for_each(Peer::forget_if_dead);
        *bookmarks = living;
        Ok(!bookmarks.is_empty())
    }

    fn read_records(&self, announced: &BTreeSet<ClaimUid>, reads_all: bool) -> Result<()> {
        let _alone = self.reading.write().unwrap_or_else(PoisonError::into_inner);
        self.notice_new_folder()?;
        let mut candidates = announced.clone();
        if reads_all {
            candidates.extend(uids(&self.claims)?);
            // A listing may skip a file that is being replaced, so known claims are looked up by name.
            let index = lock(&self.index);
            candidates.extend(index.entries.keys().chain(&index.damaged).cloned());
        }
        let mut damaged = BTreeSet::new();
        for uid in candidates.iter().filter(|uid| !self.is_intact(uid)) {
            match self.read_stamped(uid) {
                (stamp, Ok(Some(mut record))) => {
                    if stamp.is_some_and(|stamp| stamp.is_marked) {
                        record.phase = Phase::Unpreparing;
                    }
                    self.index_record(Arc::new(record), stamp);
                }
                (_, Ok(None)) if self.was_unprepared(uid, announced.contains(uid))? => {
                    lock(&self.index).remove(uid)
                }
                // The record stays in memory, from where the repair writes it again.
                (_, Ok(None)) => {}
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

    /// Whether a record that is gone was removed by another host, rather than lost.
    fn was_unprepared(&self, uid: &ClaimUid, is_announced: bool) -> Result<bool> {
        let has_stamp = lock(&self.index)
            .entries
            .get(uid)
            .map(|entry| entry.stamp.is_some());
        Ok(match has_stamp {
            Some(has_stamp) => (is_announced || has_stamp) && !self.cdi.exists(uid)?,
            None => true,
        })
    }

    /// If the folder was deleted or replaced, no stamp says anything of the files that are there now.
    fn notice_new_folder(&self) -> Result<()> {
        let mut read_from = lock(&self.read_from);
        let now = match fs::File::open(self.claims.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(
                opened.with_context(|| format!("cannot open {}", self.claims.path().display()))?,
            ),
        };
        let inode = |folder: &Option<fs::File>| {
            folder
                .as_ref()
                .map(|folder| folder.metadata().map(|found| found.ino()))
                .transpose()
        };
        if inode(&now)? != inode(&read_from)? {
            lock(&self.index)
                .entries
                .values_mut()
                .for_each(|entry| entry.stamp = None);
        }
        *read_from = now;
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
