//! An operator grants less than a guest asks for, and grants that hold `**`.

use std::fs;

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use super::written_edits;
use crate::support::drivers::{SUBJECT, misbehaving};
use crate::support::host::Node;

const FILES: [&str; 3] = ["/sys/a/b/numa", "/sys/numa", "/sys/a/secret"];

fn machine() -> Node {
    let node = Node::start();
    for file in FILES {
        node.write(&format!("root{file}"), "content");
    }
    node
}

/// Asks for all of `/sys` and `/data`, and tries to read each of the files.
fn greedy() -> Value {
    let steps = FILES.map(|file| json!({"try": {"read": file}}));
    json!({"grants": {"read": ["/sys"], "write": ["/data"]}, "prepare": steps})
}

fn narrow() -> Value {
    json!({"read": ["/sys/**/numa", "/etc"]})
}

#[track_caller]
fn assert_only_the_secret_was_denied(node: &Node) {
    let edits = written_edits(node);
    let variables = edits["env"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str);
    let outputs: Vec<_> = variables
        .filter(|text| text.starts_with("OUTPUT_"))
        .collect();
    assert_eq!(outputs.len(), 3, "{edits}");
    for (output, words) in outputs.iter().zip(["content", "content", "denied"]) {
        assert!(output.contains(words), "{output}");
    }
}

#[test]
fn the_flag_runs_the_guest_without_the_rest_and_a_swap_gets_no_more() {
    let node = machine();
    let (module, settings) = (test_guest("misbehave"), greedy().to_string());
    let (module, grants) = (
        module.to_str().unwrap(),
        node.write("grants.json", narrow().to_string()),
    );
    let flags = [
        "--module",
        module,
        "--driver-name",
        SUBJECT,
        "--settings-json",
        &settings,
        "--grants",
        &grants,
    ];
    assert!(
        node.run_fails(&flags)
            .contains("asks for more than it is granted")
    );

    let host = node.run(&[&flags[..], &["--partial-grants"]].concat());
    let withheld = json!({"read": ["/sys"], "write": ["/data"]});
    assert_eq!(
        host.json(&["status"])["drivers"][0]["withheldGrants"],
        withheld
    );
    assert!(
        host.cli(&["status"])
            .contains(&format!("Withheld  {withheld}"))
    );
    host.wait_for_log("withheld from");

    host.cli(&["swap", module]);
    node.prepare(SUBJECT, &node.claim("a", SUBJECT, &["dev-0"]))
        .unwrap();
    assert_only_the_secret_was_denied(&node);
}

#[test]
fn a_kept_version_keeps_the_narrowed_grants() {
    let node = machine();
    let mut entry = misbehaving(SUBJECT, 1, greedy());
    let whole = entry.clone();
    (entry["grants"], entry["partialGrants"]) = (narrow(), true.into());
    let mut host = node.run_drivers(&[entry], &[]);
    let claim = node.claim("a", SUBJECT, &["dev-0"]);
    node.prepare(SUBJECT, &claim).unwrap();
    let version = fs::read_dir(node.ledger(SUBJECT).join("versions"))
        .unwrap()
        .next();
    let version: Value =
        serde_json::from_slice(&fs::read(version.unwrap().unwrap().path()).unwrap()).unwrap();
    assert_eq!(version["grants"], json!({"read": ["/sys/**/numa"]}));

    host.terminate();
    node.reboot();
    node.configure(&[whole]);
    host.restart();
    node.prepare(SUBJECT, &claim).unwrap();
    assert_only_the_secret_was_denied(&node);
    assert!(host.json(&["status"])["drivers"][0]["withheldGrants"].is_null());
}
