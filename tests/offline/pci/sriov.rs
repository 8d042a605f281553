//! `builtin:sriov` on the model of the bus.

use std::fs;

use serde_json::{Value, json};

use super::{CARD, author, driver_of, machine};
use crate::support::host::succeed;

const SRIOV: &str = "sriov.wasdra.local";
const FIRST: &str = "0000:01:10.0";

fn settings(functions: u32) -> Value {
    json!({"cards": [{"vendor": "8086", "device": "10c9", "functions": functions}]})
}

#[test]
fn it_passes_check_on_the_copy_on_the_tree_itself_and_on_a_capture() {
    let (node, captured) = (machine(json!([])), machine(json!([])));
    let check = |node, flags: &[&str]| {
        let mut check = author(&["check", "builtin:sriov", "--strict"], &settings(2), node);
        let report = succeed(check.args(flags).args(["-o", "json"]));
        let report: Value = serde_json::from_str(&report).unwrap();
        let mut checks = report["checks"].as_array().unwrap().iter();
        assert!(
            checks.all(|check| check["outcome"] == "passed"),
            "{report:#}"
        );
    };
    check(&node, &[]);
    check(&node, &["--write-to-node"]);
    assert_eq!(driver_of(&node, FIRST), None);
    assert_eq!(driver_of(&node, CARD).unwrap(), "igb");

    // A real node declares nothing, so the capture must hold all that the model needs.
    fs::remove_file(node.path("root/.wasdra-effects.json")).unwrap();
    fs::remove_dir_all(captured.host_root()).unwrap();
    let folder = captured.host_root().display().to_string();
    succeed(&mut author(
        &["capture", "builtin:sriov", &folder],
        &settings(2),
        &node,
    ));
    check(&captured, &[]);
}

#[test]
fn the_number_of_functions_changes_only_after_the_last_claim() {
    let node = machine(json!([]));
    let file = node.write("settings.json", settings(2).to_string());
    let host = node.run(&["--module", "builtin:sriov", "--settings", &file]);
    node.wait_devices(SRIOV, 2);
    let claim = node.claim("vm", SRIOV, &["vf-0000-01-00-0-0"]);
    node.prepare(SRIOV, &claim).unwrap();

    let swap = [
        "swap",
        "builtin:sriov",
        "--settings-json",
        &settings(4).to_string(),
    ];
    let refusal = host.cli_fails(&swap);
    assert!(refusal.contains("the claim default/vm holds"), "{refusal}");
    assert_eq!(driver_of(&node, FIRST).unwrap(), "vfio-pci");

    node.unprepare(SRIOV, &claim).unwrap();
    assert_eq!(driver_of(&node, FIRST).unwrap(), "igbvf");
    host.cli(&swap);
    node.wait_devices(SRIOV, 4);
}
