//! One driver, joined to the kubelet and the cluster.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{BoxFuture, OptionFuture, join, ready};
use serde_json::Value;
use tokio::sync::{OnceCell, watch};

use super::config::DriverEntry;
use super::labels::{self, LabelKeeper};
use super::{Agent, Backend};
use crate::adapters::{Endpoint, Registration};
use crate::calls::{Gate, SharedGate};
use crate::claims::{Claims, HeldClaim, SetupAtStart};
use crate::cluster::{PublishGate, PublishStatus, Publisher, Scope};
use crate::devices::{Devices, LoadedGuest};
use crate::guest::{Grants, NoLedger};
use crate::model::{Api, DeviceId, Digest, DriverName, HeldDevices, Inventory};
use crate::os::sync::lock;
use crate::os::tasks::{self, Task};

pub(super) const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(10);

/// A driver that this host runs.
pub struct RunningDriver {
    devices: Arc<Devices>,
    /// Absent under `wasdra publish`.
    claims: Option<Arc<Claims>>,
    serving: OnceCell<Serving>,
    pub(super) is_standing_by: AtomicBool,
    pub(super) source: Mutex<Source>,
}

/// All that runs once the driver serves.
struct Serving {
    kubelet: Option<(Arc<Gate>, Endpoint)>,
    /// The inventory after the `device` faults.
    offered: watch::Receiver<Arc<Inventory>>,
    publisher: Option<Publisher>,
    labels: Option<LabelKeeper>,
    discovery: Task,
}

/// Where the driver's guest came from.
pub(super) struct Source {
    /// The config entry that last loaded well, with its module's digest.
    pub applied: Option<(DriverEntry, Digest)>,
    /// The most that a swap over the admin socket may ask for.
    pub ceiling: Grants,
    /// Whether such a swap may ask for more, and then runs without it.
    pub partial_grants: bool,
    is_swapped: bool,
}

impl Source {
    /// Without an entry, the guest is a kept version.
    pub fn new(entry: Option<&DriverEntry>, guest: &LoadedGuest) -> Self {
        Self {
            applied: entry.map(|entry| (entry.clone(), guest.module.digest.clone())),
            ceiling: entry
                .and_then(|entry| entry.grants.clone())
                .unwrap_or_else(|| guest.grants.clone()),
            partial_grants: entry.map_or(!guest.withheld.is_empty(), |entry| entry.partial_grants),
            is_swapped: false,
        }
    }
}

impl RunningDriver {
    /// Opens the driver's state and discovers its devices. It binds nothing. A publisher has no node
    /// of its own, and so never calls `setup`.
    pub(super) async fn open(
        agent: &Agent,
        guest: Arc<LoadedGuest>,
        source: Source,
        setup: SetupAtStart,
    ) -> Result<Arc<Self>> {
        let problems = agent.problems.of(&guest.name);
        let (devices, claims) = if agent.backend.is_publisher() {
            (
                Devices::open(guest, Arc::new(NoLedger), problems).await?,
                None,
            )
        } else {
            agent
                .options
                .endpoint()
                .check(&guest.name, guest.api)
                .await?;
            // A driver that cannot serve must not change the node first.
            if guest.calls.has_setup() {
                agent.backend.check_serves(guest.api)?;
            }
            let claims = Claims::open(agent.env.clone(), guest, setup, problems).await?;
            (claims.devices().clone(), Some(claims))
        };
        agent.backend.check_serves(devices.api())?;
        Ok(Arc::new(Self {
            devices,
            claims,
            serving: OnceCell::new(),
            is_standing_by: AtomicBool::new(false),
            source: Mutex::new(source),
        }))
    }

    pub fn name(&self) -> &DriverName {
        self.devices.name()
    }

    pub fn devices(&self) -> &Arc<Devices> {
        &self.devices
    }

    pub(super) fn claims(&self) -> Option<&Arc<Claims>> {
        self.claims.as_ref()
    }

    pub async fn held_claims(&self) -> Vec<HeldClaim> {
        OptionFuture::from(self.claims().map(|claims| claims.list()))
            .await
            .unwrap_or_default()
    }

    pub fn used_devices(&self) -> BTreeSet<DeviceId> {
        (self.claims().map(|claims| claims.used_devices())).unwrap_or_default()
    }

    pub fn claim_count(&self) -> usize {
        self.claims().map_or(0, |claims| claims.count())
    }

    /// What the driver offers, after the `device` faults.
    pub fn offered(&self) -> Arc<Inventory> {
        let inventory = (self.serving.get()).map_or_else(
            || self.devices.inventory(),
            |serving| serving.offered.clone(),
        );
        inventory.borrow().clone()
    }

    /// `None` until the sockets are up.
    pub fn registration(&self) -> Option<Registration> {
        Some(self.kubelet()?.1.registration())
    }

    /// Whether this device plugin has loaded, and waits for an older host to stop.
    pub fn is_standing_by(&self) -> bool {
        self.is_standing_by.load(Ordering::SeqCst)
    }

    /// How a simulated kubelet calls the driver, once it serves.
    pub fn direct(&self) -> Option<Arc<crate::adapters::DirectPlugin>> {
        self.kubelet()?.1.direct()
    }

    /// `None` where no slices are published.
    pub fn publish_status(&self) -> Option<PublishStatus> {
        Some(self.serving.get()?.publisher.as_ref()?.status())
    }

    /// Whether the guest came over the admin socket, and so lasts only until a restart.
    pub fn is_swapped(&self) -> bool {
        lock(&self.source).is_swapped
    }

    /// Whether the guest is a stored one that the keys refuse, and that runs only to unprepare.
    pub fn is_refused(&self) -> bool {
        self.devices.guest().module.refusal.is_some()
    }

    pub async fn reregister(&self) -> Result<()> {
        self.kubelet()
            .context("the driver has no sockets yet")?
            .1
            .reregister()
            .await
    }

    /// Whether this entry loaded the driver, and with this module if one is given.
    pub(super) fn comes_from(&self, entry: &DriverEntry, module: Option<&Digest>) -> bool {
        let source = lock(&self.source);
        (source.applied.iter()).any(|(applied, digest)| {
            applied == entry && module.is_none_or(|module| module == digest)
        })
    }

    /// Notes where a swap came from. Without a `source`, it came over the admin socket.
    pub(super) fn set_source(&self, source: Option<Source>) {
        match source {
            Some(source) => *lock(&self.source) = source,
            None => lock(&self.source).is_swapped = true,
        }
    }

    /// Binds the sockets and begins to publish, unless that is done.
    pub(super) async fn serve(&self, agent: &Agent) -> Result<()> {
        self.serving
            .get_or_try_init(|| self.begin(agent))
            .await
            .map(drop)
    }

    /// Finishes the calls in flight and removes the sockets. Slices and labels stay for a successor.
    pub(super) async fn stop(&self) {
        OptionFuture::from(self.kubelet().map(|(_, endpoint)| endpoint.shutdown())).await;
        OptionFuture::from(self.claims().map(|claims| claims.stop())).await;
        self.serving
            .get()
            .inspect(|serving| serving.discovery.abort());
    }

    /// Whether no newer host serves the driver.
    pub(super) async fn leads(&self) -> Result<bool> {
        OptionFuture::from(self.claims().map(|claims| claims.leads()))
            .await
            .unwrap_or(Ok(true))
    }

    /// Takes back the slices and labels of a driver that is going for good.
    pub(super) async fn withdraw(&self) -> Result<()> {
        let (Some(serving), true) = (self.serving.get(), self.leads().await?) else {
            return Ok(());
        };
        let slices = OptionFuture::from(serving.publisher.as_ref().map(Publisher::withdraw));
        let labels = OptionFuture::from(serving.labels.as_ref().map(LabelKeeper::withdraw));
        let withdrawn = tokio::time::timeout(WITHDRAW_TIMEOUT, join(slices, labels)).await;
        let (slices, labels) = withdrawn.context("the API server did not answer")?;
        slices.into_iter().chain(labels).collect()
    }

    pub(super) fn gate(&self) -> Option<Arc<Gate>> {
        Some(self.kubelet()?.0.clone())
    }

    fn kubelet(&self) -> Option<&(Arc<Gate>, Endpoint)> {
        self.serving.get()?.kubelet.as_ref()
    }

    async fn begin(&self, agent: &Agent) -> Result<Serving> {
        let (name, node, catalog) = (
            self.name(),
            &agent.options.node_name,
            self.devices.catalog(),
        );
        let (problems, cluster, module) = (
            agent.problems.of(name),
            agent.backend.cluster(),
            &catalog.guest.origin,
        );
        let (mut kubelet, mut labels) = (None, None);
        let (scope, inventory, gate): (_, _, Arc<dyn PublishGate>) = if let Some(claims) =
            self.claims()
        {
            let gate = Gate::new(claims.clone(), agent.faults.clone()).await;
            // First, since this is what refuses a second host of the driver.
            let endpoint =
                Endpoint::serve(gate.clone(), &agent.options.endpoint(), problems.clone()).await?;
            claims.start().await?;
            kubelet = Some((gate.clone(), endpoint));
            labels = (!matches!(agent.backend, Backend::Claims(_))).then(|| {
                labels::keep(
                    &agent.options.labels,
                    name.clone(),
                    node.clone(),
                    cluster.cloned(),
                    self.devices.inventory(),
                    problems.clone(),
                )
            });
            let devices = catalog.inventory.devices().count();
            tracing::info!(driver = %name, module, api = %catalog.guest.api, devices, "serving");
            (Scope::Node(node.clone()), gate.inventory(), gate)
        } else {
            let pools = catalog
                .inventory
                .pools
                .iter()
                .filter(|pool| pool.is_shared())
                .count();
            tracing::info!(driver = %name, module, pools, "publishing shared pools");
            let gate = SharedGate::new(&self.devices, agent.faults.clone()).await;
            (Scope::Shared, gate.inventory(), gate)
        };
        let cluster = cluster.filter(|_| catalog.guest.api == Api::Dra);
        Ok(Serving {
            kubelet,
            offered: inventory.clone(),
            publisher: cluster
                .map(|cluster| cluster.publish(name.clone(), scope, inventory, gate, problems)),
            labels,
            discovery: tasks::spawn("discovery", self.devices.clone().keep_discovering()),
        })
    }
}

impl PublishGate for Gate {
    fn may_write(&self) -> BoxFuture<'_, Result<bool>> {
        Box::pin(self.claims().leads())
    }

    fn before_write(&self, request: Value) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.before_publish(request))
    }

    fn held_devices(&self) -> Option<HeldDevices> {
        Some(self.claims().held_partitions())
    }
}

impl PublishGate for SharedGate {
    fn may_write(&self) -> BoxFuture<'_, Result<bool>> {
        Box::pin(ready(Ok(true)))
    }

    fn before_write(&self, request: Value) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.before_publish(request))
    }
}
