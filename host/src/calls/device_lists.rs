//! Tells when every driver's device list has been decided under some revision of the policy.

use std::collections::BTreeMap;

use tokio::sync::watch;

/// The revision under which each list was last decided.
#[derive(Default)]
pub(super) struct DeviceLists(watch::Sender<BTreeMap<u64, u64>>);

/// One driver's list. Nobody waits for it once it is dropped.
pub(super) struct DeviceList<'a> {
    lists: &'a DeviceLists,
    key: u64,
}

impl DeviceLists {
    pub fn join(&self) -> DeviceList<'_> {
        let mut key = 0;
        self.0.send_modify(|lists| {
            key = lists.last_key_value().map_or(0, |(last, _)| last + 1);
            lists.insert(key, 0);
        });
        DeviceList { lists: self, key }
    }

    /// It cannot wait for long, since a decision has a time limit.
    pub async fn decided(&self, revision: u64) {
        let mut lists = self.0.subscribe();
        lists
            .wait_for(|lists| are_decided(lists, revision))
            .await
            .ok();
    }
}

impl DeviceList<'_> {
    /// Says whether all lists have now been decided under `revision`.
    pub fn note_decided(&self, revision: u64) -> bool {
        self.lists.0.send_modify(|lists| {
            lists.insert(self.key, revision);
        });
        are_decided(&self.lists.0.borrow(), revision)
    }
}

impl Drop for DeviceList<'_> {
    fn drop(&mut self) {
        self.lists.0.send_modify(|lists| {
            lists.remove(&self.key);
        });
    }
}

fn are_decided(lists: &BTreeMap<u64, u64>, revision: u64) -> bool {
    lists.values().all(|decided| *decided >= revision)
}
