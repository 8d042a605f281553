//! `wasdra fleet`: many simulated nodes in one process, against a real control plane.
//!
//! Each node is a whole host, with a simulated kubelet in place of its sockets. The nodes share
//! compiled code, the connections to the API server, and its watches.

mod folder;
mod kubelet;
mod made_nodes;
mod node;
mod preflight;
mod remove;
mod report;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::folder::FleetFolder;
pub use self::made_nodes::{MAX_NODES, MadeNodes, NodePool};
use self::node::SimulatedNode;
pub use self::remove::remove;
use crate::admin::AdminServer;
use crate::agent::config::Config;
use crate::agent::{AgentOptions, SharedModules};
use crate::cluster::Cluster;
use crate::cluster::fleet::{FLEET_LABEL, FleetLease, Informers};
use crate::guest::Sandbox;
use crate::model::{DriverName, FixedFacts, NodeName};
use crate::observe::problems::Problems;
use crate::os::heap;
use crate::os::sync::{blocking, lock};
use crate::os::tasks::{self, Task};

/// How many nodes load their config at once. It bounds the threads and memory that a start takes.
const LOADS_AT_ONCE: usize = 8;
/// Leases have a pace of their own, so that no burst of pods makes the Nodes look dead. This is
/// twice what the largest fleet needs.
const LEASES_PER_SECOND: u32 = 500;
/// Each node may have an instance of a fault policy, which stays. Little of that memory is resident.
const GUEST_MEMORY_PER_NODE: usize = 3 << 20;
const HEAP_TRIM: Duration = Duration::from_secs(60);

/// Which nodes a fleet serves.
pub enum Members {
    Made(MadeNodes),
    /// Those that something else simulates, by a label selector.
    Selected(String),
}

pub struct FleetOptions {
    pub name: String,
    pub members: Members,
    /// The fleet has this folder to itself, and removes it when it ends.
    pub folder: PathBuf,
    pub requests_per_second: u32,
    /// Each node's options are these, with its own name and folders.
    pub host: AgentOptions,
}

pub struct Fleet {
    options: FleetOptions,
    cluster: Cluster,
    informers: Arc<Informers>,
    folder: FleetFolder,
    /// No guest runs in this one, but in each node's own, which derives from it.
    sandbox: Arc<Sandbox>,
    modules: Arc<SharedModules>,
    config: watch::Sender<Config>,
    loads: Semaphore,
    nodes: Mutex<BTreeMap<NodeName, Arc<SimulatedNode>>>,
    /// The Nodes that the watch shows, but that are not served.
    refused: Mutex<HashSet<NodeName>>,
    /// Whether the nodes that there were at the start all have a host.
    has_started: AtomicBool,
    /// The slices that stopped nodes left, by node and driver.
    published: Mutex<HashSet<(String, String)>>,
    problems: Problems,
    stopping: CancellationToken,
}

impl Fleet {
    /// Makes the fleet's folder. It sends nothing to the cluster yet.
    pub async fn new(
        mut options: FleetOptions,
        cluster: Cluster,
        config: Config,
    ) -> Result<Arc<Self>> {
        let most_nodes = match &options.members {
            Members::Made(made) => made.count,
            Members::Selected(_) => MAX_NODES,
        };
        let total = &mut options.host.limits.total_memory;
        *total = total.saturating_add(most_nodes.saturating_mul(GUEST_MEMORY_PER_NODE));
        options.host.protected.push(options.folder.clone());
        let (path, host) = (options.folder.clone(), options.host.clone());
        let (sandbox, folder) = blocking(move || {
            let sandbox = host.sandbox(Arc::new(FixedFacts::no_cluster()))?;
            Ok((sandbox, FleetFolder::take(path)?))
        })
        .await?;
        let informers = Arc::default();
        Ok(Arc::new(Self {
            cluster: (cluster.paced(options.requests_per_second)).informed_by(&informers),
            options,
            informers,
            folder,
            sandbox,
            modules: Arc::default(),
            config: watch::Sender::new(config),
            loads: Semaphore::new(LOADS_AT_ONCE),
            nodes: Mutex::default(),
            refused: Mutex::default(),
            has_started: AtomicBool::new(false),
            published: Mutex::default(),
            problems: Problems::default(),
            stopping: CancellationToken::new(),
        }))
    }

    /// The fleet's own problems. Each node has its own besides.
    pub fn problems(&self) -> &Problems {
        &self.problems
    }

    /// Has every node run `config` from now on.
    pub fn set_config(&self, config: Config) {
        self.modules.forget();
        self.config.send_replace(config);
    }

    /// Serves until `stop` is cancelled or the fleet fails, and then takes back what it has made.
    pub async fn run(self: &Arc<Self>, admin: AdminServer, stop: &CancellationToken) -> Result<()> {
        let result = self.run_in_cluster(admin, stop).await;
        let fleet = self.clone();
        result.and(blocking(move || fleet.folder.remove()).await)
    }

    async fn run_in_cluster(
        self: &Arc<Self>,
        admin: AdminServer,
        stop: &CancellationToken,
    ) -> Result<()> {
        let leases = self.cluster.paced(LEASES_PER_SECOND);
        let begin = async {
            self.cluster.check_serves_dra().await?;
            let loaded = self.preflight().await?;
            anyhow::Ok((
                loaded,
                FleetLease::acquire(&leases, &self.options.name).await?,
            ))
        };
        let Some((loaded, lease)) = stop.run_until_cancelled(begin).await.transpose()? else {
            return Ok(());
        };
        let serve_and_leave = async {
            let mut lives = HashMap::new();
            let served = self.serve(admin, &leases, &mut lives, loaded, stop).await;
            tracing::info!("stopping");
            self.stopping.cancel();
            for life in lives.into_values() {
                life.await.ok();
            }
            let left = self.leave().await;
            if let (Err(_), Err(also)) = (&served, &left) {
                tracing::warn!("{also:#}");
            }
            served.and(left)
        };
        // A fleet that has lost its lease must leave the Nodes to its successor.
        let result = tokio::select! {
            result = serve_and_leave => result,
            lost = lease.keep(&self.problems) => return Err(lost),
        };
        result.and(lease.release().await)
    }

    /// `compiled` keeps the modules' code in memory until the nodes have loaded it.
    async fn serve(
        self: &Arc<Self>,
        admin: AdminServer,
        leases: &Cluster,
        lives: &mut HashMap<NodeName, Task>,
        compiled: impl Sized,
        stop: &CancellationToken,
    ) -> Result<()> {
        let Some(_watches) = stop.run_until_cancelled(self.join()).await.transpose()? else {
            return Ok(());
        };
        let name = &self.options.name;
        let start = async {
            let first = match &self.options.members {
                Members::Made(made) => {
                    made.make(&self.cluster, name, stop).await?;
                    made.count
                }
                Members::Selected(_) => 0,
            };
            let serve = async {
                self.wait_for_hosts(first).await;
                drop(compiled);
                let admin = admin.serve_fleet(self.clone(), self.problems.clone());
                let settle = async {
                    self.announce_readiness().await;
                    keep_heap_small().await;
                };
                tokio::join!(admin, settle);
            };
            stop.run_until_cancelled(serve).await;
            Ok(())
        };
        let renew = async {
            match self.makes_nodes() {
                true => made_nodes::keep_renewing(self, leases).await,
                false => pending::<Infallible>().await,
            }
        };
        tokio::select! {
            ended = start => ended,
            never = self.follow_arrivals(lives) => match never {},
            never = renew => match never {},
        }
    }

    /// Removes what a crash left, and opens the watches.
    async fn join(&self) -> Result<[Task; 3]> {
        let name = &self.options.name;
        let selector = match &self.options.members {
            Members::Made(made) => {
                made.check_names_are_free(name, &self.cluster.remove_fleet(name).await?)?;
                format!("{FLEET_LABEL}={name}")
            }
            Members::Selected(selector) => selector.clone(),
        };
        self.informers
            .follow(&self.cluster, &selector, &self.problems)
            .await
    }

    async fn follow_arrivals(self: &Arc<Self>, lives: &mut HashMap<NodeName, Task>) -> Infallible {
        loop {
            let arrivals = self.informers.nodes.arrivals().await;
            lives.retain(|_, life| !life.is_finished());
            for state in arrivals {
                let name = state.borrow().name.clone();
                // An earlier Node of this name must have given up its folder and slices first.
                let (earlier, fleet) = (lives.remove(&name), self.clone());
                let life = async move {
                    if let Some(earlier) = earlier {
                        earlier.await.ok();
                    }
                    node::live(fleet, state).await;
                };
                let span = tasks::node_span(name.as_str());
                lives.insert(name, tasks::spawn("node", life.instrument(span)));
            }
        }
    }

    async fn leave(&self) -> Result<()> {
        if self.makes_nodes() {
            let removed = self.cluster.remove_fleet(&self.options.name).await;
            return (removed.map(drop)).context("the fleet's Nodes stay until its next start");
        }
        let published = std::mem::take(&mut *lock(&self.published));
        let is_own = |node: &str, driver: &str| published.contains(&(node.into(), driver.into()));
        (self.cluster.remove_slices(is_own).await).context("the fleet's slices stay")
    }

    fn note_published(&self, node: &NodeName, drivers: &[DriverName]) {
        let slices = drivers
            .iter()
            .map(|driver| (node.to_string(), driver.to_string()));
        lock(&self.published).extend(slices);
    }

    fn makes_nodes(&self) -> bool {
        matches!(self.options.members, Members::Made(_))
    }
}

/// A start or a burst of changes leaves much free memory between what the nodes keep.
async fn keep_heap_small() {
    loop {
        tokio::task::spawn_blocking(heap::release_free_pages)
            .await
            .ok();
        tokio::time::sleep(HEAP_TRIM).await;
    }
}
