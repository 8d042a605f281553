//! `wasdra check` on drivers with CPUs and links, which needs no root and no runtime.

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use super::add_hardware;
use crate::support::host::wasdra;

fn check(module: &str, settings: Value, flags: &[&str]) -> String {
    let root = tempfile::tempdir().unwrap();
    add_hardware(root.path());
    let mut check = wasdra();
    check.args([
        "check",
        module,
        "--max-call-time",
        "2m",
        "--settings-json",
        &settings.to_string(),
    ]);
    let output = check
        .args(flags)
        .arg("--host-root")
        .arg(root.path())
        .output()
        .unwrap();
    assert!(root.path().join("sys/class/net/lent0").exists());
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn the_report_says_what_a_device_gives() {
    let report = check("builtin:cpu", json!({"reserved": 0}), &["--strict"]);
    assert!(
        report.contains("gets the CPUs 1, and the device stays listed")
            && report.contains(": 20 passed"),
        "{report}"
    );
    let report = check("builtin:net", json!({"links": ["*"]}), &["--strict"]);
    assert!(
        report.contains("eth0 is left out: it carries the node's default route"),
        "{report}"
    );
    assert!(
        report.contains("gets the link lent0 as lent0") && report.contains(": 20 passed"),
        "{report}"
    );
}

#[test]
fn a_driver_that_forgets_a_link_in_a_pod_fails() {
    let settings = json!({"grants": {"link": "lent*"}, "edits": {"link": "lent0"}});
    let report = check(
        test_guest("editor").to_str().unwrap(),
        settings,
        &["--max-devices", "1"],
    );
    assert!(
        report.contains("no longer offers") && report.contains("1 failed"),
        "{report}"
    );
}

#[test]
fn the_host_refuses_an_address_that_the_guest_allows_and_the_operator_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, content: Value| {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
        folder.path().join(name).display().to_string()
    };
    let grants = file(
        "grants",
        json!({"read": ["/sys"], "links": [{"name": "lent0", "addresses": ["10.1.0.0/16"]}]}),
    );
    let config = json!({"addresses": ["10.2.0.1/16"]}).to_string();
    let flags = [
        "--grants",
        &grants,
        "--partial-grants",
        "--claim-config",
        &config,
    ];
    let report = check(
        "builtin:net",
        json!({"links": ["lent*"], "addresses": ["10.0.0.0/8"]}),
        &flags,
    );
    assert!(
        report.contains("10.2.0.1/16 is outside the granted ranges: 10.1.0.0/16"),
        "{report}"
    );
}
