//! Puts one entry of the config in force.
//!
//! Pulling, compiling and discovering may be cut short at any point. The last step, which changes
//! what runs, may not.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};

use super::config::{DriverEntry, PolicyEntry};
use super::reconcile::Progress;
use super::running::{RunningDriver, Source};
use super::{Agent, overlap};
use crate::calls::LoadedPolicy;
use crate::claims::ledger::Ledger;
use crate::claims::{SetupAtStart, state_dir};
use crate::devices::{Catalog, LoadedGuest};
use crate::guest::NoLedger;
use crate::guest::source::{Module, ModuleRef};
use crate::model::{Api, Digest, DriverName};
use crate::observe::metrics;
use crate::os::named_locks::NamedGuard;
use crate::os::sync::{blocking, lock};

/// The right to add, swap or remove one driver.
#[derive(Clone)]
pub(super) struct LockedDriver {
    _guard: Arc<NamedGuard>,
}

impl Agent {
    /// Loads an entry without running it.
    pub async fn load(&self, entry: &DriverEntry) -> Result<Arc<LoadedGuest>> {
        let module = self.fetch(&entry.module, entry.sha256.as_ref()).await?;
        LoadedGuest::load(self.sandbox(), &self.env.node, module, entry).await
    }

    pub(super) async fn lock_driver(&self, name: &DriverName) -> LockedDriver {
        LockedDriver {
            _guard: Arc::new(self.changing.lock(name.as_str()).await),
        }
    }

    pub(super) async fn apply_policy(self: &Arc<Self>, entry: Option<&PolicyEntry>) -> Result<()> {
        let mut applied = self.applied_policy.clone().lock_owned().await;
        let loaded = match (
            entry,
            applied
                .as_ref()
                .filter(|(applied, _)| Some(applied) == entry),
        ) {
            (None, _) if applied.is_none() => return Ok(()),
            (None, _) => None,
            (Some(entry), Some(_)) if !is_file(&entry.module) => return Ok(()),
            (Some(entry), same) => {
                let load = |module: Module| async move {
                    if same.is_some_and(|(_, digest)| *digest == module.digest) {
                        return Ok(None);
                    }
                    let policy =
                        LoadedPolicy::load(self.sandbox(), &module, &entry.settings).await?;
                    Ok(Some((policy, (entry.clone(), module.digest))))
                };
                match self
                    .with_module(&entry.module, entry.sha256.as_ref(), load)
                    .await?
                {
                    None => return Ok(()),
                    loaded => loaded,
                }
            }
        };
        let (faults, (policy, source)) = (self.faults.clone(), loaded.unzip());
        self.uninterrupted(async move {
            faults
                .set_configured_policy(policy)
                .await
                .map(|()| *applied = source)
        })
        .await
    }

    /// On failure, what ran before stays, or else the driver's last good version runs.
    pub(super) async fn apply_driver(
        self: &Arc<Self>,
        entry: &DriverEntry,
        progress: &Arc<Mutex<Progress>>,
    ) -> Result<()> {
        match self.try_apply_driver(entry, progress).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.fall_back(entry, progress, error).await),
        }
    }

    /// Keeps the entry's driver running if it can, and adds to `error` whether it does.
    pub(super) async fn fall_back(
        self: &Arc<Self>,
        entry: &DriverEntry,
        progress: &Arc<Mutex<Progress>>,
        error: anyhow::Error,
    ) -> anyhow::Error {
        if lock(progress).name.is_none() {
            for name in self.earlier_names_of(&entry.module).await {
                if self.take_name(entry, progress, &name).is_ok() {
                    break;
                }
            }
        }
        let Some(name) = lock(progress).name.clone() else {
            return error;
        };
        if let Err(also) = self.revive(&name, false).await {
            tracing::warn!(driver = %name, "cannot run the last good version: {also:#}");
        }
        match self.find(&name) {
            Some(driver) if driver.is_refused() => error.context(format!(
                "{name} only unprepares its claims, since the keys refuse its last good version too"
            )),
            Some(_) => error.context(format!("{name} keeps its last good version")),
            None => error,
        }
    }

    async fn try_apply_driver(
        self: &Arc<Self>,
        entry: &DriverEntry,
        progress: &Arc<Mutex<Progress>>,
    ) -> Result<()> {
        // An entry that did not change is left alone, and with it any swap over the admin socket.
        if !is_file(&entry.module) && self.runs_already(entry, None, progress).await? {
            return Ok(());
        }
        let load = |module: Module| async move {
            match self
                .runs_already(entry, Some(&module.digest), progress)
                .await?
            {
                true => Ok(None),
                false => LoadedGuest::load(self.sandbox(), &self.env.node, module, entry)
                    .await
                    .map(Some),
            }
        };
        let Some(guest) = self
            .with_module(&entry.module, entry.sha256.as_ref(), load)
            .await?
        else {
            return Ok(());
        };
        let (name, source) = (guest.name.clone(), Source::new(Some(entry), &guest));
        self.take_name(entry, progress, &name)?;
        let locked = self.lock_driver(&name).await;
        let folder = state_dir(&self.options.kubelet_dir, &name);
        ensure!(
            guest.api == Api::Dra || !blocking(move || Ledger::has_claims(&folder)).await?,
            "{name} still holds DRA claims; keep it on the dra API, or remove it, until their pods are gone"
        );
        match self.find(&name) {
            Some(driver) if driver.devices().api() == guest.api => {
                self.swap_guest(locked, driver, guest, Some(source)).await
            }
            Some(on_other_api) => {
                // Should the new one fail even after these checks, the last good one is revived.
                self.backend.check_serves(guest.api)?;
                self.options.endpoint().check(&name, guest.api).await?;
                self.check_overlap(&*Catalog::discover(guest.clone(), Arc::new(NoLedger)).await?)?;
                self.remove(locked.clone(), on_other_api).await?;
                self.add(locked, guest, source, false).await
            }
            None => self.add(locked, guest, source, false).await,
        }
    }

    async fn runs_already(
        &self,
        entry: &DriverEntry,
        module: Option<&Digest>,
        progress: &Arc<Mutex<Progress>>,
    ) -> Result<bool> {
        let find = || {
            self.drivers()
                .into_iter()
                .find(|driver| driver.comes_from(entry, module))
        };
        let Some(name) = find().map(|driver| driver.name().clone()) else {
            return Ok(false);
        };
        self.take_name(entry, progress, &name)?;
        // A change that an earlier config began may still be under way.
        let _locked = self.lock_driver(&name).await;
        Ok(find().is_some())
    }

    /// Runs `load` on the module. It starts over if a save of the config comes with a new module file.
    async fn with_module<T, F: Future<Output = Result<T>>>(
        &self,
        reference: &ModuleRef,
        pin: Option<&Digest>,
        load: impl Fn(Module) -> F,
    ) -> Result<T> {
        let mut saved = self.saved.subscribe();
        let mut module = self.fetch(reference, pin).await?;
        loop {
            let digest = module.digest.clone();
            let replaced = async {
                loop {
                    saved.changed().await?;
                    let now = self.fetch(reference, pin).await?;
                    if now.digest != digest {
                        return anyhow::Ok(now);
                    }
                }
            };
            module = tokio::select! {
                loaded = load(module) => return loaded,
                now = replaced, if is_file(reference) => now?,
            };
        }
    }

    /// Without a `source`, the guest came over the admin socket.
    pub(super) async fn swap_guest(
        self: &Arc<Self>,
        locked: LockedDriver,
        driver: Arc<RunningDriver>,
        guest: Arc<LoadedGuest>,
        source: Option<Source>,
    ) -> Result<()> {
        let (agent, name, origin) = (self.clone(), guest.name.clone(), guest.origin.clone());
        let swap = async {
            let set_up = match driver.claims() {
                Some(claims) => claims.set_up_for(&guest).await?,
                None => None,
            };
            let catalog = driver.devices().discover_with(guest).await?;
            self.uninterrupted(async move {
                let (_locked, is_configured) = (locked, source.is_some());
                let swap_unless_overlapping = || {
                    // Under one lock, since another entry may be about to offer the same device.
                    let running = lock(&agent.running);
                    overlap::check_all(&catalog, running.values())?;
                    Ok(driver.devices().swap(catalog.clone()))
                };
                match driver.claims() {
                    Some(claims) => {
                        claims
                            .swap(catalog.guest.clone(), swap_unless_overlapping)
                            .await?
                    }
                    None => drop(swap_unless_overlapping()?),
                }
                driver.set_source(source);
                drop(set_up);
                agent.update_nri();
                if is_configured && agent.is_serving.load(Ordering::SeqCst) {
                    agent.remember(&driver).await;
                }
                Ok(())
            })
            .await
        };
        let swapped = swap.await;
        metrics::swap(name.as_str(), swapped.is_ok());
        swapped.inspect(|()| tracing::info!(driver = %name, module = origin, "swapped"))
    }

    pub(super) async fn add(
        self: &Arc<Self>,
        locked: LockedDriver,
        guest: Arc<LoadedGuest>,
        source: Source,
        is_retiring: bool,
    ) -> Result<()> {
        let setup = if is_retiring || !guest.calls.has_setup() {
            SetupAtStart::Skipped
        } else if self.can_fall_back_from(&guest).await {
            SetupAtStart::Required
        } else {
            SetupAtStart::RequiredUnlessHolding
        };
        let driver = RunningDriver::open(self, guest, source, setup).await?;
        driver.devices().set_retiring(is_retiring);
        let agent = self.clone();
        self.uninterrupted(async move {
            let _locked = locked;
            {
                let mut running = lock(&agent.running);
                if !is_retiring {
                    overlap::check_all(&driver.devices().catalog(), running.values())?;
                }
                running.insert(driver.name().clone(), driver.clone());
            }
            // The config may have dropped the driver meanwhile.
            agent.note_progress();
            match agent.is_serving.load(Ordering::SeqCst) {
                true => agent.begin_serving(&driver).await,
                false => Ok(()),
            }
        })
        .await
    }

    pub(super) fn check_overlap(&self, catalog: &Catalog) -> Result<()> {
        Ok(overlap::check_all(catalog, &self.drivers())?)
    }
}

/// Only a file can come to hold another module while its entry stays the same.
fn is_file(module: &ModuleRef) -> bool {
    matches!(module, ModuleRef::Path(_))
}
