//! Keeps the driver's devices current, and swaps its version.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::attempt::Attempt;
use super::{Catalog, Driver, Rescan, Version};
use crate::model::{Digest, Inventory};
use crate::os::sync::lock;

const OLDER_RESCAN: Duration = Duration::from_secs(5);

impl Driver {
    /// Makes `version` current, once it has discovered and `accept` agrees with what it found.
    pub async fn swap(
        self: &Arc<Self>,
        version: Arc<Version>,
        accept: impl FnOnce(&Catalog) -> Result<()>,
    ) -> Result<()> {
        let _in_order = self.discovering.lock().await;
        let catalog = Catalog::discover(
            version.clone(),
            Some(self.ledger.clone()),
            self.env.call_time,
        )
        .await?;
        accept(&catalog)?;
        self.keep(version).await?;
        let previous = self.catalog();
        lock(&self.older).insert(previous.version.id.clone(), previous);
        *lock(&self.catalog) = catalog;
        self.problems.clear("DiscoverFailed", "");
        self.swapped.notify_one();
        self.after_discovery().await;
        if let Err(error) = self
            .offload(|driver, attempt| driver.drop_unused_versions(attempt))
            .await
        {
            tracing::warn!(driver = %self.name, "cannot remove unused modules: {error:#}");
        }
        Ok(())
    }

    /// Discovers again. On failure the last good devices stay, and the result is false.
    pub async fn refresh(self: &Arc<Self>) -> bool {
        let _in_order = self.discovering.lock().await;
        let found = Catalog::discover(
            self.version(),
            Some(self.ledger.clone()),
            self.env.call_time,
        )
        .await;
        let Some(catalog) = self.problems.track("DiscoverFailed", "", found) else {
            return false;
        };
        let unchanged = catalog.inventory == self.catalog().inventory
            && lock(&self.older).is_empty()
            && self.older_versions_in_use().is_empty();
        if !unchanged {
            *lock(&self.catalog) = catalog;
            self.after_discovery().await;
        }
        true
    }

    pub(super) async fn keep_discovering(self: Arc<Self>) {
        let (mut rescan, mut failed) = (Rescan::default(), false);
        loop {
            let catalog = self.catalog();
            tokio::select! {
                () = rescan.due(&catalog, failed) => failed = !self.refresh().await,
                () = self.older_rescan_due() => failed = !self.refresh().await,
                () = self.swapped.notified() => {}
            }
        }
    }

    /// Only the current version's paths are watched, and they may not cover an older one's devices.
    async fn older_rescan_due(&self) {
        loop {
            tokio::time::sleep(OLDER_RESCAN).await;
            if !self.older_versions_in_use().is_empty() {
                return;
            }
        }
    }

    /// The slices do not wait for an older version, which may have been swapped out for hanging.
    async fn after_discovery(self: &Arc<Self>) {
        self.repair(None).await;
        self.offer();
        self.discover_older().await;
        if !lock(&self.older).is_empty() {
            self.repair(None).await;
        }
    }

    /// The versions, other than the current one, whose claims hold a device that can change.
    fn older_versions_in_use(&self) -> HashSet<Digest> {
        let (current, records) = (self.version(), self.ledger.all());
        let older = records.iter().filter(|record| record.version != current.id);
        older
            .filter(|record| {
                record
                    .bound
                    .devices
                    .iter()
                    .any(|d| !d.fingerprint.is_empty())
            })
            .map(|record| record.version.clone())
            .collect()
    }

    pub(super) async fn discover_older(&self) {
        let mut older = HashMap::new();
        for id in self.older_versions_in_use() {
            let discover = async {
                let version = self.version_by_id(&id).await?;
                Catalog::discover(version, Some(self.ledger.clone()), self.env.call_time).await
            };
            let found = self
                .problems
                .track("DiscoverFailed", id.short(), discover.await);
            let last_found = || {
                lock(&self.older)
                    .get(&id)
                    .filter(|last| last.version.id == id)
                    .cloned()
            };
            // If the version cannot tell at all, the current one's word is safer than none.
            let catalog = found.or_else(last_found).unwrap_or_else(|| self.catalog());
            older.insert(id, catalog);
        }
        *lock(&self.older) = older;
    }

    /// Tells the publisher and the health streams, if anything changed.
    pub(super) fn offer(&self) {
        self.offered.send_if_modified(|offered| {
            let catalog = self.catalog();
            let records = self.ledger.all();
            let held = records
                .iter()
                .flat_map(|record| record.bound.claim.devices());
            let missing: BTreeSet<_> = held
                .filter(|id| catalog.device(id).is_err())
                .cloned()
                .collect();
            let inventory = match self.is_retiring() {
                true => Arc::default(),
                false if missing.is_empty() => catalog.inventory.clone(),
                false => Arc::new(Inventory {
                    missing: missing.into_iter().collect(),
                    ..(*catalog.inventory).clone()
                }),
            };
            std::mem::replace(offered, inventory) != *offered
        });
    }

    /// Stores the version before any record can name it.
    pub(super) async fn keep(self: &Arc<Self>, version: Arc<Version>) -> Result<()> {
        self.offload(move |driver, attempt| {
            let _kept = attempt.acquire(&driver.ledger.locks, ["kept".to_owned()].into())?;
            lock(&driver.loaded).insert(version.id.clone(), Arc::downgrade(&version));
            version.keep(&driver.ledger.kept)
        })
        .await
    }

    pub(super) fn drop_unused_versions(&self, attempt: &Attempt) -> Result<()> {
        let _kept = attempt.acquire(&self.ledger.locks, ["kept".to_owned()].into())?;
        // Read before the records: a prepare lets go of its version only after writing its record.
        let mut wanted: HashSet<_> = {
            let mut loaded = lock(&self.loaded);
            loaded.retain(|_, version| version.strong_count() > 0);
            loaded.keys().cloned().collect()
        };
        // Another host's versions are not known here, nor is that of a damaged record.
        if self.ledger.catch_up()? || !self.ledger.damaged().is_empty() {
            return Ok(());
        }
        wanted.extend(
            self.ledger
                .all()
                .iter()
                .map(|record| record.version.clone()),
        );
        self.ledger.kept.retain(wanted)
    }
}
