//! The life of one node in a fleet, from its Node's arrival until that goes or the fleet ends.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::kubelet::Kubelet;
use super::{Fleet, MAX_NODES, folder};
use crate::adapters::PodResources;
use crate::agent::labels::LabelArgs;
use crate::agent::{Agent, AgentOptions, Backend, Simulated};
use crate::cluster::Scope;
use crate::cluster::fleet::NodeState;
use crate::guest::Sandbox;
use crate::model::{DriverName, NodeName};
use crate::observe::problems::Problems;
use crate::os::backoff::{Backoff, jittered};
use crate::os::sync::{blocking, lock};
use crate::os::tasks;

/// A node whose config is slow to load lets others have their turn after this time.
const LONGEST_LOAD_TURN: Duration = Duration::from_secs(10);
const RESTART: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const NOT_SERVED: &str = "NodeNotServed";

/// What outlasts a crash of the node's host.
pub struct SimulatedNode {
    name: NodeName,
    folder: PathBuf,
    sandbox: Arc<Sandbox>,
    pub kubelet: Arc<Kubelet>,
}

/// Serves the node for as long as `state` is open and the fleet runs.
pub async fn live(fleet: Arc<Fleet>, mut state: watch::Receiver<Arc<NodeState>>) {
    let found = state.borrow().clone();
    let (name, refusal) = (found.name.clone(), fleet.check_may_serve(&found));
    drop(found);
    let mut drivers = BTreeSet::new();
    let has_left = CancellationToken::new();
    let until = fleet.stopping.child_token();
    let follow = async {
        let left = async { while state.changed().await.is_ok() {} };
        if until.run_until_cancelled(left).await.is_some() {
            has_left.cancel();
            until.cancel();
        }
    };
    let serve = async {
        let served = async {
            refusal?;
            serve(&fleet, &name, &until, &mut drivers).await
        };
        let served = served
            .await
            .map_err(|error| error.context(format!("{name} is not served")));
        if fleet
            .problems
            .track(NOT_SERVED, name.as_str(), served)
            .is_none()
        {
            lock(&fleet.refused).insert(name.clone());
        }
    };
    tokio::join!(follow, serve);
    fleet.problems.clear(NOT_SERVED, name.as_str());
    lock(&fleet.refused).remove(&name);
    let drivers = Vec::from_iter(drivers);
    if !has_left.is_cancelled() || !Box::pin(clean_up(&fleet, &name, &drivers)).await {
        fleet.note_published(&name, &drivers);
    }
}

/// Runs the node's kubelet and its host, and starts the host again after a `crash` fault.
async fn serve(
    fleet: &Arc<Fleet>,
    name: &NodeName,
    until: &CancellationToken,
    drivers: &mut BTreeSet<DriverName>,
) -> Result<()> {
    let open = async {
        let _turn = fleet.loads.acquire().await;
        Box::pin(SimulatedNode::open(
            fleet,
            name.clone(),
            fleet.folder.of_node(name),
        ))
        .await
    };
    let Some(node) = until.run_until_cancelled(open).await.transpose()? else {
        return Ok(());
    };
    {
        let mut nodes = lock(&fleet.nodes);
        anyhow::ensure!(
            nodes.len() < MAX_NODES,
            "a fleet has at most {MAX_NODES} nodes"
        );
        nodes.insert(name.clone(), node.clone());
    }
    let mut pods = None;
    let result = loop {
        let host = match Box::pin(node.new_host(fleet)).await {
            Ok(host) => host,
            Err(error) => break Err(error),
        };
        let events = fleet.cluster.send_events(name.clone(), host.problems());
        let run = async {
            let mut config = fleet.config.subscribe();
            node.load_config(fleet, &host, &mut config).await;
            // A driver that cannot serve is tried again and reported by the host itself.
            Box::pin(host.serve()).await.ok();
            node.kubelet.set_host(Some(host.clone()));
            pods.get_or_insert_with(|| {
                let pods = fleet.informers.pods.follow(name.as_str());
                tasks::spawn("pods", node.kubelet.clone().run(pods))
            });
            node.follow_config(fleet, &host, config).await
        };
        let crashed = host
            .options()
            .simulated
            .as_ref()
            .map(|ties| ties.crashed.clone());
        tokio::select! {
            () = until.cancelled() => {}
            () = crashed.unwrap_or_default().cancelled_owned() => {}
            never = run => match never {},
        }
        if until.is_cancelled() {
            pods.take();
        }
        drivers.extend(host.drivers().iter().map(|driver| driver.name().clone()));
        node.kubelet.set_host(None);
        Box::pin(host.shutdown()).await;
        events.abort();
        if until
            .run_until_cancelled(sleep(jittered(RESTART)))
            .await
            .is_none()
        {
            break Ok(());
        }
    };
    lock(&fleet.nodes).remove(name);
    result
}

/// Removes the slices and files of a node that has left. False if some slices may have stayed.
async fn clean_up(fleet: &Fleet, name: &NodeName, drivers: &[DriverName]) -> bool {
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    let withdraw = async {
        for driver in drivers {
            loop {
                let withdrawn = fleet
                    .cluster
                    .withdraw(driver.clone(), Scope::Node(name.clone()));
                if (fleet
                    .problems
                    .track("WithdrawalFailed", name.as_str(), withdrawn.await))
                .is_some()
                {
                    break;
                }
                sleep(backoff.next_wait()).await;
            }
        }
        let (_turn, folder) = (fleet.loads.acquire().await, fleet.folder.of_node(name));
        if let Err(error) = blocking(move || folder::remove_all(&folder)).await {
            tracing::warn!("{error:#}");
        }
        tracing::info!("left the fleet");
    };
    fleet.stopping.run_until_cancelled(withdraw).await.is_some()
}

impl Fleet {
    /// The fleet writes the status of a node's pods, and removes them. Two that do so would fight.
    fn check_may_serve(&self, node: &NodeState) -> Result<()> {
        if self.has_made(node) {
            return Ok(());
        }
        anyhow::ensure!(
            !self.makes_nodes(),
            "it has the fleet's label, but the fleet did not make it"
        );
        anyhow::ensure!(
            node.made_by().is_none(),
            "another fleet made it; narrow --node-selector"
        );
        anyhow::ensure!(
            !node.has_kubelet,
            "it has a kubelet of its own; narrow --node-selector"
        );
        Ok(())
    }
}

impl SimulatedNode {
    pub async fn open(fleet: &Fleet, name: NodeName, folder: PathBuf) -> Result<Arc<Self>> {
        let (shared, facts) = (
            fleet.sandbox.clone(),
            fleet.cluster.facts(Some(name.clone())),
        );
        let own = folder.clone();
        let sandbox = blocking(move || {
            folder::make_empty(&own)?;
            folder::make_empty(&own.join("root"))?;
            folder::make_empty(&own.join("features.d"))?;
            shared.for_node(facts, &own.join("root"))
        });
        Ok(Arc::new(Self {
            sandbox: sandbox.await?,
            kubelet: Kubelet::new(fleet.cluster.clone(), folder.join("cdi")),
            name,
            folder,
        }))
    }

    /// A host with no drivers yet.
    pub async fn new_host(&self, fleet: &Fleet) -> Result<Arc<Agent>> {
        let kubelet = Arc::downgrade(&self.kubelet);
        let pods = move || kubelet.upgrade().map(|kubelet| kubelet.pod_resources());
        let options = AgentOptions {
            node_name: self.name.clone(),
            kubelet_dir: self.folder.join("kubelet"),
            cdi_dir: self.folder.join("cdi"),
            sandbox: Some(self.sandbox.clone()),
            boot_id: Some(format!("boot-of-{}", self.name)),
            labels: LabelArgs {
                nfd_dir: self.folder.join("features.d"),
                label_node: fleet.makes_nodes(),
            },
            simulated: Some(Simulated {
                modules: fleet.modules.clone(),
                store: fleet.folder.store(),
                pods: PodResources::simulated(move || pods().unwrap_or_default()),
                health_changed: self.kubelet.health_changed(),
                crashed: CancellationToken::new(),
            }),
            ..fleet.options.host.clone()
        };
        Agent::new(
            options,
            Backend::Cluster(fleet.cluster.clone()),
            Problems::default(),
        )
        .await
    }

    async fn load_config(&self, fleet: &Fleet, host: &Arc<Agent>, config: &mut ConfigReceiver) {
        let _turn = fleet.loads.acquire().await;
        host.set_config(config.borrow_and_update().clone());
        // What fails to load is among the host's problems.
        timeout(LONGEST_LOAD_TURN, Box::pin(host.loaded()))
            .await
            .ok();
    }

    async fn follow_config(
        &self,
        fleet: &Fleet,
        host: &Arc<Agent>,
        mut config: ConfigReceiver,
    ) -> Infallible {
        while config.changed().await.is_ok() {
            self.load_config(fleet, host, &mut config).await;
        }
        std::future::pending().await
    }
}

type ConfigReceiver = watch::Receiver<crate::agent::config::Config>;
