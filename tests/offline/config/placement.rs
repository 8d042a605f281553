//! `nodeSelector` and `overrides`, on a host whose Node changes.

use serde_json::{Value, json};

use crate::support::host::{Host, Node, wait_until};

const DRIVER: &str = "a.io";

pub(super) fn set_labels(node: &Node, labels: Value) {
    let mut object = node.api.node();
    object["metadata"]["labels"] = labels;
    node.api.put("nodes", object);
}

fn sim(keys: Value) -> Value {
    let mut entry = json!({"module": "builtin:sim", "name": DRIVER, "settings": {"count": 1}});
    (entry.as_object_mut().unwrap()).extend(keys.as_object().unwrap().clone());
    entry
}

fn in_pool(pool: &str, settings: Value) -> Value {
    json!({"nodeSelector": {"pool": pool}, "settings": settings})
}

#[track_caller]
fn wait_problems(host: &Host, reasons: &[&str]) {
    wait_until(&format!("the problems {reasons:?}"), || {
        let status = host.json(&["status"]);
        let problems = status["problems"].as_array().unwrap().iter();
        problems.map(|problem| &problem["reason"]).eq(reasons)
    });
}

#[test]
fn a_change_of_labels_swaps_with_no_gap_and_keeps_the_last_good_version() {
    let node = Node::start();
    let overrides = [
        in_pool("b", json!({"count": 2})),
        in_pool("c", json!({"cuont": 3})),
    ];
    let mut host = node.run_drivers(&[sim(json!({"overrides": overrides}))], &[]);
    node.wait_devices(DRIVER, 1);
    let held = node.claim("held", DRIVER, &["gpu-0"]);
    node.prepare(DRIVER, &held).unwrap();
    node.api.fewest_slices();

    set_labels(&node, json!({"pool": "b"}));
    node.wait_devices(DRIVER, 2);
    host.wait_for_log("this node runs drivers[0].overrides[0]");
    set_labels(&node, json!({"pool": "c"}));
    wait_problems(&host, &["LoadFailed"]);
    assert!(
        host.cli(&["status"])
            .contains("drivers[0].overrides[1].settings")
    );
    assert_eq!(node.kubelet().times_registered(DRIVER), 1);
    assert_eq!(node.api.fewest_slices(), 1);

    host.restart();
    let later = node.claim("later", DRIVER, &["gpu-1"]);
    wait_until("a prepare", || node.prepare(DRIVER, &later).is_ok());
    set_labels(&node, json!({}));
    node.wait_devices(DRIVER, 1);
    wait_problems(&host, &[]);
    node.unprepare(DRIVER, &held).unwrap();
}

#[test]
fn a_driver_comes_and_goes_with_its_label_and_stays_for_its_claims() {
    let node = Node::start();
    node.configure(&[sim(json!({"nodeSelector": {"hardware": "widget"}}))]);
    let host = node.run(&["--config", "config.json"]);
    let drivers = || host.json(&["status"])["drivers"].take();
    assert_eq!(drivers(), json!([]));

    set_labels(&node, json!({"hardware": "widget"}));
    node.wait_devices(DRIVER, 1);
    let held = node.claim("held", DRIVER, &["gpu-0"]);
    node.prepare(DRIVER, &held).unwrap();

    set_labels(&node, json!({"hardware": "other"}));
    node.wait_devices(DRIVER, 0);
    assert_eq!(drivers()[0]["retiring"], true);
    node.unprepare(DRIVER, &held).unwrap();
    wait_until("the driver to go", || drivers() == json!([]));
}

#[test]
fn a_new_host_takes_over_a_retiring_driver_when_the_old_one_goes() {
    let node = Node::start();
    set_labels(&node, json!({"hardware": "widget"}));
    node.configure(&[sim(json!({"nodeSelector": {"hardware": "widget"}}))]);
    let run = |pod| node.run(&["--config", "config.json", "--pod-uid", pod]);
    let mut old = run("old");
    node.wait_devices(DRIVER, 1);
    let held = node.claim("held", DRIVER, &["gpu-0"]);
    node.prepare(DRIVER, &held).unwrap();
    set_labels(&node, json!({}));
    node.wait_devices(DRIVER, 0);

    let new = run("new");
    assert!(old.terminate().success());
    wait_until("the new host to take over", || {
        new.json(&["status"])["drivers"][0]["retiring"] == true
    });
    wait_until("an unprepare", || node.unprepare(DRIVER, &held).is_ok());
}

#[test]
fn labels_that_cannot_be_read_are_not_taken_for_none() {
    let node = Node::start();
    set_labels(&node, json!({"pool": "b"}));
    let selective =
        json!({"nodeSelector": {"pool": "b"}, "overrides": [in_pool("b", json!({"count": 2}))]});
    let mut host = node.run_drivers(&[sim(selective)], &[]);
    node.wait_devices(DRIVER, 2);

    node.api.fail("WATCH", "nodes", 403, usize::MAX);
    node.api.expire_watches();
    wait_problems(&host, &["NodeLabelsUnknown"]);
    host.restart();
    wait_problems(&host, &["LoadFailed"]);
    let status = host.cli(&["status"]);
    assert!(
        status.contains("keeps its last good version: cannot read the labels"),
        "{status}"
    );
    let claim = node.claim("meanwhile", DRIVER, &["gpu-1"]);
    wait_until("a prepare", || node.prepare(DRIVER, &claim).is_ok());

    node.api.heal();
    wait_problems(&host, &[]);
    assert_eq!(node.api.device_names(DRIVER).len(), 2);
}

#[test]
fn a_canary_by_percent_needs_no_labels_and_has_a_way_back() {
    let node = Node::start();
    let canary = |percent| {
        [sim(
            json!({"overrides": [{"percent": percent, "settings": {"count": 2}}]}),
        )]
    };
    // The name node1 hashes to 15.
    let _host = node.run_drivers(&canary(15), &[]);
    node.wait_devices(DRIVER, 1);
    for (percent, devices) in [(16, 2), (0, 1)] {
        node.configure(&canary(percent));
        node.wait_devices(DRIVER, devices);
    }
    assert_eq!(node.api.count("WATCH", "nodes"), 0);
}
