//! The Nodes that a fleet's selector chooses, as they come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::made_nodes::MADE_BY;
use super::reflector::Store;
use crate::cluster::{NodeMetadata, items, text};
use crate::model::NodeName;
use crate::os::sync::lock;

/// The parts of a Node that a fleet reads.
pub struct NodeState {
    pub name: NodeName,
    pub metadata: NodeMetadata,
    pub is_ready: bool,
    /// Whether it names a container runtime as a kubelet does: `containerd://2.1.0`.
    pub has_kubelet: bool,
}

impl NodeState {
    /// The name of the fleet that made the Node, if one did.
    pub fn made_by(&self) -> Option<&str> {
        self.metadata.annotations.get(MADE_BY).map(String::as_str)
    }
}

/// A node's channel closes when the Node is deleted or replaced, gains or loses a kubelet, or is no
/// longer chosen.
#[derive(Default)]
pub struct NodeCache {
    state: Mutex<State>,
    arrived: Notify,
}

#[derive(Default)]
struct State {
    nodes: BTreeMap<NodeName, watch::Sender<Arc<NodeState>>>,
    /// The nodes that [`NodeCache::arrivals`] has not given yet.
    new: BTreeSet<NodeName>,
}

impl NodeCache {
    pub fn follow(&self, name: &NodeName) -> Option<watch::Receiver<Arc<NodeState>>> {
        Some(lock(&self.state).nodes.get(name)?.subscribe())
    }

    pub fn all(&self) -> Vec<Arc<NodeState>> {
        let state = lock(&self.state);
        (state.nodes.values().map(|node| node.borrow().clone())).collect()
    }

    /// Waits for nodes that are new since the last call. Cancelling it loses nothing.
    pub async fn arrivals(&self) -> Vec<watch::Receiver<Arc<NodeState>>> {
        loop {
            let new = std::mem::take(&mut lock(&self.state).new);
            let new: Vec<_> = new.iter().filter_map(|name| self.follow(name)).collect();
            if !new.is_empty() {
                return new;
            }
            self.arrived.notified().await;
        }
    }

    fn put(&self, node: NodeState) {
        let mut state = lock(&self.state);
        // Whether a fleet may serve a Node is decided when it arrives, and a kubelet may come later.
        let is_same = |known: &NodeState| {
            known.metadata.uid == node.metadata.uid && known.has_kubelet == node.has_kubelet
        };
        match state.nodes.get(&node.name) {
            Some(known) if is_same(&known.borrow()) => {
                known.send_replace(Arc::new(node));
            }
            _ => {
                state.new.insert(node.name.clone());
                (state.nodes).insert(node.name.clone(), watch::Sender::new(Arc::new(node)));
                self.arrived.notify_one();
            }
        }
    }
}

impl Store for NodeCache {
    type Item = NodeState;

    fn item(node: &Value) -> Result<NodeState, serde_json::Error> {
        let status = &node["status"];
        let says_ready = |found: &Value| found["type"] == "Ready" && found["status"] == "True";
        Ok(NodeState {
            name: NodeName::deserialize(&node["metadata"]["name"])?,
            metadata: NodeMetadata::deserialize(&node["metadata"])?,
            is_ready: items(&status["conditions"]).iter().any(says_ready),
            has_kubelet: text(&status["nodeInfo"]["containerRuntimeVersion"]).contains("://"),
        })
    }

    fn replace(&self, nodes: Vec<NodeState>) {
        let names: BTreeSet<_> = nodes.iter().map(|node| &node.name).collect();
        (lock(&self.state).nodes).retain(|name, _| names.contains(name));
        nodes.into_iter().for_each(|node| self.put(node));
    }

    fn apply(&self, node: NodeState, is_deleted: bool, _: Value) {
        match is_deleted {
            true => drop(lock(&self.state).nodes.remove(&node.name)),
            false => self.put(node),
        }
    }
}
