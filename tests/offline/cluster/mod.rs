//! The binary's dealings with the API server.

mod claims;
mod counters;
mod gates;
mod newer_claims;
mod publish_command;
mod publishing;

use serde_json::Value;

use crate::support::host::{Host, Node, wasdra};

fn run_sim(node: &Node, settings: Value) -> Host {
    node.run(&[
        "--module",
        "builtin:sim",
        "--allow-faults",
        "--settings-json",
        &settings.to_string(),
    ])
}

/// `wasdra publish ARGS` against the node's API server. It does not wait.
fn spawn_publish(node: &Node, args: &[&str]) -> Host {
    let mut command = wasdra();
    command.arg("publish").args(args).current_dir(node.path(""));
    command.env("KUBECONFIG", node.api.kubeconfig());
    node.spawn_command(command)
}

fn publish_sim(node: &Node, settings: &Value) -> Host {
    let settings = settings.to_string();
    spawn_publish(
        node,
        &["--module", "builtin:sim", "--settings-json", &settings],
    )
}

/// The `spec` of each slice, in the scheduler's order.
fn specs(node: &Node) -> Vec<Value> {
    let slices = node.api.slices().into_iter();
    slices.map(|mut slice| slice["spec"].take()).collect()
}
