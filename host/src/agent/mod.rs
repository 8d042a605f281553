//! Runs the configured drivers, and replaces them.

mod apply;
mod backend;
pub mod config;
pub mod labels;
mod options;
mod overlap;
mod retire;
mod served;
mod shared_pools;
pub mod topology;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::future::join_all;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use backend::Backend;
pub use options::AgentOptions;
pub use served::Served;
pub use shared_pools::SharedPools;

use self::apply::Wanted;
use crate::adapters::PodResources;
use crate::agent::config::{Config, DriverEntry};
use crate::calls::Faults;
use crate::driver::{Environment, NodeIdentity, Version};
use crate::guest::Sandbox;
use crate::guest::source::{Fetcher, Module, ModuleRef};
use crate::model::document::Document;
use crate::model::text::quoted;
use crate::model::{DriverName, Health, Inventory};
use crate::observe::problems::Problems;
use crate::observe::{DriverGauges, Observed, metrics};
use crate::os::sync::lock;

/// How often what failed to load is tried again.
const UPKEEP: Duration = Duration::from_secs(30);
const UPKEEP_WHILE_RETIRING: Duration = Duration::from_secs(1);

/// A running host.
pub struct Agent {
    options: AgentOptions,
    env: Arc<Environment>,
    backend: Backend,
    faults: Arc<Faults>,
    problems: Problems,
    fetcher: Fetcher,
    pod_resources: PodResources,
    served: Mutex<BTreeMap<DriverName, Arc<Served>>>,
    wanted: tokio::sync::Mutex<Wanted>,
    /// The config's drivers that run in no version. A rollout must not count such a host as ready.
    unserved: Mutex<Vec<String>>,
    reloaded: Notify,
    stop: CancellationToken,
}

impl Agent {
    /// [`Self::open`], then [`Self::serve`].
    pub async fn start(
        options: AgentOptions,
        backend: Backend,
        config: Config,
    ) -> Result<Arc<Self>> {
        let agent = Self::open(options, backend, config, Problems::default()).await?;
        agent.serve().await?;
        Ok(agent)
    }

    /// Loads everything and binds nothing, so that bad input ends the host before a socket appears.
    pub async fn open(
        options: AgentOptions,
        backend: Backend,
        config: Config,
        problems: Problems,
    ) -> Result<Arc<Self>> {
        let mut node = NodeIdentity::read(options.node_name.clone(), &options.host_root);
        node.boot_id = options.boot_id.clone().unwrap_or(node.boot_id);
        let pod_resources = PodResources::new(&options.kubelet_dir);
        let env = Environment {
            sandbox: options.sandbox()?,
            node,
            claims: backend.claims(),
            pods: Arc::new(pod_resources.clone()),
            kubelet_dir: options.kubelet_dir.clone(),
            cdi_dir: options.cdi_dir.clone(),
            call_time: options.limits.call_time,
            release_after: options.release_after,
        };
        let agent = Arc::new(Self {
            env: Arc::new(env),
            backend,
            faults: Faults::new(options.allow_faults, problems.clone()),
            problems,
            fetcher: options.fetcher(),
            pod_resources,
            options,
            served: Mutex::default(),
            wanted: tokio::sync::Mutex::default(),
            unserved: Mutex::default(),
            reloaded: Notify::new(),
            stop: CancellationToken::new(),
        });

        let mut wanted = agent.wanted.lock().await;
        wanted.config = config;
        agent.apply(&mut wanted).await;
        // Only a config file can be mended while the host runs, and only if something runs.
        let can_wait = agent.options.instance.is_some() && !agent.drivers().is_empty();
        if let Some(fatal) = wanted
            .failures
            .iter()
            .position(|f| !can_wait || f.error.is::<overlap::Overlap>())
        {
            return Err(wanted.failures.swap_remove(fatal).error);
        }
        drop(wanted);
        Ok(agent)
    }

    /// Binds each driver's sockets and begins to publish.
    pub async fn serve(self: &Arc<Self>) -> Result<()> {
        let mut wanted = self.wanted.lock().await;
        wanted.is_serving = true;
        let mut first_error = None;
        for served in self.drivers() {
            match served.serve(self).await {
                Ok(()) => self.remember(&served).await,
                Err(error) => {
                    lock(&self.served).remove(served.driver().name());
                    first_error.get_or_insert(error);
                }
            }
        }
        match first_error {
            Some(error) if self.drivers().is_empty() => return Err(error),
            Some(_) => self.apply(&mut wanted).await,
            None => self.report_failures(&wanted),
        }
        tokio::spawn(
            self.stop
                .clone()
                .run_until_cancelled_owned(self.clone().keep_up()),
        );
        Ok(())
    }

    /// Runs `config` from now on. What fails to load is reported, and what ran before stays.
    pub async fn reload(&self, config: Config) {
        let mut wanted = self.wanted.lock().await;
        wanted.config = config;
        self.apply(&mut wanted).await;
        tracing::info!(failures = wanted.failures.len(), "config reloaded");
        self.reloaded.notify_one();
    }

    /// Finishes the calls in flight, and removes the sockets.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.faults.release_all();
        let drivers = self.drivers();
        join_all(drivers.iter().map(|served| served.stop())).await;
        lock(&self.served).clear();
    }

    /// Replaces a driver's module until a restart, or until its config entry changes.
    pub async fn swap(
        &self,
        name: Option<&DriverName>,
        module: Module,
        settings: Option<Document>,
    ) -> Result<Arc<Version>> {
        let _alone = self.wanted.lock().await;
        let served = self.driver(name)?;
        let current = served.driver().version();
        let entry = DriverEntry {
            name: Some(current.name.clone()),
            api: current.api,
            settings: settings.unwrap_or_else(|| current.settings.clone()),
            grants: Some(lock(&served.source).ceiling.clone()),
            ..DriverEntry::new(ModuleRef::Stdin)
        };
        drop(current);
        let version = Version::load(self.sandbox(), &self.env.node, module, &entry).await;
        let version =
            version.inspect_err(|_| metrics::swap(served.driver().name().as_str(), false))?;
        self.swap_version(&served, version.clone()).await?;
        lock(&served.source).is_swapped = true;
        Ok(version)
    }

    /// Releases the claim with that UID, `namespace/name` or name. Gives a line for each release.
    pub async fn release(
        &self,
        claim: &str,
        driver: Option<&DriverName>,
        force: bool,
    ) -> Result<Vec<String>> {
        let drivers = if driver.is_some() {
            vec![self.driver(driver)?]
        } else {
            self.drivers()
        };
        let mut found = Vec::new();
        for driver in drivers.iter().map(|served| served.driver()) {
            driver.catch_up().await?;
            let held = driver.claims().into_iter().filter(|held| {
                [
                    held.claim.uid.as_str(),
                    &held.claim.to_string(),
                    &held.claim.name,
                ]
                .contains(&claim)
                    && !claim.is_empty()
            });
            found.extend(held.map(|held| (driver, held)));
        }
        let Some((_, first)) = found.first() else {
            bail!(
                "no claim {} is held on this node; `wasdra status` lists those that are",
                quoted(claim)
            );
        };
        let uids: Vec<_> = found
            .iter()
            .map(|(_, held)| held.claim.uid.as_str())
            .collect();
        ensure!(
            uids.iter().all(|uid| *uid == first.claim.uid.as_str()),
            "several claims are named {}; give one's UID: {}",
            quoted(claim),
            uids.join(", ")
        );
        let mut lines = Vec::new();
        for (driver, held) in &found {
            driver.release(held, force).await?;
            lines.push(format!("{} from {}", held.claim, driver.name()));
        }
        Ok(lines)
    }

    /// The drivers, by name.
    pub fn drivers(&self) -> Vec<Arc<Served>> {
        lock(&self.served).values().cloned().collect()
    }

    /// The driver of that name, or with `None` the only one.
    pub fn driver(&self, name: Option<&DriverName>) -> Result<Arc<Served>> {
        let served = lock(&self.served);
        let names = || {
            served
                .keys()
                .map(DriverName::as_str)
                .collect::<Vec<_>>()
                .join(", ")
        };
        match (name, served.values().next()) {
            (_, None) => bail!("this host runs no driver"),
            (None, Some(only)) if served.len() == 1 => Ok(only.clone()),
            (None, _) => bail!(
                "this host runs several drivers; choose one with --driver: {}",
                names()
            ),
            (Some(name), _) => served
                .get(name)
                .cloned()
                .ok_or_else(|| anyhow!("this host runs no driver {name}, only {}", names())),
        }
    }

    pub fn options(&self) -> &AgentOptions {
        &self.options
    }

    pub fn faults(&self) -> &Arc<Faults> {
        &self.faults
    }

    pub fn problems(&self) -> &Problems {
        &self.problems
    }

    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.env.sandbox
    }

    pub fn fetcher(&self) -> &Fetcher {
        &self.fetcher
    }

    pub fn pod_resources(&self) -> &PodResources {
        &self.pod_resources
    }

    async fn keep_up(self: Arc<Self>) {
        let mut retry_at = tokio::time::Instant::now() + UPKEEP;
        loop {
            let mut wanted = self.wanted.lock().await;
            if !wanted.failures.is_empty() && retry_at.elapsed() > Duration::ZERO {
                self.apply(&mut wanted).await;
                retry_at = tokio::time::Instant::now() + UPKEEP / 2;
            }
            if let Some(names) = &wanted.names {
                self.adopt_removed(names).await;
            }
            let pause = if self.finish_retiring().await {
                UPKEEP_WHILE_RETIRING
            } else {
                UPKEEP
            };
            // A device plugged in later may be matched by two drivers.
            let overlap = self
                .drivers()
                .iter()
                .try_for_each(|served| self.check_overlap(&served.driver().catalog()));
            self.problems.track("OfferedThroughBothApis", "", overlap);
            drop(wanted);
            tokio::time::timeout(pause, self.reloaded.notified())
                .await
                .ok();
        }
    }
}

impl Observed for Agent {
    fn not_ready(&self) -> Vec<String> {
        let mut reasons = lock(&self.unserved).clone();
        for served in Agent::drivers(self)
            .iter()
            .filter(|served| !served.driver().is_retiring())
        {
            let name = served.driver().name();
            if !served
                .registration()
                .is_some_and(|registration| registration.registered)
            {
                reasons.push(format!("{name} is not registered with the kubelet"));
            }
            if served.driver().leads()
                && served
                    .publish_status()
                    .is_some_and(|status| !status.published)
            {
                reasons.push(format!("{name} has not published its slices"));
            }
        }
        reasons
    }

    fn drivers(&self) -> Vec<DriverGauges> {
        let of = |served: &Arc<Served>| {
            gauges(
                served.driver().name(),
                &served.gate().inventory().borrow(),
                served.driver().claims().len(),
            )
        };
        Agent::drivers(self).iter().map(of).collect()
    }
}

fn gauges(driver: &DriverName, inventory: &Inventory, prepared_claims: usize) -> DriverGauges {
    let unhealthy = inventory
        .devices()
        .filter(|(_, device)| device.health == Health::Unhealthy)
        .count();
    DriverGauges {
        driver: driver.to_string(),
        devices: inventory.devices().count(),
        unhealthy: unhealthy + inventory.missing.len(),
        prepared_claims,
    }
}
