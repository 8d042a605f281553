//! `wasdra publish` says what it leaves out.

use serde_json::json;

use super::{publish_sim, run_sim, spawn_publish};
use crate::support::host::{Node, SIM};

#[test]
fn each_part_of_a_config_that_only_a_node_can_serve_is_named() {
    let node = Node::start();
    let rack = json!({"name": "rack", "allNodes": true, "devices": [{"name": "fpga"}]});
    let configure = |local: u32| {
        let config = json!({
        "drivers": [
            {"module": "builtin:sim", "settings": {"count": local, "pools": [rack]}},
            {"module": "builtin:sim", "name": "plugin.io", "api": "device-plugin"},
        ],
        });
        node.write("config.json", config.to_string());
    };
    configure(2);
    let publisher = spawn_publish(&node, &["--config", "config.json"]);
    node.wait_devices(SIM, 1);
    publisher.wait_for_log("own devices (2) are left to `wasdra run`");
    publisher.wait_for_log("it uses the device plugin API");
    configure(3);
    publisher.wait_for_log("own devices (3) are left to `wasdra run`");
}

#[test]
fn having_nothing_to_publish_or_withdraw_is_said() {
    let node = Node::start();
    publish_sim(&node, &json!({})).wait_for_log("nothing is published, since no pool has");

    let mut misspelt = spawn_publish(&node, &["--withdraw", "--driver-name", "sin.wasdra.local"]);
    assert!(misspelt.wait_exit().success());
    assert!(misspelt.log().contains("no shared slices to withdraw"));

    let mut plugin = spawn_publish(
        &node,
        &["--module", "builtin:sim", "--api", "device-plugin"],
    );
    assert_eq!(plugin.wait_exit().code(), Some(1));
    assert!(plugin.log().contains("has no slices to publish"));
}

#[test]
fn a_node_names_the_pools_that_it_leaves_to_the_publisher() {
    let node = Node::start();
    let rack = json!({"name": "rack", "allNodes": true, "devices": [{"name": "fpga"}]});
    run_sim(&node, json!({"pools": [rack]})).wait_for_log("left to `wasdra publish`: rack");
}
