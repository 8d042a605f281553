//! The kubelet's part of DRA, for one simulated node. No container runs.
//!
//! Its calls, their order and the wording of its errors are those of Kubernetes 1.34's kubelet.
//! `tests/node/fleet/kubelet.rs` compares the two.

mod claims;
mod devices;
mod pod;
mod warnings;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use self::claims::{ClaimInfo, ClaimKey};
use self::pod::PodWorker;
use crate::adapters::DirectPlugin;
use crate::agent::Agent;
use crate::cluster::Cluster;
use crate::cluster::fleet::{BoundPod, PodsOfNode};
use crate::os::named_locks::NamedLocks;
use crate::os::sync::lock;
use crate::os::tasks::{self, Task};

pub struct Kubelet {
    cluster: Cluster,
    cdi_dir: PathBuf,
    host: Mutex<Option<Arc<Agent>>>,
    has_had_host: AtomicBool,
    /// The pods that may hold claims, by UID.
    active: Mutex<BTreeMap<String, Arc<BoundPod>>>,
    claims: Mutex<BTreeMap<ClaimKey, ClaimInfo>>,
    /// Keeps a pod from taking a claim for prepared while the last pod before it unprepares it.
    claim_locks: NamedLocks,
    health_changed: watch::Sender<()>,
}

impl Kubelet {
    pub fn new(cluster: Cluster, cdi_dir: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            cdi_dir,
            host: Mutex::default(),
            has_had_host: AtomicBool::new(false),
            active: Mutex::default(),
            claims: Mutex::default(),
            claim_locks: NamedLocks::default(),
            health_changed: watch::Sender::new(()),
        })
    }

    pub fn host(&self) -> Option<Arc<Agent>> {
        lock(&self.host).clone()
    }

    pub fn has_had_host(&self) -> bool {
        self.has_had_host.load(Ordering::SeqCst)
    }

    pub fn set_host(&self, host: Option<Arc<Agent>>) {
        *lock(&self.host) = host;
        self.has_had_host.store(true, Ordering::SeqCst);
        self.health_changed.send_replace(());
    }

    pub fn health_changed(&self) -> watch::Sender<()> {
        self.health_changed.clone()
    }

    /// Gives each of the node's pods a worker, which ends once its pod is gone and unprepared.
    pub async fn run(self: Arc<Self>, mut pods: watch::Receiver<PodsOfNode>) {
        let mut workers = HashMap::<String, Task>::new();
        loop {
            let now = pods.borrow_and_update().clone();
            workers.retain(|uid, worker| !worker.is_finished() || now.contains_key(uid));
            for (uid, pod) in now {
                workers.entry(uid).or_insert_with(|| {
                    tasks::spawn("pod", PodWorker::new(self.clone(), pods.clone(), pod).run())
                });
            }
            if pods.changed().await.is_err() {
                return;
            }
        }
    }

    fn plugin(&self, driver: &str) -> Result<Arc<DirectPlugin>, String> {
        let drivers = self.host().map(|host| host.drivers()).unwrap_or_default();
        (drivers.iter().find(|found| found.name().as_str() == driver))
            .and_then(|found| found.direct())
            .filter(|plugin| plugin.registration().registered)
            .ok_or_else(|| format!("DRA driver {driver} is not registered"))
    }
}
