//! The Nodes that a fleet makes itself.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use super::NodeState;
use crate::cluster::api::{Media, NODES, with_retries};
use crate::cluster::{Cluster, timestamp};
use crate::model::{NodeLabels, NodeName};

/// The key of the label and of the taint, whose value is the fleet's name.
pub const FLEET_LABEL: &str = "wasdra.local/fleet";
/// The annotation that allows a fleet to change and remove a Node. The label would not do, since
/// anybody may set that to have a Node selected.
pub(super) const MADE_BY: &str = "wasdra.local/made-by-fleet";

/// A Node that is to be made.
pub struct NodePlan {
    pub name: NodeName,
    pub labels: NodeLabels,
    pub capacity: BTreeMap<String, String>,
}

impl Cluster {
    /// Makes the Node, ready for the pods that tolerate the fleet's taint.
    pub async fn make_node(&self, fleet: &str, plan: &NodePlan) -> Result<()> {
        let make = async {
            let taints = json!([{"key": FLEET_LABEL, "value": fleet, "effect": "NoSchedule"}]);
            let node = node(fleet, plan, &taints, self.served().await?.minor);
            let create = || self.request(Method::POST, NODES.trim_end_matches('/'), Some(&node));
            let path = format!("{NODES}{}", plan.name);
            let stored = match with_retries(create).await {
                // The answer to an earlier attempt may have been lost.
                Err(error) if error.code() == Some(409) => with_retries(|| self.get(&path)).await?,
                created => created?,
            };
            ensure!(
                stored["metadata"]["annotations"][MADE_BY] == fleet,
                "somebody else has made a Node of that name; give the fleet another --name"
            );
            // The server taints each new Node as not ready. The controller manager would undo that
            // for only some ten Nodes a second.
            let patch =
                json!({"metadata": {"uid": stored["metadata"]["uid"]}, "spec": {"taints": taints}});
            with_retries(|| self.request(Method::PATCH, &path, Some(&patch))).await?;
            Ok(())
        };
        (make.await).with_context(|| format!("cannot make the Node {}", plan.name))
    }

    /// Reports a Node as ready again, after the controller manager has missed its lease.
    pub async fn revive_node(&self, node: &NodeState) -> Result<()> {
        let path = format!("{NODES}{}/status", node.name);
        let patch =
            json!({"metadata": {"uid": node.metadata.uid}, "status": {"conditions": conditions()}});
        with_retries(|| self.request_as(Media::STRATEGIC, Method::PATCH, &path, Some(&patch)))
            .await
            .map(drop)
            .with_context(|| format!("cannot report the Node {} as ready", node.name))
    }
}

fn node(fleet: &str, plan: &NodePlan, taints: &Value, minor: u32) -> Value {
    let label = |key: &str| plan.labels.get(key);
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": plan.name, "labels": plan.labels, "annotations": {MADE_BY: fleet}},
        "spec": {"taints": taints},
        "status": {
            "capacity": plan.capacity,
            "allocatable": plan.capacity,
            "conditions": conditions(),
            "addresses": [{"type": "Hostname", "address": plan.name}],
            "nodeInfo": {
                "operatingSystem": label("kubernetes.io/os"),
                "architecture": label("kubernetes.io/arch"),
                "kubeletVersion": format!("v1.{minor}.0+wasdra"),
                "containerRuntimeVersion": concat!("wasdra-", env!("CARGO_PKG_VERSION")),
            },
        },
    })
}

fn conditions() -> Value {
    let now = timestamp();
    let conditions = [
        ("Ready", "True", "KubeletReady"),
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ];
    let condition = |(kind, status, reason)| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": "simulated by wasdra",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        })
    };
    conditions.into_iter().map(condition).collect()
}
