//! The ledger's records in memory, by claim and by device.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Record;
use super::files::Stamp;
use crate::guest::HeldMounts;
use crate::model::{ClaimUid, DeviceId};

#[derive(Default)]
pub struct Index {
    pub entries: BTreeMap<ClaimUid, Entry>,
    pub damaged: BTreeSet<ClaimUid>,
    holders: HashMap<DeviceId, BTreeSet<ClaimUid>>,
}

pub struct Entry {
    pub record: Arc<Record>,
    /// Of the file that the record was read from or written to.
    pub stamp: Option<Stamp>,
    /// The claim's pods can write to these for as long as the record lasts.
    pub _writable_mounts: HeldMounts,
}

impl Index {
    pub fn insert(&mut self, entry: Entry) {
        let uid = entry.record.uid().clone();
        self.remove(&uid);
        for device in entry.record.bound.claim.devices() {
            self.holders
                .entry(device.clone())
                .or_default()
                .insert(uid.clone());
        }
        self.entries.insert(uid, entry);
    }

    pub fn remove(&mut self, uid: &ClaimUid) {
        let Some(entry) = self.entries.remove(uid) else {
            return;
        };
        for device in entry.record.bound.claim.devices() {
            if self
                .holders
                .get_mut(device)
                .is_some_and(|uids| uids.remove(uid) && uids.is_empty())
            {
                self.holders.remove(device);
            }
        }
    }

    /// The records that name the device.
    pub fn holders(&self, device: &DeviceId) -> Vec<Arc<Record>> {
        let uids = self.holders.get(device).into_iter().flatten();
        uids.filter_map(|uid| Some(self.entries.get(uid)?.record.clone()))
            .collect()
    }
}
