//! Fields that the API server refuses, rather than drops, where they do not belong.

use serde_json::{Value, json};

use super::{publish_sim, run_sim, specs};
use crate::support::drivers::{SUBJECT, misbehaving};
use crate::support::host::{Node, SIM, wait_until};

const PARTITIONABLE: &[&str] = &[
    "perDeviceNodeSelection",
    "sharedCounters",
    "consumesCounters",
];

#[test]
fn without_its_gate_a_list_attribute_is_left_out_and_its_device_is_published() {
    let attributes =
        json!({"model": "m", "roots": {"strings": ["a", "b"]}, "cores": {"ints": [1]}});
    for (minor, mend) in [
        (
            34,
            "they need Kubernetes 1.36 and the feature gate DRAListTypeAttributes",
        ),
        (36, "turn on the feature gate DRAListTypeAttributes"),
    ] {
        let node = Node::start();
        node.api.set_version(minor, &["v1"]);
        node.api.drop_fields(&["strings", "ints"]);
        let host = run_sim(&node, json!({"count": 100, "attributes": attributes}));
        node.wait_devices(SIM, 100);
        let attributes = || specs(&node)[0]["devices"][0]["attributes"].clone();
        assert_eq!(attributes()["model"]["string"], "m");
        assert_eq!(attributes().get("roots"), None);
        host.wait_for_log(mend);
        assert_eq!(node.api.writes("resourceslices"), 1);

        node.api.set_version(36, &["v1"]);
        node.api.drop_fields(&[]);
        node.api.expire_watches();
        wait_until("the lists to be published", || {
            attributes()["roots"]["strings"] == json!(["a", "b"])
                && host.json(&["status"])["problems"] == json!([])
        });
        assert_eq!(specs(&node).len(), 2);
    }
}

/// A slice from before has the field, so no dry run comes first.
#[test]
fn a_list_attribute_that_is_refused_in_a_real_write_is_left_out_too() {
    let node = Node::start();
    node.api.set_version(36, &["v1"]);
    let attributes = json!({"roots": {"strings": ["a"]}});
    let host = run_sim(&node, json!({"count": 2, "attributes": attributes}));
    node.wait_devices(SIM, 2);
    node.api.drop_fields(&["strings"]);
    node.api.wipe_slices();
    node.wait_devices(SIM, 2);
    host.wait_for_log("DRAListTypeAttributes");
}

fn pools_with_nodes_for_each_device() -> Value {
    let devices = json!([
        {"name": "only-b", "nodeName": "b"},
        {"name": "a-0", "nodeName": "a"},
        {"name": "any", "allNodes": true},
        {"name": "a-1", "nodeName": "a"},
    ]);
    json!({"pools": [
        {"name": "empty", "perDeviceNodeSelection": true},
        {"name": "mixed", "perDeviceNodeSelection": true, "devices": devices},
        {"name": "plain", "allNodes": true, "devices": [{"name": "license"}]},
    ]})
}

/// Each slice as `POOL NODES: DEVICES`.
fn reach(node: &Node) -> Vec<String> {
    let describe = |spec: &Value| {
        let field = &spec["nodeSelector"]["nodeSelectorTerms"][0]["matchFields"][0];
        let nodes = match spec["allNodes"] == true {
            true => "*".into(),
            false => format!("{}={}", field["key"], field["values"]),
        };
        let devices = spec["devices"].as_array().into_iter().flatten();
        let devices: Value = devices.map(|device| device["name"].clone()).collect();
        format!("{} {nodes}: {devices}", spec["pool"]["name"]).replace('"', "")
    };
    specs(node).iter().map(describe).collect()
}

#[test]
fn without_per_device_node_selection_each_device_keeps_its_nodes() {
    let node = Node::start();
    node.api.set_version(35, &["v1"]);
    node.api.drop_fields(PARTITIONABLE);
    let mut publisher = publish_sim(&node, &pools_with_nodes_for_each_device());
    publisher.wait_for_log("turn on the feature gate DRAPartitionableDevices");
    let expected = [
        "empty *: []",
        "mixed metadata.name=[b]: [only-b]",
        "mixed metadata.name=[a]: [a-0,a-1]",
        "mixed *: [any]",
        "plain *: [license]",
    ];
    assert_eq!(reach(&node), expected);

    publisher.respawn();
    wait_until("the second report", || {
        publisher.log().matches("DRAPartitionableDevices").count() == 2
    });
    assert_eq!(node.api.writes("resourceslices"), expected.len());
}

#[test]
fn before_1_35_such_a_pool_keeps_only_devices_that_the_same_nodes_reach() {
    let node = Node::start();
    node.api.drop_fields(PARTITIONABLE);
    let publisher = publish_sim(&node, &pools_with_nodes_for_each_device());
    publisher.wait_for_log("these are left out: only-b, any");
    let expected = [
        "empty *: []",
        "mixed metadata.name=[a]: [a-0,a-1]",
        "plain *: [license]",
    ];
    assert_eq!(reach(&node), expected);
}

#[test]
fn the_partition_type_goes_only_on_slices_whose_devices_consume_counters() {
    let node = Node::start();
    node.api.set_version(37, &["v1"]);
    let (counters, attribute) = (
        json!({"memory": {"value": "1"}}),
        format!("{SUBJECT}/profile"),
    );
    let settings = json!({
        "pool": {
            "partitionTypeAttribute": attribute,
            "sharedCounters": [{"name": "set", "counters": counters}],
        },
        "published": {
            "attributes": {"profile": {"string": "half"}},
            "consumesCounters": [{"counterSet": "set", "counters": counters}],
        },
    });
    let host = node.run_drivers(&[misbehaving(SUBJECT, 2, settings)], &[]);
    let attributes = || -> Vec<_> {
        (specs(&node)
            .iter()
            .map(|spec| spec["partitionTypeAttribute"].clone()))
        .collect()
    };
    node.wait_devices(SUBJECT, 2);
    assert_eq!(attributes(), [Value::Null, json!(attribute)]);

    node.api.drop_fields(PARTITIONABLE);
    node.api.wipe_slices();
    node.api.expire_watches();
    host.wait_for_log("DRAPartitionableDevices");
    assert_eq!(attributes(), [Value::Null]);
    assert_eq!(node.api.device_names(SUBJECT).len(), 2);
}

#[test]
fn slices_never_tell_the_kubelet_to_prepare_without_unpreparing() {
    let node = Node::start();
    node.api.set_version(37, &["v1"]);
    let driver =
        |name, calls: Value| misbehaving(name, 1, json!({"pool": {"skipNodeOperations": calls}}));
    let both = json!(["NodePrepareResources", "NodeUnprepareResources"]);
    let drivers = [
        driver("all.io", json!(["*"])),
        driver("both.io", both.clone()),
        driver("lone.io", json!(["NodeUnprepareResources"])),
    ];
    let host = node.run_drivers(&drivers, &[]);
    wait_until("three slices", || specs(&node).len() == 3);
    let skipped = specs(&node).into_iter();
    let skipped: Vec<_> = skipped
        .map(|spec| spec["skipNodeOperations"].clone())
        .collect();
    assert_eq!(skipped, [json!(["*"]), both, json!([])]);
    host.wait_for_log("skip both calls or neither");
}
