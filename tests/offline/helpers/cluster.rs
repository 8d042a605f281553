//! The Node's labels, and what the API server supports.

use serde_json::{Value, json};

use super::{assert_says, author, inquirer, notes};
use crate::support::drivers::{LONG_CALLS, SUBJECT, bystander};
use crate::support::host::{Node, wait_until};

fn set_labels(node: &Node, labels: Value) {
    let mut object = node.api.node();
    object["metadata"]["labels"] = labels;
    node.api.put("nodes", object);
}

/// Waits until the published outcome of the first step of `discover` starts so.
#[track_caller]
fn wait_published(node: &Node, start: &str) {
    wait_until(start, || {
        node.api.slices().iter().any(|slice| {
            let outcome = &slice["spec"]["devices"][0]["attributes"]["step0"]["string"];
            outcome
                .as_str()
                .is_some_and(|outcome| outcome.starts_with(start))
        })
    });
}

#[test]
fn a_guest_sees_only_its_granted_labels_and_discovers_again_when_they_change() {
    let node = Node::start();
    set_labels(
        &node,
        json!({"a.io/pool": "one", "a.io.b/x": "hidden", "zone": "hidden"}),
    );
    let driver = inquirer(json!({"nodeLabels": ["a.io"], "discover": ["labels"]}));
    let _host = node.run_drivers(&[driver], LONG_CALLS);
    wait_published(&node, r#"{"a.io/pool":"one"}"#);
    set_labels(&node, json!({"a.io/pool": "two", "zone": "hidden"}));
    wait_published(&node, r#"{"a.io/pool":"two"}"#);
    assert_eq!(node.api.count("WATCH", "nodes"), 1);

    node.api.expire_watches();
    set_labels(&node, json!({}));
    wait_published(&node, "{}");
}

#[test]
fn an_api_server_that_does_not_answer_is_an_error_and_never_no_labels() {
    let node = Node::start();
    set_labels(&node, json!({"a.io/pool": "one"}));
    node.api.fail("WATCH", "nodes", 403, usize::MAX);
    let driver = inquirer(json!({"nodeLabels": ["a.io"], "discover": ["labels"]}));
    let host = node.run_drivers(&[driver], LONG_CALLS);
    host.wait_for_log("failed: cannot learn the Node's labels: the API server answered 403");
    node.api.heal();
    wait_published(&node, r#"{"a.io/pool":"one"}"#);

    node.api.set_down(true);
    host.wait_for_log("failed: cannot learn the Node's labels: no answer from the API server");
    assert!(!host.log().contains("discovered {}"));
}

#[test]
fn a_host_watches_no_node_for_guests_without_the_grant() {
    let node = Node::start();
    let host = node.run_drivers(
        &[bystander(1), inquirer(json!({"discover": ["labels"]}))],
        LONG_CALLS,
    );
    host.wait_for_log("the guest has no `nodeLabels` grant");
    node.wait_devices(SUBJECT, 1);
    assert_eq!(node.api.count("WATCH", "nodes"), 0);
}

#[test]
fn a_guest_that_asks_for_more_labels_than_are_granted_is_refused() {
    let node = Node::start();
    let mut driver = inquirer(json!({"nodeLabels": ["a.io"]}));
    driver["grants"] = json!({"nodeLabels": ["a.io/pool"], "labels": ["a.io"]});
    node.configure(&[driver]);
    assert_says(
        &node.run_fails(&["--config", "config.json"]),
        &["asks for more", "nodeLabels"],
    );
}

#[test]
fn a_guest_learns_the_version_and_which_fields_the_server_keeps_or_drops() {
    for (dropped, outcomes) in [
        (&["taints"][..], "plain 1.35 Some(false) None"),
        (&[], "tainted 1.35 Some(true) None"),
    ] {
        let node = Node::start();
        node.api.set_version(35, &["v1"]);
        node.api.drop_fields(dropped);
        let steps = json!(["taintIfKept", "version", {"keeps": "DRADeviceTaints"}, {"keeps": "DRAConsumableCapacity"}]);
        let host = node.run_drivers(&[inquirer(json!({ "discover": steps }))], LONG_CALLS);
        host.wait_for_log("discovered tainted 1.35 None None");
        host.wait_for_log(&format!("discovered {outcomes}"));
    }
}

#[test]
fn an_author_gives_labels_and_a_version_as_flags() {
    let node = Node::start();
    let settings = json!({"nodeLabels": ["a.io"], "discover": ["labels", "version"]});
    let mut inspect = author("inspect", "inquirer", &settings, &node.host_root());
    inspect.args([
        "--node-label",
        "a.io/pool=one",
        "--node-label",
        "zone=hidden",
        "--kubernetes",
        "1.32",
    ]);
    assert_eq!(notes(&mut inspect), [r#"{"a.io/pool":"one"}"#, "1.32"]);
}
