//! The `validate` export, as `check` calls it.

use serde_json::json;
use wasdra_harness::folders::repository;

use super::{SOCKET, assert_says, author, finding, printed, settings};
use crate::support::host::Node;

#[test]
fn validate_reaches_no_file_helper_or_fact() {
    let node = Node::start();
    node.write("root/data", "secret");
    node.write(
        "root/.wasdra-helpers.json",
        json!([{"socket": SOCKET, "method": "get", "answer": 1}]).to_string(),
    );
    let steps = json!([{"read": "/data"}, {"call": "get"}, "labels", "version"]);
    let settings = settings(json!({"nodeLabels": ["example.com"], "validate": steps}));
    let report = printed(
        author("check", "inquirer", &settings, &node.host_root()).args(["--claim-config", "{}"]),
    );
    assert_says(&finding(&report, "validate"), &["passed", "it rejects 0"]);
}

#[test]
fn check_fails_a_validate_that_crashes() {
    let node = Node::start();
    let report = printed(&mut author(
        "check",
        "inquirer",
        &json!({"validate": ["panic"]}),
        &node.host_root(),
    ));
    assert_says(
        &finding(&report, "validate"),
        &["failed", "crashed in validate", "on purpose"],
    );
    assert_eq!(report["passed"], false);
}

#[test]
fn check_fails_a_validate_that_rejects_the_claim_config_and_names_the_field() {
    let disk = json!({"apiVersion": "loop.example.com/v1", "kind": "Disk", "mebibytes": 0});
    let mut check = author(
        "check",
        "loop",
        &json!({}),
        &repository().join("examples/loop/node"),
    );
    let report = printed(check.args(["--claim-config", &disk.to_string()]));
    assert_says(
        &finding(&report, "validate"),
        &["failed", "mebibytes: must be at least 1"],
    );
}
