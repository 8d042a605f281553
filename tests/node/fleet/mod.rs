//! `wasdra fleet` against a real control plane.

mod kubelet;
mod nodes;
mod selected;

use serde_json::Value;
use wasdra_harness::{Claim, Node, Pod};

const SIM: &str = "sim.wasdra.local";
const RUN_FOR: &str = "wasdra.local/run-for";

/// A pod with a claim of its own name for one device, which this creates.
fn user(cluster: &Node, name: &str) -> Pod {
    cluster.create_claim(Claim::new(name).request("device", SIM));
    Pod::new(name).claim(name)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

/// How many devices each node publishes, by the node's name.
fn device_counts(cluster: &Node) -> Vec<(String, usize)> {
    let count = |slice: &Value| {
        let spec = &slice["spec"];
        (
            text(&spec["nodeName"]).to_owned(),
            items(&spec["devices"]).len(),
        )
    };
    let mut counts: Vec<_> = cluster.slices(SIM).iter().map(count).collect();
    counts.sort();
    counts
}
