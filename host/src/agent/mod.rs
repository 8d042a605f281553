//! Runs the configured drivers, and replaces them. `run` and `publish` differ only in their backend.

mod apply;
mod backend;
mod commands;
pub mod config;
mod first_load;
mod gauges;
pub mod labels;
mod options;
mod overlap;
mod placing;
mod probes;
mod publishable;
mod reconcile;
mod retire;
mod running;
mod simulated;
mod standby;
pub mod topology;
mod withdraw;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use futures::future::join_all;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use backend::Backend;
pub use options::AgentOptions;
pub use running::RunningDriver;
pub use simulated::{SharedModules, Simulated};

use self::config::{Config, PolicyEntry};
use self::reconcile::Wanted;
use crate::adapters::PodResources;
use crate::adapters::nri::NriPlugin;
use crate::calls::Faults;
use crate::claims::{Environment, NodeLedgers};
use crate::devices::NodeIdentity;
use crate::guest::Sandbox;
use crate::guest::source::Fetcher;
use crate::model::{Api, Digest, DriverName, NodeLabels};
use crate::observe::problems::Problems;
use crate::os::named_locks::NamedLocks;
use crate::os::sync::{blocking, lock};
use crate::os::tasks;

/// A running host.
pub struct Agent {
    options: AgentOptions,
    env: Arc<Environment>,
    backend: Backend,
    faults: Arc<Faults>,
    problems: Problems,
    fetcher: Fetcher,
    pod_resources: PodResources,
    nri: Option<Arc<NriPlugin>>,
    running: Mutex<BTreeMap<DriverName, Arc<RunningDriver>>>,
    wanted: Mutex<Wanted>,
    /// Holding a driver's name here is the right to add, swap or remove that driver.
    changing: NamedLocks,
    /// The config's policy that last loaded well, with its module's digest.
    applied_policy: Arc<tokio::sync::Mutex<Option<(PolicyEntry, Digest)>>>,
    /// Tells the entries' tasks that the config was saved, and so perhaps a module's file too.
    saved: watch::Sender<()>,
    /// Tells the reconcile loop that the config or the progress of an entry has changed.
    progressed: watch::Sender<()>,
    /// The changes to running drivers that are under way, which a newer config must not cut short.
    changes: TaskTracker,
    is_serving: AtomicBool,
    stop: CancellationToken,
}

impl Agent {
    /// A host with no drivers. Call [`Self::set_config`], [`Self::loaded`] and [`Self::serve`] next.
    pub async fn new(
        options: AgentOptions,
        backend: Backend,
        problems: Problems,
    ) -> Result<Arc<Self>> {
        let (own, is_publisher) = (options.clone(), backend.is_publisher());
        let facts = backend.facts(&options.node_name);
        let (fetcher, sandbox, boot_id) = blocking(move || {
            let fetcher = own.fetcher()?;
            let sandbox = own.sandbox(facts)?;
            let boot_id = own
                .boot_id
                .map_or_else(|| NodeIdentity::read_boot_id(&own.host_root), Ok);
            // A publisher prepares nothing, and may run on a system that has no boot ID.
            Ok((
                fetcher,
                sandbox,
                if is_publisher {
                    boot_id.unwrap_or_default()
                } else {
                    boot_id?
                },
            ))
        })
        .await?;
        let simulated = options.simulated.as_ref();
        let pod_resources = match simulated {
            Some(simulated) => simulated.pods.clone(),
            None => PodResources::new(&options.kubelet_dir),
        };
        let ledgers = Arc::<NodeLedgers>::default();
        let nri = (options.nri_socket.clone().zip(sandbox.link_mover())).map(|(socket, mover)| {
            let (ledgers, kubelet) = (ledgers.clone(), pod_resources.clone());
            NriPlugin::new(
                socket,
                ledgers,
                sandbox.clone(),
                mover,
                kubelet,
                problems.clone(),
            )
        });
        let env = Environment {
            ledgers,
            runtime: nri.clone().map(|nri| nri as _),
            sandbox,
            keys: fetcher.keys.clone(),
            node: NodeIdentity {
                node_name: options.node_name.clone(),
                boot_id,
            },
            claims: backend.claims(),
            pods: Arc::new(pod_resources.clone()),
            kubelet_dir: options.kubelet_dir.clone(),
            cdi_dir: options.cdi_dir.clone(),
            release_after: options.release_after,
            fleet_store: simulated.map(|simulated| simulated.store.clone()),
        };
        let faults = Faults::new(options.allow_faults, problems.clone());
        if let Some(simulated) = simulated {
            faults.crash_by_cancelling(simulated.crashed.clone());
        }
        Ok(Arc::new(Self {
            env: Arc::new(env),
            backend,
            faults,
            problems,
            fetcher,
            pod_resources,
            nri,
            options,
            running: Mutex::default(),
            wanted: Mutex::default(),
            changing: NamedLocks::default(),
            applied_policy: Arc::default(),
            saved: watch::Sender::new(()),
            progressed: watch::Sender::new(()),
            changes: TaskTracker::new(),
            is_serving: AtomicBool::new(false),
            stop: CancellationToken::new(),
        }))
    }

    /// A host that serves `config`.
    pub async fn start(
        options: AgentOptions,
        backend: Backend,
        config: Config,
    ) -> Result<Arc<Self>> {
        let agent = Self::new(options, backend, Problems::default()).await?;
        agent.set_config(config);
        let started = async {
            agent.loaded().await?;
            agent.serve().await
        }
        .await;
        if started.is_err() {
            agent.shutdown().await;
        }
        started.map(|()| agent)
    }

    /// Binds the sockets of the drivers that have loaded, and begins to publish. Others follow as they load.
    pub async fn serve(self: &Arc<Self>) -> Result<()> {
        if !self.backend.is_publisher() && self.options.simulated.is_none() {
            self.watch_mounts().await?;
        }
        self.is_serving.store(true, Ordering::SeqCst);
        let served = join_all(
            self.drivers()
                .iter()
                .map(|driver| self.begin_serving(driver)),
        )
        .await;
        match served.into_iter().find_map(Result::err) {
            Some(error) if self.drivers().is_empty() => return Err(error),
            // The entries of the drivers that failed are applied again, which reports why.
            Some(_) => self.saved.send_replace(()),
            None => {}
        }
        self.spawn("reconcile", self.clone().keep_reconciling());
        Ok(())
    }

    /// Whether this is `wasdra publish`, which has no node and no kubelet.
    pub fn is_publisher(&self) -> bool {
        self.backend.is_publisher()
    }

    /// Finishes the calls in flight, and removes the sockets.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.faults.release_all();
        *lock(&self.wanted) = Wanted::default();
        self.changes.close();
        self.changes.wait().await;
        // A successor takes over the device plugins only when this host is gone, so they stop last.
        let (dra, plugins): (Vec<_>, Vec<_>) =
            (self.drivers().into_iter()).partition(|driver| driver.devices().api() == Api::Dra);
        for drivers in [dra, plugins] {
            join_all(drivers.iter().map(|driver| driver.stop())).await;
        }
        lock(&self.running).clear();
        self.update_nri();
    }

    /// Ends when the host begins to shut down.
    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    /// The drivers, by name.
    pub fn drivers(&self) -> Vec<Arc<RunningDriver>> {
        lock(&self.running).values().cloned().collect()
    }

    /// The driver of that name, or with `None` the only one.
    pub fn driver(&self, name: Option<&DriverName>) -> Result<Arc<RunningDriver>> {
        let running = lock(&self.running);
        let names = || {
            running
                .keys()
                .map(DriverName::as_str)
                .collect::<Vec<_>>()
                .join(", ")
        };
        match (name, running.values().next()) {
            (_, None) => bail!("this wasdra process runs no driver"),
            (None, Some(only)) if running.len() == 1 => Ok(only.clone()),
            (None, _) => bail!(
                "this wasdra process runs several drivers; choose one with --driver: {}",
                names()
            ),
            (Some(name), _) => running.get(name).cloned().ok_or_else(|| {
                anyhow!(
                    "this wasdra process runs no driver {name}, only {}",
                    names()
                )
            }),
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

    /// Asks the API server for the labels of this host's Node.
    pub async fn read_node_labels(&self) -> Result<NodeLabels> {
        let mut labels = self.backend.facts(&self.options.node_name).node_labels();
        let labels = labels
            .next()
            .await
            .context("the Node's labels are unknown")?;
        labels.map_err(|why| anyhow!("the Node's labels are unknown: {why}"))
    }

    /// Call it when a driver has begun to serve, was swapped or has stopped.
    fn update_nri(&self) {
        if let Some(nri) = &self.nri {
            nri.serve(
                self.drivers()
                    .iter()
                    .filter_map(|driver| driver.gate())
                    .collect(),
            );
        }
    }

    fn find(&self, name: &DriverName) -> Option<Arc<RunningDriver>> {
        lock(&self.running).get(name).cloned()
    }

    /// Runs background work until the host stops.
    fn spawn(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let work = self.stop.clone().run_until_cancelled_owned(work);
        tasks::spawn_detached(name, async move { work.await.unwrap_or_default() });
    }

    /// Runs a change to its end, even if this future is dropped.
    async fn uninterrupted<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        anyhow::ensure!(!self.stop.is_cancelled(), "wasdra is shutting down");
        self.changes
            .spawn(tasks::on_this_node(change))
            .await
            .context("the task that changed the driver failed")?
    }
}
