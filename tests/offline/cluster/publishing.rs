//! Slices and Events, while the API server misbehaves.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::run_sim;
use crate::support::host::{NODE_NAME, Node, SIM, wait_for, wait_until};

const SLICES: &str = "resourceslices";

fn wait_devices(node: &Node, count: usize) {
    wait_until(&format!("{count} devices"), || {
        node.api.device_names(SIM).len() == count
    });
}

/// The publisher watches only once it has nothing left to write.
fn wait_watches(node: &Node, count: usize) {
    wait_until("a watch", || node.api.count("WATCH", SLICES) >= count);
}

/// Gives a write loop the time to show itself.
fn assert_slice_writes_stay_at(node: &Node, count: usize) {
    sleep(Duration::from_secs(1));
    assert_eq!(node.api.writes(SLICES), count);
}

fn events_about(node: &Node, text: &str) -> Vec<Value> {
    let mut events = node.api.events();
    events.retain(|event| event["message"].as_str().unwrap().contains(text));
    events
}

#[test]
fn an_unchanged_node_writes_nothing_and_one_changed_device_rewrites_one_slice() {
    let node = Node::start();
    let mut host = run_sim(&node, json!({"count": 300}));
    wait_watches(&node, 1);
    assert_eq!((node.api.slices().len(), node.api.writes(SLICES)), (3, 3));
    host.restart();
    wait_watches(&node, 2);
    let requests = node.api.requests().len();
    assert_slice_writes_stay_at(&node, 3);
    assert_eq!(node.api.requests().len(), requests);

    host.cli(&["fault", "add", "device", "--vanish", "--device", "gpu-5"]);
    wait_devices(&node, 299);
    assert_slice_writes_stay_at(&node, 4);
}

#[test]
fn slices_come_back_after_a_wipe_an_edit_an_expired_watch_and_an_outage() {
    let node = Node::start();
    let _host = run_sim(&node, json!({"count": 2}));
    wait_watches(&node, 1);
    node.api.wipe_slices();
    wait_devices(&node, 2);

    let mut slice = node.api.slices().remove(0);
    slice["spec"]["devices"] = json!([]);
    node.api.put(SLICES, slice);
    wait_devices(&node, 2);

    node.api.expire_watches();
    node.api.wipe_slices();
    wait_devices(&node, 2);

    node.api.set_down(true);
    node.api.wipe_slices();
    sleep(Duration::from_millis(500));
    node.api.set_down(false);
    wait_devices(&node, 2);
}

#[test]
fn a_host_serves_while_the_api_server_is_away_and_publishes_when_it_returns() {
    let node = Node::start();
    node.api.set_down(true);
    let host = run_sim(&node, json!({"count": 2}));
    node.wait_registered(SIM);
    wait_until("`status` to say why", || {
        host.cli(&["status"])
            .contains("no answer from the API server")
    });
    node.api.fail("POST", SLICES, 429, 1);
    node.api.set_down(false);
    wait_devices(&node, 2);
}

#[test]
fn a_lasting_failure_is_retried_with_back_off_and_becomes_one_event() {
    let node = Node::start();
    node.api.fail("POST", SLICES, 503, 5);
    let host = run_sim(&node, json!({"count": 2}));
    wait_devices(&node, 2);
    assert_eq!(node.api.writes(SLICES), 6);
    let events = wait_for("an Event", || {
        Some(events_about(&node, "503")).filter(|e| !e.is_empty())
    });
    assert_eq!(events.len(), 1);
    assert_eq!(events[0]["reason"], "PublishFailed");
    assert_eq!(events[0]["involvedObject"]["name"], NODE_NAME);
    wait_until("the problem to close", || {
        !host.cli(&["status"]).contains("answered 503")
    });
}

#[test]
fn slices_follow_a_node_that_is_created_anew() {
    let node = Node::start();
    let _host = run_sim(&node, json!({"count": 2}));
    let owner = || node.api.slices()[0]["metadata"]["ownerReferences"][0]["uid"].clone();
    wait_watches(&node, 1);
    assert_eq!(owner(), node.api.node()["metadata"]["uid"]);

    let lookups = node.api.count("GET", "/nodes/");
    node.api.remove_node(NODE_NAME);
    node.api.wipe_slices();
    wait_until("a look for the Node", || {
        node.api.count("GET", "/nodes/") > lookups
    });
    let uid = node.api.add_node(NODE_NAME);
    wait_devices(&node, 2);
    assert_eq!(owner(), uid);
}

#[test]
fn a_former_drivers_slices_are_replaced_without_a_gap_and_other_slices_stay() {
    let node = Node::start();
    for (name, driver, node_name) in [
        ("old", SIM, NODE_NAME),
        ("other-driver", "b", NODE_NAME),
        ("other-node", SIM, "b"),
    ] {
        let pool = json!({"name": node_name, "generation": 7, "resourceSliceCount": 1});
        let spec = json!({"driver": driver, "nodeName": node_name, "pool": pool});
        node.api
            .put(SLICES, json!({"metadata": {"name": name}, "spec": spec}));
    }
    node.api.fewest_slices();
    let _host = run_sim(&node, json!({"count": 2}));
    wait_watches(&node, 1);
    let slices = node.api.slices();
    assert_eq!((slices.len(), node.api.fewest_slices()), (3, 3));
    assert_eq!(slices[0]["spec"]["pool"]["generation"], 8);
    assert_eq!(slices[1]["metadata"]["name"], "other-driver");
    assert_eq!(slices[2]["metadata"]["name"], "other-node");
}

#[test]
fn dropped_fields_are_reported_once_and_published_when_their_gate_comes_on() {
    let node = Node::start();
    node.api.drop_fields(&["taints", "misspelt"]);
    let settings = json!({"count": 200, "unhealthy": ["gpu-0"], "extra": {"misspelt": 1}});
    let mut host = run_sim(&node, settings);
    wait_watches(&node, 1);
    assert_eq!(node.api.device_names(SIM)[0], "gpu-1");
    assert_slice_writes_stay_at(&node, 2);
    for named in ["DRADeviceTaints", "devices.misspelt"] {
        wait_until("an Event", || events_about(&node, named).len() == 1);
        assert_eq!(host.log().matches(named).count(), 1);
    }
    host.restart();
    wait_watches(&node, 2);
    assert_eq!(node.api.writes(SLICES), 2);

    node.api.drop_fields(&[]);
    node.api.expire_watches();
    wait_devices(&node, 200);
    let device = &node.api.slices()[0]["spec"]["devices"][0];
    assert_eq!(device["taints"][0]["key"], "wasdra.local/unhealthy");
    assert_eq!(device["misspelt"], 1);
    wait_until("the problem to close", || {
        !host.cli(&["status"]).contains("DRADeviceTaints")
    });
}

#[test]
fn a_gate_that_goes_off_under_a_running_host_causes_no_write_loop() {
    let node = Node::start();
    let host = run_sim(&node, json!({"count": 200, "unhealthy": ["gpu-0"]}));
    wait_watches(&node, 1);
    node.api.drop_fields(&["taints"]);
    host.cli(&[
        "fault",
        "add",
        "device",
        "--unhealthy",
        "--device",
        "gpu-199",
    ]);
    wait_devices(&node, 198);
    host.wait_for_log("DRADeviceTaints");
    assert_slice_writes_stay_at(&node, node.api.writes(SLICES));
}

#[test]
fn a_host_follows_the_server_from_v1beta1_to_v1() {
    let node = Node::start();
    node.api.set_version(32, &["v1beta1"]);
    let mut host = run_sim(&node, json!({"count": 1}));
    wait_watches(&node, 1);
    host.restart();
    wait_watches(&node, 2);
    assert_eq!(node.api.writes(SLICES), 1);
    let device = || node.api.slices()[0]["spec"]["devices"][0].clone();
    assert_eq!(device()["basic"]["attributes"]["index"]["int"], 0);

    node.api.set_version(34, &["v1"]);
    node.api.wipe_slices();
    wait_devices(&node, 1);
    assert_eq!(device()["attributes"]["index"]["int"], 0);
}

#[test]
fn a_pool_that_the_server_rejects_holds_up_no_other() {
    let node = Node::start();
    let pool = |name| json!({"name": name, "devices": [{"name": name}]});
    node.api.fail("POST", SLICES, 422, 1);
    let _host = run_sim(&node, json!({"pools": [pool("a"), pool("b")]}));
    wait_devices(&node, 2);
    let revision = |slice: &Value| {
        slice["metadata"]["resourceVersion"]
            .as_str()?
            .parse::<u64>()
            .ok()
    };
    let slices = node.api.slices();
    assert!(revision(&slices[1]) < revision(&slices[0]));
}
