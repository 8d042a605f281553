//! The `pci` grant, made-up trees that react, and `builtin:sriov`. tests/hardware has a real kernel.

mod effects;
mod grant;
mod sriov;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use crate::support::host::{Host, Node, wasdra};

const REBINDER: &str = "rebinder.example.com";
const CARD: &str = "0000:01:00.0";

const GPU: &str = "0000:41:00.0";
const DISK: &str = "0000:02:00.0";

/// A node with an SR-IOV card, a GPU and a boot disk, whose VFIO nodes come late.
fn machine(writes: Value) -> Node {
    let functions = json!({"total": 7, "device": "10ca", "driver": "igbvf"});
    let cards = json!([
        {"address": CARD, "vendor": "8086", "device": "10c9", "driver": "igb", "functions": functions},
        {"address": GPU, "vendor": "10de", "device": "20b5", "driver": "nouveau"},
        {"address": DISK, "vendor": "8086", "device": "0a54", "driver": "nvme"},
    ]);
    let effects = json!({"pci": {"cards": cards, "nodeDelayMs": 300}, "writes": writes});
    let node = Node::start();
    node.write("root/.wasdra-effects.json", effects.to_string());
    node
}

fn driver_of(node: &Node, address: &str) -> Option<String> {
    let link = node.path(format!("root/sys/bus/pci/devices/{address}/driver"));
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.into())
}

/// Runs `rebinder` with the grants that its settings ask for.
fn run_rebinder(node: &Node, settings: Value) -> Host {
    let mut grants = settings.as_object().unwrap().clone();
    grants.retain(|key, _| ["pci", "read", "write"].contains(&key.as_str()));
    let module = test_guest("rebinder");
    let driver =
        json!({"module": module, "name": REBINDER, "settings": settings, "grants": grants});
    node.run_drivers(&[driver], &[])
}

/// Prepares a claim, and gives the outcome of each step that the guest tried.
fn outputs(node: &Node) -> Vec<String> {
    let claim = node.claim("claim", REBINDER, &["dev-0"]);
    node.prepare(REBINDER, &claim).unwrap();
    let (_, file) = node.cdi_files().pop_first().unwrap();
    let variable = file["devices"][0]["containerEdits"]["env"][0].as_str();
    let outputs = variable.unwrap().strip_prefix("OUTPUTS=").unwrap();
    outputs.split('|').map(String::from).collect()
}

/// Has `rebinder` try the steps in `prepare`. The outcome of each must hold the text beside it.
#[track_caller]
fn assert_outcomes(node: &Node, mut settings: Value, steps: &[(Value, &str)]) {
    settings["prepare"] = steps.iter().map(|(step, _)| json!({"try": step})).collect();
    let _host = run_rebinder(node, settings);
    let outputs = outputs(node);
    assert_eq!(outputs.len(), steps.len());
    for (output, (step, expected)) in outputs.iter().zip(steps) {
        assert!(output.contains(expected), "{step} gave {output}");
    }
}

/// `wasdra ARGS` with these settings, on the node's tree.
fn author(args: &[&str], settings: &Value, node: &Node) -> Command {
    let mut command = wasdra();
    command.args(args).args(["--max-call-time", "2m"]);
    command.arg("--settings-json").arg(settings.to_string());
    command.arg("--host-root").arg(node.host_root());
    command
}
