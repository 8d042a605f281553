//! The versions of a driver that its claims need: the one that prepared a claim unprepares it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures::future::join_all;

use super::Environment;
use super::ledger::{LastGood, Ledger, Record};
use crate::devices::{Catalog, Devices, LoadedGuest, UnknownDevice};
use crate::model::{BoundClaim, Digest, RepeatReason};
use crate::observe::problems::Problems;
use crate::os::sync::lock;

/// Keeps each version, in memory and on disk, while any call or record needs it.
pub struct Versions {
    env: Arc<Environment>,
    devices: Arc<Devices>,
    ledger: Arc<Ledger>,
    problems: Problems,
    /// Two may have one ID, if the config went back to a version while a call still used it.
    loaded: Mutex<Vec<Arc<LoadedGuest>>>,
    /// What swapped-out versions find now. Only they can tell whether their claims' devices changed.
    older: Mutex<HashMap<Digest, Arc<Catalog>>>,
    last_good: Mutex<Option<LastGood>>,
}

impl Versions {
    pub fn new(
        env: Arc<Environment>,
        devices: Arc<Devices>,
        ledger: Arc<Ledger>,
        problems: Problems,
    ) -> Self {
        Self {
            env,
            devices,
            ledger,
            problems,
            loaded: Mutex::default(),
            older: Mutex::default(),
            last_good: Mutex::default(),
        }
    }

    /// Stores the guest's version. Call it before any record can name that version.
    pub async fn keep(&self, guest: Arc<LoadedGuest>) -> Result<()> {
        let store_lock = self.ledger.lock_store().await?;
        let keep = move |ledger: &Ledger| ledger.store.keep(&guest).map(|()| (guest, store_lock));
        let (guest, _store_lock) = self.ledger.on_thread(keep).await?;
        lock(&self.loaded).push(guest);
        Ok(())
    }

    /// Takes the catalog that a swap replaced, and keeps it if claims need it.
    pub async fn retire(&self, previous: Arc<Catalog>) {
        if self
            .older_with_changing_devices()
            .contains(previous.guest.id())
        {
            lock(&self.older).insert(previous.guest.id().clone(), previous.clone());
        }
        drop(previous);
        self.problems
            .track("StateNotWritten", "modules", self.remove_unused().await);
    }

    pub async fn set_last_good(&self, instance: Option<String>) -> Result<()> {
        let last_good = instance.map(|instance| LastGood::new(&self.devices.guest(), instance));
        let store_lock = self.ledger.lock_store().await?;
        lock(&self.last_good).clone_from(&last_good);
        let write = move |ledger: &Ledger| {
            ledger
                .store
                .set_last_good(last_good.as_ref())
                .map(|()| drop(store_lock))
        };
        self.ledger.on_thread(write).await?;
        self.remove_unused().await
    }

    /// The version, if it is in memory.
    pub fn loaded(&self, id: &Digest) -> Option<Arc<LoadedGuest>> {
        lock(&self.loaded)
            .iter()
            .rfind(|guest| guest.id() == id)
            .cloned()
    }

    /// The version, from memory or else from the disk.
    pub async fn get(&self, id: &Digest) -> Result<Arc<LoadedGuest>> {
        if let Some(guest) = self.loaded(id) {
            return Ok(guest);
        }
        let records = self.ledger.all();
        let its_limits = records
            .iter()
            .find(|record| record.version == *id)
            .map(|record| record.limits);
        // The host's total may have been lowered since.
        let its_limits = its_limits.filter(|own| self.env.sandbox.limits().for_driver(own).is_ok());
        let (wanted, limits) = (
            id.clone(),
            its_limits.unwrap_or_else(|| self.devices.guest().limits),
        );
        let keys = self.env.keys.clone();
        let load = move |ledger: &Ledger| {
            let (file, module) = ledger.store.load(&wanted)?;
            // An earlier release's bundled guest has no signature, and its claims must outlast a reboot.
            Ok(match module.origin.starts_with("builtin:") {
                true => (file, module),
                false => (file, keys.judge_stored(module)),
            })
        };
        let stored = self.ledger.on_thread(load).await?;
        let Environment { sandbox, node, .. } = &*self.env;
        let guest =
            LoadedGuest::restore(sandbox, node, self.devices.name(), limits, stored).await?;
        lock(&self.loaded).push(guest.clone());
        Ok(guest)
    }

    /// Loads the versions that records name, so that they can be stored again if their files are lost.
    pub async fn load_needed(&self) {
        let ids = self.named_by(|_| true);
        let loaded: Result<Vec<_>> = join_all(ids.iter().map(|id| self.get(id)))
            .await
            .into_iter()
            .collect();
        let loaded = loaded.context("cannot load a module that prepared claims on this node");
        self.problems.track("LoadFailed", "kept", loaded);
    }

    /// Puts back the files of the versions in memory, and removes the versions that nothing needs.
    pub async fn repair_store(&self) -> Result<()> {
        let store_lock = self.ledger.lock_store().await?;
        let (guests, last_good) = (lock(&self.loaded).clone(), lock(&self.last_good).clone());
        let has_several = guests.len() > 1;
        let restore = move |ledger: &Ledger| {
            let _store_lock = store_lock;
            for guest in &guests {
                if !ledger.store.has(guest)? {
                    ledger.store.keep(guest)?;
                }
            }
            if last_good.is_some() && ledger.presence.leads()? {
                ledger.store.set_last_good(last_good.as_ref())?;
            }
            Ok(())
        };
        self.ledger.on_thread(restore).await?;
        match has_several {
            true => self.remove_unused().await,
            false => Ok(()),
        }
    }

    /// Has each older version that must watch its claims' devices discover again. Says whether any did.
    pub async fn discover_older(&self) -> bool {
        let discover = async |id: Digest| {
            let found = async { self.devices.discover_with(self.get(&id).await?).await }.await;
            let found = self.problems.track("DiscoverFailed", id.short(), found);
            let last_found = || {
                lock(&self.older)
                    .get(&id)
                    .filter(|last| *last.guest.id() == id)
                    .cloned()
            };
            // If the version cannot tell at all, the current one's word is safer than none.
            let catalog = found
                .or_else(last_found)
                .unwrap_or_else(|| self.devices.catalog());
            (id, catalog)
        };
        let found = join_all(self.older_with_changing_devices().into_iter().map(discover)).await;
        let (in_use, mut older) = (self.older_with_changing_devices(), lock(&self.older));
        older.extend(found);
        for (id, _) in older.extract_if(|id, _| !in_use.contains(id)) {
            self.problems.clear("DiscoverFailed", id.short());
        }
        !older.is_empty()
    }

    /// Why the guest must run again before the claim's CDI file may exist.
    pub fn staleness(&self, record: &Record) -> Option<RepeatReason> {
        if !self.is_of_this_boot(record) {
            return Some(RepeatReason::Reboot);
        }
        let changed = self.catalog_for(record).is_some_and(|catalog| {
            let mut held = record.bound.claim.devices().zip(&record.bound.devices);
            held.any(|(id, was)| {
                let is_same = catalog
                    .device(id)
                    .is_ok_and(|now| now.fingerprint == was.fingerprint);
                !was.fingerprint.is_empty() && !is_same
            })
        });
        record
            .unfinished_repeat
            .or(changed.then_some(RepeatReason::DeviceChanged))
    }

    pub fn is_of_this_boot(&self, record: &Record) -> bool {
        record.boot_id == self.env.node.boot_id
    }

    /// The claim with its devices as they are now. One without a fingerprint cannot have changed.
    pub fn rebind(&self, record: &Record) -> Result<BoundClaim> {
        let catalog = self.catalog_for(record);
        let held = record.bound.claim.devices().zip(&record.bound.devices);
        let devices = held.map(|(id, was)| {
            let now = catalog.as_ref().and_then(|catalog| catalog.device(id).ok());
            let unchanging = was.fingerprint.is_empty().then(|| was.clone());
            now.or(unchanging).ok_or_else(|| UnknownDevice(id.clone()))
        });
        Ok(BoundClaim {
            claim: record.bound.claim.clone(),
            devices: devices.collect::<Result<_, _>>()?,
        })
    }

    /// What the claim's own version finds. `None` for an older one that has not been asked yet.
    fn catalog_for(&self, record: &Record) -> Option<Arc<Catalog>> {
        let current =
            Some(self.devices.catalog()).filter(|current| *current.guest.id() == record.version);
        current.or_else(|| lock(&self.older).get(&record.version).cloned())
    }

    fn older_with_changing_devices(&self) -> HashSet<Digest> {
        let current = self.devices.guest();
        self.named_by(|record| {
            record.version != *current.id()
                && record
                    .bound
                    .devices
                    .iter()
                    .any(|device| !device.fingerprint.is_empty())
        })
    }

    fn named_by(&self, counts: impl Fn(&Record) -> bool) -> HashSet<Digest> {
        self.ledger
            .all()
            .iter()
            .filter(|record| counts(record))
            .map(|record| record.version.clone())
            .collect()
    }

    async fn remove_unused(&self) -> Result<()> {
        let store_lock = self.ledger.lock_store().await?;
        let wanted = {
            let mut loaded = lock(&self.loaded);
            // Calls are counted before records, since a prepare lets go of its version only after
            // it has written its record.
            let (mut kept, idle): (Vec<_>, Vec<_>) = loaded
                .drain(..)
                .partition(|guest| Arc::strong_count(guest) > 1);
            let mut wanted = self.named_by(|_| true);
            for guest in idle {
                if wanted.contains(guest.id()) && kept.iter().all(|other| other.id() != guest.id())
                {
                    kept.push(guest);
                }
            }
            wanted.extend(kept.iter().map(|guest| guest.id().clone()));
            *loaded = kept;
            wanted
        };
        let remove = move |ledger: &Ledger| {
            let (_store_lock, mut wanted) = (store_lock, wanted);
            // Another host's versions are not known here, nor is that of a damaged record.
            if ledger.catch_up()? || !ledger.damaged().is_empty() {
                return Ok(());
            }
            wanted.extend(ledger.all().iter().map(|record| record.version.clone()));
            ledger.store.retain(wanted)
        };
        self.ledger.on_thread(remove).await
    }
}
