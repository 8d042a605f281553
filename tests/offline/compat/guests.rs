//! The guests that a release bundled, loaded as files by today's host.

use std::fs;

use serde_json::{Value, json};

use super::{Release, items, releases};
use crate::support::host::{Host, Node, SIM, block_on, succeed, wait_for, wait_until, wasdra};

const DRIVER: &str = "old.example.com";

/// Runs the release's driver with the grants that it asks for.
fn run(release: &Release, node: &Node, guest: &str, settings: Value, more: &[&str]) -> Host {
    let (module, settings) = (release.guest(guest), settings.to_string());
    let mut inspect = wasdra();
    inspect.args([
        "inspect",
        &module,
        "--settings-json",
        &settings,
        "-o",
        "json",
    ]);
    let inspected = succeed(inspect.arg("--host-root").arg(node.host_root()));
    let inspected: Value = serde_json::from_str(&inspected).unwrap();
    let grants = node.write("grants.json", inspected["grants"].to_string());
    let guest = ["--module", &module, "--settings-json", &settings];
    node.run(
        &[
            &guest,
            &["--driver-name", DRIVER, "--grants", &grants],
            more,
        ]
        .concat(),
    )
}

fn cdi_text(node: &Node) -> String {
    json!(node.cdi_files()).to_string()
}

#[test]
fn sim_publishes_prepares_and_reports_status() {
    for release in releases() {
        let node = Node::start();
        let settings = json!({
            "count": 2, "attributes": {"model": "A100"}, "status": {"data": {"on": "{node}"}},
        });
        let _host = run(&release, &node, "sim", settings, &[]);
        wait_until("the slices", || {
            node.api.device_names(DRIVER) == ["gpu-0", "gpu-1"]
        });
        let device = &node.api.slices()[0]["spec"]["devices"][0];
        assert_eq!(device["attributes"]["model"], json!({"string": "A100"}));

        let claim = node.claim("c", DRIVER, &["gpu-1"]);
        node.api.edit_claim(&claim, |claim| {
            let opaque = json!({"driver": DRIVER, "parameters": {"speed": "high"}});
            claim["status"]["allocation"]["devices"]["config"] =
                json!([{"source": "FromClaim", "opaque": opaque}]);
        });
        node.prepare(DRIVER, &claim).unwrap();
        let cdi = cdi_text(&node);
        assert!(
            cdi.contains("SIM_DEVICE_GPU_1=gpu-1") && cdi.contains("user_speed=high"),
            "{cdi}"
        );
        wait_until("the device's status", || {
            node.api.claim(&claim)["status"]["devices"][0]["data"]["on"] == "node1"
        });
        node.unprepare(DRIVER, &claim).unwrap();
        assert!(node.cdi_files().is_empty());
    }
}

#[test]
fn sim_selects_and_allocates_as_a_device_plugin() {
    for release in releases() {
        let node = Node::start();
        let settings = json!({"count": 4, "numaNodes": 2});
        let _host = run(
            &release,
            &node,
            "sim",
            settings,
            &["--api", "device-plugin"],
        );
        let plugin = block_on(node.kubelet().resource(&format!("{DRIVER}/gpu"))).unwrap();

        let mut chosen = block_on(plugin.prefer(&["gpu-0", "gpu-2", "gpu-3"], &[], 2)).unwrap();
        chosen.sort();
        assert_eq!(chosen, ["gpu-2", "gpu-3"], "these share a NUMA node");
        let edits = block_on(plugin.allocate(&["gpu-2"])).unwrap();
        assert_eq!(edits.envs["SIM_DEVICE_GPU_2"], "gpu-2");
    }
}

#[test]
fn hostdev_sees_a_device_come_and_gives_its_node() {
    for release in releases() {
        let node = Node::start();
        let stand_ins = json!({"/dev/fuse": {"kind": "char", "major": 10, "minor": 229}});
        node.write("root/.wasdra-devices.json", stand_ins.to_string());
        node.write("root/dev/other", "");
        let paths = json!([{"path": "/dev/fuse", "mountPath": "/dev/inside"}]);
        let settings = json!({
            "rescanSeconds": 86400, "devices": [{"name": "fuse", "groups": [{"paths": paths}]}],
        });
        let _host = run(&release, &node, "hostdev", settings, &[]);
        node.wait_registered(DRIVER);

        node.write("root/dev/fuse", "");
        let device = wait_for("the device", || node.api.device_names(DRIVER).pop());
        node.prepare(DRIVER, &node.claim("c", DRIVER, &[&device]))
            .unwrap();
        let cdi = cdi_text(&node);
        assert!(
            cdi.contains("\"/dev/fuse\"") && cdi.contains("\"/dev/inside\""),
            "{cdi}"
        );
    }
}

#[test]
fn features_labels_the_node() {
    for release in releases() {
        let node = Node::start();
        node.write("root/proc/sys/kernel/osrelease", "6.1.0-18-amd64\n");
        fs::create_dir(node.path("nfd")).unwrap();
        let settings = json!({"sources": ["kernel"]});
        let _host = run(&release, &node, "features", settings, &["--nfd-dir", "nfd"]);
        wait_until("the label", || {
            let labels = fs::read_to_string(node.path(format!("nfd/wasdra-{DRIVER}")));
            labels.is_ok_and(|labels| labels.contains("/kernel-version.major=6\n"))
        });
    }
}

fn with_policy(release: &Release, node: &Node, guest: &str, settings: Value) -> Host {
    let host = node.run(&["--module", "builtin:sim", "--allow-faults"]);
    let (module, settings) = (release.guest(guest), settings.to_string());
    host.cli(&["policy", "load", &module, "--settings-json", &settings]);
    host
}

#[test]
fn rules_fails_calls_hides_devices_and_reports_its_hits() {
    for release in releases() {
        let node = Node::start();
        let rules = json!({"rules": [
            {"point": "prepare", "error": "on fire", "claim": "c", "times": 1},
            {"point": "device", "vanish": true, "device": "gpu-[1-7]"},
        ]});
        let host = with_policy(&release, &node, "rules", rules);
        wait_until("one device is left", || {
            node.api.device_names(SIM) == ["gpu-0"]
        });

        let claim = node.claim("c", SIM, &["gpu-0"]);
        let refusal = node.prepare(SIM, &claim).unwrap_err();
        assert!(format!("{refusal:#}").contains("on fire"), "{refusal:#}");
        node.prepare(SIM, &claim).unwrap();
        assert_eq!(host.json(&["fault", "list"])["faults"][0]["hits"], 1);
    }
}

#[test]
fn chaos_injects_its_faults() {
    for release in releases() {
        let node = Node::start();
        let settings = json!({"percent": 100, "points": ["prepare"], "effects": ["rpc-error"]});
        let host = with_policy(&release, &node, "chaos", settings);

        node.prepare(SIM, &node.claim("c", SIM, &["gpu-0"]))
            .unwrap_err();
        let journal = host.json(&["calls", "--faulted"]);
        let calls = items(&journal["calls"]).iter();
        let effects: Vec<_> = calls.map(|call| &call["faults"][0]["effect"]).collect();
        assert_eq!(effects, ["rpc-error"]);
    }
}
