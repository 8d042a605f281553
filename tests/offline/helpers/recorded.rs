//! `check`, `inspect` and `capture` with a guest that calls helpers.

use std::fs;

use serde_json::{Value, json};
use wasdra_harness::folders::repository;

use super::server::TestHelper;
use super::{SOCKET, assert_says, author, finding, granted, notes, printed, settings};
use crate::support::host::{Node, succeed};

fn driver() -> Value {
    settings(json!({"strict": true, "discover": [{"call": "get"}], "prepare": [{"call": "set"}]}))
}

#[test]
fn check_never_connects_and_inspect_only_with_grants() {
    let node = Node::start();
    let (root, helper) = (
        node.host_root(),
        TestHelper::start(&node.host_root(), SOCKET),
    );
    let report = printed(&mut granted("check", &driver(), &root));
    assert_says(
        &finding(&report, "discover"),
        &["failed", "no recorded call fits", ".wasdra-helpers.json"],
    );

    let asking = settings(json!({"discover": [{"call": "get"}]}));
    assert_says(
        &notes(&mut author("inspect", "inquirer", &asking, &root))[0],
        &["no recorded call fits"],
    );
    assert_eq!(helper.connections(), 0);
}

#[test]
fn a_capture_records_reads_and_leaves_changes_for_the_author_to_complete() {
    let node = Node::start();
    let (helper, tree) = (
        TestHelper::start(&node.host_root(), SOCKET),
        node.path("captured"),
    );
    succeed(granted("capture", &driver(), &node.host_root()).arg(&tree));
    assert!(helper.methods().iter().all(|method| method == "get"));

    let file = tree.join(".wasdra-helpers.json");
    let mut calls: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let expected = json!([
        {"socket": SOCKET, "method": "get", "answer": {"get": {"from": "guest"}}},
        {"socket": SOCKET, "method": "set"},
    ]);
    assert_eq!(calls, expected);
    let check = || printed(&mut author("check", "inquirer", &driver(), &tree));
    assert_says(
        &finding(&check(), "prepare"),
        &["failed", "\"set\"", "has no `answer`"],
    );

    calls[1]["answer"] = json!("done");
    fs::write(&file, calls.to_string()).unwrap();
    assert_says(&finding(&check(), "prepare"), &["passed"]);
}

#[test]
fn the_loop_example_passes_check_with_its_recorded_calls() {
    let root = repository().join("examples/loop/node");
    let disk = json!({"apiVersion": "loop.example.com/v1", "kind": "Disk", "mebibytes": 8});
    let mut check = author("check", "loop", &json!({}), &root);
    let report = printed(check.args(["--strict", "--claim-config", &disk.to_string()]));
    assert_eq!(report["passed"], true, "{report:#}");
    for name in ["validate", "prepare", "unused-grants"] {
        assert_says(&finding(&report, name), &["passed"]);
    }
}
