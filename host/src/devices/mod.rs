//! Finds a driver's devices and keeps them current. `run` and `publish` share this loop.

mod catalog;
mod changes;
mod loaded;
mod node;
mod rescan;
mod version;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::Result;
use tokio::sync::{Mutex, watch};

pub use catalog::{Catalog, UnknownDevice};
pub use changes::{CallChanges, NodeChanges};
pub use loaded::{LoadedGuest, choose_name, describe_driver};
pub use node::NodeIdentity;
pub use version::VersionFile;

use self::rescan::Rescan;
use crate::guest::ClaimStore;
use crate::model::{Api, DriverName, Inventory, Selection};
use crate::observe::problems::Problems;

/// One driver's current guest, with the devices that it finds.
pub struct Devices {
    name: DriverName,
    catalog: watch::Sender<Arc<Catalog>>,
    offered: watch::Sender<Arc<Inventory>>,
    /// The claims that hold devices, which the guest may ask about.
    claims: Arc<dyn ClaimStore>,
    changes: NodeChanges,
    is_retiring: AtomicBool,
    discoveries_begun: AtomicU64,
    /// The number of the last discovery and whether it succeeded. It is locked during a discovery.
    last_discovery: Mutex<(u64, bool)>,
    problems: Problems,
}

impl Devices {
    /// Has the guest discover for the first time.
    pub async fn open(
        guest: Arc<LoadedGuest>,
        claims: Arc<dyn ClaimStore>,
        problems: Problems,
    ) -> Result<Arc<Self>> {
        let catalog = Catalog::discover(guest, claims.clone()).await?;
        let devices = Arc::new(Self {
            name: catalog.guest.name.clone(),
            catalog: watch::Sender::new(catalog),
            offered: watch::Sender::default(),
            claims,
            changes: NodeChanges::default(),
            is_retiring: AtomicBool::new(false),
            discoveries_begun: AtomicU64::new(0),
            last_discovery: Mutex::default(),
            problems,
        });
        devices.offer();
        Ok(devices)
    }

    pub fn name(&self) -> &DriverName {
        &self.name
    }

    pub fn api(&self) -> Api {
        self.guest().api
    }

    /// The guest that prepares new claims.
    pub fn guest(&self) -> Arc<LoadedGuest> {
        self.catalog().guest.clone()
    }

    /// The current guest with what it last found, offered or not.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// Wakes its receiver after each discovery. The catalog is a new one only if something changed.
    pub fn discoveries(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    /// What the driver offers, as it changes.
    pub fn inventory(&self) -> watch::Receiver<Arc<Inventory>> {
        self.offered.subscribe()
    }

    /// Whoever changes the node says so here, and the guest then discovers again.
    pub fn changes(&self) -> &NodeChanges {
        &self.changes
    }

    /// Whether the driver was removed from the config, and stays only to unprepare its claims.
    pub fn is_retiring(&self) -> bool {
        self.is_retiring.load(Ordering::SeqCst)
    }

    pub fn set_retiring(&self, is_retiring: bool) {
        if self.is_retiring.swap(is_retiring, Ordering::SeqCst) != is_retiring {
            self.offer();
        }
    }

    /// Has the guest choose positions in `selection.available`.
    pub async fn select(&self, selection: Selection) -> Result<Vec<u32>> {
        let guest = self.guest();
        Ok(guest
            .calls
            .select(guest.runner.turn().await?, selection)
            .await?)
    }

    /// What another guest would find in the current one's place.
    pub async fn discover_with(&self, guest: Arc<LoadedGuest>) -> Result<Arc<Catalog>> {
        Catalog::discover(guest, self.claims.clone()).await
    }

    /// Makes the catalog's guest the current one, and gives the catalog that it replaces.
    pub fn swap(&self, catalog: Arc<Catalog>) -> Arc<Catalog> {
        let previous = self.catalog.send_replace(catalog);
        self.problems.clear("DiscoverFailed", "");
        self.offer();
        previous
    }

    /// Discovers again. On failure the last good devices stay, and the result is false.
    pub async fn refresh(&self) -> bool {
        let begun_before = self.discoveries_begun.load(Ordering::SeqCst);
        let mut last = self.last_discovery.lock().await;
        // One discovery serves all who were waiting when it began.
        if last.0 <= begun_before {
            let number = self.discoveries_begun.fetch_add(1, Ordering::SeqCst) + 1;
            *last = (number, self.discover_again().await);
        }
        last.1
    }

    /// Discovers again whenever the guest changes the node, its paths change or its interval ends.
    pub async fn keep_discovering(self: Arc<Self>) {
        let (mut rescan, mut failed) = (Rescan::default(), false);
        loop {
            let (mut catalogs, catalog) = (self.discoveries(), self.catalog());
            let swapped = async {
                let is_swapped = |now: &Arc<Catalog>| !Arc::ptr_eq(&now.guest, &catalog.guest);
                catalogs.wait_for(is_swapped).await.ok();
            };
            let refreshed = async {
                rescan.due(&catalog, &self.changes, failed).await;
                self.refresh().await
            };
            failed = tokio::select! {
                succeeded = refreshed => !succeeded,
                () = swapped => false,
            };
        }
    }

    /// Call it when a claim ends, since the claim may have held a device that has vanished.
    pub fn forget_missing(&self) {
        let some_are_missing = !self.offered.borrow().missing.is_empty();
        if some_are_missing {
            self.offer();
        }
    }

    async fn discover_again(&self) -> bool {
        let guest = self.guest();
        let found = self.discover_with(guest.clone()).await;
        if !Arc::ptr_eq(&guest, &self.guest()) {
            // A swap came in between, with a discovery of its own.
            return true;
        }
        let Some(found) = self.problems.track("DiscoverFailed", "", found) else {
            return false;
        };
        let mut changed = false;
        self.catalog.send_modify(|current| {
            changed = Arc::ptr_eq(&guest, &current.guest) && current.inventory != found.inventory;
            if changed {
                *current = found;
            }
        });
        if changed {
            self.offer();
        }
        true
    }

    /// Tells the publisher and the health streams, if anything changed.
    fn offer(&self) {
        self.offered.send_if_modified(|offered| {
            let (catalog, claims) = (self.catalog(), self.claims.other_claims());
            let held = claims.iter().flat_map(|(bound, _)| bound.claim.devices());
            let missing: BTreeSet<_> = held
                .filter(|id| catalog.device(id).is_err())
                .cloned()
                .collect();
            let inventory = match self.is_retiring() || catalog.guest.module.refusal.is_some() {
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
}
