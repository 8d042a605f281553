//! Publishes the pools that several nodes share. It needs no kubelet, and prepares nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::AgentOptions;
use crate::agent::config::{Config, DriverEntry};
use crate::cluster::{Cluster, PublishGate, Publisher, Scope};
use crate::driver::{Catalog, NodeIdentity, Rescan, Version};
use crate::guest::Sandbox;
use crate::guest::source::Fetcher;
use crate::model::{Api, DriverName, Inventory};
use crate::observe::problems::Problems;
use crate::observe::{DriverGauges, Observed};
use crate::os::sync::lock;

/// The publisher of each configured driver's shared pools.
pub struct SharedPools {
    cluster: Cluster,
    sandbox: Arc<Sandbox>,
    fetcher: Fetcher,
    node: NodeIdentity,
    call_time: Duration,
    problems: Problems,
    drivers: Mutex<BTreeMap<DriverName, Publishing>>,
}

struct Publishing {
    publisher: Publisher,
    offered: watch::Sender<Arc<Inventory>>,
    discovery: Option<AbortOnDropHandle<()>>,
}

impl SharedPools {
    pub fn new(options: &AgentOptions, cluster: Cluster, problems: Problems) -> Result<Self> {
        Ok(Self {
            cluster,
            sandbox: options.sandbox()?,
            fetcher: options.fetcher(),
            node: NodeIdentity::read(options.node_name.clone(), &options.host_root),
            call_time: options.limits.call_time,
            problems,
            drivers: Mutex::default(),
        })
    }

    /// Loads a driver, to learn its name.
    pub async fn load(&self, entry: &DriverEntry) -> Result<Arc<Version>> {
        let module = self
            .fetcher
            .fetch(&entry.module, entry.sha256.as_ref())
            .await?;
        Version::load(&self.sandbox, &self.node, module, entry).await
    }

    /// Publishes for `config` from now on, and gives the first failure. While any driver fails
    /// to load, none is withdrawn: it may be the one that seems to be missing.
    pub async fn apply(&self, config: &Config) -> Result<()> {
        let mut names = Vec::new();
        for entry in config.drivers.iter().filter(|entry| entry.api == Api::Dra) {
            names.push(self.publish(entry).await);
        }
        let names = names.into_iter().collect::<Result<Vec<_>>>()?;
        let removed: Vec<_> = lock(&self.drivers)
            .extract_if(.., |name, _| !names.contains(name))
            .collect();
        for (_, removed) in removed {
            removed.publisher.withdraw().await?;
        }
        Ok(())
    }

    /// Whether no driver has loaded.
    pub fn is_empty(&self) -> bool {
        lock(&self.drivers).is_empty()
    }

    async fn publish(&self, entry: &DriverEntry) -> Result<DriverName> {
        let catalog = Catalog::discover(self.load(entry).await?, None, self.call_time).await?;
        let name = catalog.version.name.clone();
        let problems = self.problems.of(&name);
        let mut drivers = lock(&self.drivers);
        let driver = drivers.entry(name.clone()).or_insert_with(|| {
            let (offered, inventory) = watch::channel(catalog.inventory.clone());
            let publisher = self.cluster.publish(
                name.clone(),
                Scope::Shared,
                inventory,
                Arc::new(Ungated),
                problems.clone(),
            );
            Publishing {
                publisher,
                offered,
                discovery: None,
            }
        });
        let pools = catalog
            .inventory
            .pools
            .iter()
            .filter(|pool| pool.is_shared())
            .count();
        tracing::info!(driver = %name, module = catalog.version.origin, pools, "publishing shared pools");
        let discovery = keep_discovering(catalog, driver.offered.clone(), self.call_time, problems);
        driver.discovery = Some(AbortOnDropHandle::new(tokio::spawn(discovery)));
        Ok(name)
    }
}

async fn keep_discovering(
    mut catalog: Arc<Catalog>,
    offered: watch::Sender<Arc<Inventory>>,
    call_time: Duration,
    problems: Problems,
) {
    let (mut rescan, mut failed) = (Rescan::default(), false);
    loop {
        offered.send_if_modified(|offered| {
            std::mem::replace(offered, catalog.inventory.clone()) != *offered
        });
        rescan.due(&catalog, failed).await;
        let found = problems.track(
            "DiscoverFailed",
            "",
            Catalog::discover(catalog.version.clone(), None, call_time).await,
        );
        failed = found.is_none();
        catalog = found.unwrap_or(catalog);
    }
}

struct Ungated;

impl PublishGate for Ungated {
    fn may_write(&self) -> bool {
        true
    }

    fn before_write(&self, _request: Value) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(std::future::ready(Ok(())))
    }
}

impl Observed for SharedPools {
    fn not_ready(&self) -> Vec<String> {
        let drivers = lock(&self.drivers);
        let waiting = drivers
            .iter()
            .filter(|(_, driver)| !driver.publisher.status().published);
        waiting
            .map(|(name, _)| format!("{name} has not published its slices"))
            .collect()
    }

    fn drivers(&self) -> Vec<DriverGauges> {
        let drivers = lock(&self.drivers);
        drivers
            .iter()
            .map(|(name, driver)| super::gauges(name, &driver.offered.borrow(), 0))
            .collect()
    }
}
