//! Drivers that the config no longer loads: their last good versions, and their end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::Agent;

use super::running::{RunningDriver, Source};
use crate::claims::ledger::{LastGood, Ledger, ModuleStore, Presence};
use crate::claims::state_dir;

use crate::devices::LoadedGuest;
use crate::guest::source::ModuleRef;
use crate::model::{Api, DriverName};

use crate::os::folder::Folder;
use crate::os::sync::{blocking, lock};

/// How often a removed driver is asked whether its last claim is gone.
const IDLE_CHECK: Duration = Duration::from_secs(1);

impl Agent {
    /// Records the driver's version as its last good one, if the config named that version.
    pub(super) async fn remember(&self, driver: &RunningDriver) {
        let is_configured = lock(&driver.source).applied.is_some();
        if let Some(claims) = driver.claims().filter(|_| is_configured) {
            let stored = claims.set_last_good(self.options.instance.clone()).await;
            self.problems
                .of(driver.name())
                .track("StateNotWritten", "", stored);
        }
    }

    /// Runs the driver's last good version, if it has one and is not running.
    pub(super) async fn revive(
        self: &Arc<Self>,
        name: &DriverName,
        is_retiring: bool,
    ) -> Result<()> {
        let locked = self.lock_driver(name).await;
        if self.find(name).is_some() {
            return Ok(());
        }
        let (agent, own) = (self.clone(), name.clone());
        let read = move || {
            let Some(last) = agent.last_good(&own)? else {
                return Ok(None);
            };
            let (file, module) = agent.store(&own).load(&last.version)?;
            let module = agent.fetcher.keys.judge_stored(module);
            if let Some(refusal) = &module.refusal
                && !Ledger::has_claims(&state_dir(&agent.options.kubelet_dir, &own))?
            {
                ensure!(is_retiring, "{refusal}");
                return Ok(None);
            }
            Ok(Some((last.limits, (file, module))))
        };
        let Some((limits, stored)) = blocking(read).await? else {
            return Ok(());
        };
        let guest =
            LoadedGuest::restore(self.sandbox(), &self.env.node, name, limits, stored).await?;
        let source = Source::new(None, &guest);
        self.add(locked, guest, source, is_retiring).await
    }

    /// Whether the driver has a last good version other than `guest`, and that can be read.
    pub(super) async fn can_fall_back_from(self: &Arc<Self>, guest: &LoadedGuest) -> bool {
        let (agent, name) = (self.clone(), guest.name.clone());
        let last_good = blocking(move || agent.last_good(&name)).await;
        last_good.is_ok_and(|last| last.is_some_and(|last| last.version != *guest.id()))
    }

    /// The names that a bundled guest gave itself before, for when it now fails before giving one.
    pub(super) async fn earlier_names_of(self: &Arc<Self>, module: &ModuleRef) -> Vec<DriverName> {
        let origin = module.to_string();
        if self.backend.is_publisher() {
            // A publisher stores nothing, and so knows only the drivers that run.
            let running = self
                .drivers()
                .into_iter()
                .filter(|driver| driver.devices().guest().origin == origin);
            return running.map(|driver| driver.name().clone()).collect();
        }
        let is_it = move |agent: &Self, name: &DriverName, last: LastGood| {
            let is_same = agent.store(name).version(&last.version)?.decode()?.origin == origin;
            Ok(is_same.then(|| name.clone()))
        };
        self.remembered("names", is_it).await
    }

    /// The drivers that have left the config, and may still hold claims. Each comes with whether a
    /// host serves it now: this one, or another such as the old pod of a surge.
    pub(super) async fn removed_drivers(
        self: &Arc<Self>,
        configured: BTreeSet<DriverName>,
    ) -> Vec<(DriverName, bool)> {
        self.remembered("removed", move |agent, name, _| {
            if configured.contains(name) {
                return Ok(None);
            }
            let is_served = Presence::is_served(&state_dir(&agent.options.kubelet_dir, name))?;
            Ok(Some((name.clone(), is_served)))
        })
        .await
    }

    /// Whether a device plugin has loaded while a driver with claims has not. Until that one has
    /// discovered, nobody can tell whether the device plugin offers the devices that its claims hold.
    pub(super) async fn may_offer_held_devices(self: &Arc<Self>) -> bool {
        let loading: Vec<_> = self
            .progress()
            .into_iter()
            .filter(|entry| entry.is_loading && !entry.is_policy)
            .map(|entry| entry.name)
            .collect();
        let is_awaited = move |agent: &Self, name: &DriverName, _| {
            let is_loading = loading
                .iter()
                .any(|entry| entry.as_ref().is_none_or(|entry| entry == name));
            let is_awaited = is_loading
                && agent.find(name).is_none()
                && Ledger::has_claims(&state_dir(&agent.options.kubelet_dir, name))?;
            Ok(is_awaited.then_some(()))
        };
        self.drivers()
            .iter()
            .any(|driver| driver.devices().api() == Api::DevicePlugin)
            && !self.remembered("claims", is_awaited).await.is_empty()
    }

    /// Serves unprepare for a driver that left the config, and ends it once its ledger is empty.
    pub(super) async fn retire(self: Arc<Self>, name: DriverName) {
        let problems = self.problems.of(&name);
        let revived = self
            .revive(&name, true)
            .await
            .context("cannot serve the removed driver's claims");
        problems.track("LoadFailed", "removed", revived);
        loop {
            let locked = self.lock_driver(&name).await;
            let Some(driver) = self
                .find(&name)
                .filter(|driver| driver.devices().is_retiring())
            else {
                return;
            };
            let is_idle = match driver.claims() {
                Some(claims) => {
                    problems.track("LedgerUnreadable", "", claims.is_idle().await) == Some(true)
                }
                None => true,
            };
            // The removal fails only if the host is stopping, and the next host then carries it out.
            if is_idle && self.remove(locked.clone(), driver).await.is_ok() {
                return;
            }
            drop(locked);
            sleep(IDLE_CHECK).await;
        }
    }

    /// What `pick` makes of the drivers that this config once ran. A folder that cannot be read is
    /// reported under `purpose`, and hides no other.
    async fn remembered<T: Send + 'static>(
        self: &Arc<Self>,
        purpose: &str,
        pick: impl Fn(&Self, &DriverName, LastGood) -> Result<Option<T>> + Send + 'static,
    ) -> Vec<T> {
        if self.options.instance.is_none() {
            return Vec::new();
        }
        let agent = self.clone();
        let search = move || {
            let (mut found, mut unreadable) = (Vec::new(), Ok(()));
            let folders = Folder::private(agent.options.kubelet_dir.join("plugins")).names()?;
            for name in folders
                .iter()
                .filter_map(|name| name.parse::<DriverName>().ok())
            {
                match agent
                    .last_good(&name)
                    .and_then(|last| last.map_or(Ok(None), |last| pick(&agent, &name, last)))
                {
                    Ok(picked) => found.extend(picked),
                    Err(error) => unreadable = unreadable.and(Err(error)),
                }
            }
            Ok((found, unreadable))
        };
        let (found, unreadable) = blocking(search)
            .await
            .unwrap_or_else(|error| (Vec::new(), Err(error)));
        self.problems.track("StateUnreadable", purpose, unreadable);
        found
    }

    /// The version that this config last ran well. It blocks.
    fn last_good(&self, name: &DriverName) -> Result<Option<LastGood>> {
        let Some(instance) = &self.options.instance else {
            return Ok(None);
        };
        Ok(self
            .store(name)
            .last_good()?
            .filter(|last| last.instance == *instance))
    }

    fn store(&self, name: &DriverName) -> ModuleStore {
        ModuleStore::new(&state_dir(&self.options.kubelet_dir, name))
    }
}
