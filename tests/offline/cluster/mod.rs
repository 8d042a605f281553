//! The binary's dealings with the API server.

mod claims;
mod publishing;

use serde_json::Value;

use crate::support::host::{Host, Node};

fn run_sim(node: &Node, settings: Value) -> Host {
    node.run(&[
        "--module",
        "builtin:sim",
        "--allow-faults",
        "--settings-json",
        &settings.to_string(),
    ])
}
