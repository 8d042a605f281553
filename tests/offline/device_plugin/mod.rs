//! The device plugin API, against the rehearsal kubelet.

mod allocation;
mod registration;
mod resources;

use serde_json::{Value, json};
use wasdra::internal::rehearsal::PluginClient;

use crate::support::host::{Host, Node, block_on, wait_until};

const GPU: &str = "sim.wasdra.local/gpu";

/// Runs `builtin:sim` as device plugins.
fn sim(node: &Node, settings: Value, flags: &[&str]) -> Host {
    let settings = settings.to_string();
    crate::kubelet::sim(
        node,
        &[
            &["--api", "device-plugin", "--settings-json", &settings],
            flags,
        ]
        .concat(),
    )
}

fn swap(host: &Host, settings: Value) {
    host.cli(&[
        "swap",
        "builtin:sim",
        "--settings-json",
        &settings.to_string(),
    ]);
}

fn plugin(node: &Node, resource: &str) -> PluginClient {
    block_on(node.kubelet().resource(resource)).unwrap()
}

/// Waits until the plugin lists exactly these IDs. One that ends in `!` is unhealthy.
#[track_caller]
fn wait_listed(plugin: &PluginClient, wanted: &[&str]) {
    wait_until(&format!("the list {wanted:?}"), || {
        let devices = plugin.devices().into_iter();
        let listed = devices.map(|device| device.id + if device.healthy { "" } else { "!" });
        listed.collect::<Vec<_>>() == wanted
    });
}

fn one_gpu() -> Value {
    json!({"count": 1})
}
