//! What the admin socket, the probes and the log learn of a fleet.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;

use super::Fleet;
use crate::admin::{self, FleetNode};
use crate::agent::Agent;
use crate::model::NodeName;
use crate::observe::problems::Problems;
use crate::observe::{DriverGauges, Observed};
use crate::os::sync::lock;

const POLL: Duration = Duration::from_millis(50);
/// A fleet may never be ready, as under a fault on `publish`, and must then be quiet all the same.
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const MAX_REASONS: usize = 10;

impl Fleet {
    /// Waits until the watch has shown `made` of the fleet's own Nodes, and each Node that it has
    /// shown either has a host or is refused. Commands would otherwise miss some nodes.
    pub(super) async fn wait_for_hosts(&self, made: usize) {
        // Somebody may delete a Node before the watch has shown them all.
        let has_seen_all = async {
            while self
                .informers
                .nodes
                .all()
                .iter()
                .filter(|node| self.has_made(node))
                .count()
                < made
            {
                sleep(POLL).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), has_seen_all)
            .await
            .ok();
        for node in self.informers.nodes.all() {
            while self.is_starting(&node.name) {
                sleep(POLL).await;
            }
        }
        self.has_started.store(true, Ordering::SeqCst);
    }

    pub(super) async fn announce_readiness(&self) {
        let began = tokio::time::Instant::now();
        while !self.not_ready().is_empty() {
            sleep((began.elapsed() / 20).clamp(POLL, SLOWEST_POLL)).await;
        }
        let nodes = lock(&self.nodes).len();
        tracing::info!(nodes, "fleet ready");
        if nodes == 0 {
            tracing::warn!("no Node that a fleet can serve matches --node-selector yet");
        }
    }

    fn is_starting(&self, name: &NodeName) -> bool {
        let has_host =
            (lock(&self.nodes).get(name)).is_some_and(|node| node.kubelet.has_had_host());
        !has_host
            && self.informers.nodes.follow(name).is_some()
            && !lock(&self.refused).contains(name)
    }

    /// A node has no host while that starts, or starts again after a crash.
    fn hosts(&self) -> Vec<(NodeName, Option<Arc<Agent>>)> {
        (lock(&self.nodes).iter())
            .map(|(name, node)| (name.clone(), node.kubelet.host()))
            .collect()
    }
}

impl admin::Fleet for Fleet {
    fn nodes(&self) -> Vec<FleetNode> {
        let listed = self.hosts().into_iter().filter_map(|(name, agent)| {
            let labels = self
                .informers
                .nodes
                .follow(&name)?
                .borrow()
                .metadata
                .labels
                .clone();
            Some(FleetNode {
                name,
                labels,
                agent,
            })
        });
        listed.collect()
    }
}

impl Observed for Fleet {
    fn not_ready(&self) -> Vec<String> {
        if !self.has_started.load(Ordering::SeqCst) {
            return vec!["the fleet is starting its nodes".into()];
        }
        let reasons = self.hosts().into_iter().flat_map(|(name, host)| {
            let reasons = host.map_or_else(
                || vec!["its wasdra process is starting".into()],
                |host| host.not_ready(),
            );
            reasons
                .into_iter()
                .map(move |reason| format!("{name}: {reason}"))
        });
        reasons.take(MAX_REASONS).collect()
    }

    fn drivers(&self) -> Vec<DriverGauges> {
        let hosts = self.hosts().into_iter().filter_map(|(_, host)| host);
        hosts.flat_map(|host| Observed::drivers(&*host)).collect()
    }

    fn node_problems(&self) -> Vec<Problems> {
        let hosts = self.hosts().into_iter().filter_map(|(_, host)| host);
        hosts.map(|host| host.problems().clone()).collect()
    }
}
