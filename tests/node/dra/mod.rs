//! DRA's features, against the real scheduler and kubelet.

mod examples;
mod features;
mod presets;
mod server_rules;
mod versions;

use serde_json::Value;
use wasdra_harness::{Claim, Host, Node, Pod};

/// The gates that are off by default in Kubernetes 1.34.
const GATES: [&str; 6] = [
    "ResourceHealthStatus",
    "DRADeviceTaints",
    "DRAPartitionableDevices",
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRAExtendedResource",
];

fn node_with_all_gates() -> Node {
    Node::options().gates(&GATES).shared()
}

/// Runs `builtin:sim` under a name of this test's own, with a DeviceClass of that name.
fn start_sim(node: &Node, settings: &Value) -> (String, Host) {
    let driver = node.unique("sim");
    node.create_device_class(&driver);
    let host = node.host([
        "--module",
        "builtin:sim",
        "--allow-faults",
        "--driver-name",
        &driver,
    ]);
    let host = host
        .args(["--settings-json", &settings.to_string()])
        .start();
    (driver, host)
}

/// Runs a pod with a claim of the same name for one device.
fn run_pod(node: &Node, name: &str, driver: &str) {
    node.create_claim(Claim::new(name).request("gpu", driver));
    node.create(Pod::new(name).claim(name));
    node.wait_running(name);
}
