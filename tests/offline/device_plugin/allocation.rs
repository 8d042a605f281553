//! From the kubelet's choice of devices to the start of a container.

use std::fs;
use std::thread;

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use super::{GPU, one_gpu, plugin, sim};
use crate::support::host::{Host, Node, block_on, wait_until};

const SCRIPTED: &str = "scripted.example.com/device";

/// Runs the scripted test guest, which offers `dev-0` and `dev-1`, with the grants that it asks for.
fn scripted(node: &Node, settings: Value) -> Host {
    let driver = json!({
        "module": test_guest("misbehave"),
        "name": "scripted.example.com",
        "api": "device-plugin",
        "grants": settings.get("grants"),
        "settings": settings,
    });
    let config = node.write("config.json", json!({"drivers": [driver]}).to_string());
    node.run(&["--config", &config])
}

#[test]
fn the_guest_selects_among_the_free_devices_in_its_own_order() {
    let node = Node::start();
    let _host = sim(&node, json!({"count": 4, "numaNodes": 2}), &[]);
    let gpus = plugin(&node, GPU);
    let prefer = |available: &[&str], required: &[&str], count| {
        let mut chosen = block_on(gpus.prefer(available, required, count))?;
        chosen.sort();
        anyhow::Ok(chosen)
    };
    let all = ["gpu-3", "gpu-1", "gpu-2", "gpu-0"];

    assert_eq!(prefer(&all, &[], 1).unwrap(), ["gpu-0"]);
    // The simulator keeps to one NUMA node.
    assert_eq!(prefer(&all[..3], &[], 2).unwrap(), ["gpu-2", "gpu-3"]);
    assert_eq!(prefer(&all, &["gpu-3"], 2).unwrap(), ["gpu-2", "gpu-3"]);
    for count in [-1, 0, 5] {
        let refusal = prefer(&all, &[], count).unwrap_err().to_string();
        assert!(refusal.contains("cannot choose"), "{refusal}");
    }
}

#[test]
fn allocate_needs_neither_cdi_nor_an_api_server() {
    let node = Node::start();
    let settings = json!({"count": 2, "replicas": 2}).to_string();
    let mut command = node.command(&["--module", "builtin:sim", "--api", "device-plugin"]);
    command
        .args(["--settings-json", &settings])
        .env_remove("KUBECONFIG")
        .env("HOME", node.path("home"));
    let _host = node.spawn_command(command);
    let gpus = plugin(&node, GPU);

    let edits = block_on(gpus.allocate(&["gpu-1.1", "gpu-1", "gpu-0"])).unwrap();

    assert_eq!(
        json!(edits.envs),
        json!({"SIM_DEVICE_GPU_0": "gpu-0", "SIM_DEVICE_GPU_1": "gpu-1"})
    );
    assert!(edits.cdi_devices.is_empty() && node.cdi_files().is_empty());
    assert!(node.api.requests().is_empty());
    let refusal = block_on(gpus.allocate(&["../gpu-7"]))
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("is gone"), "{refusal}");
}

#[test]
fn device_nodes_and_mounts_are_carried_and_a_group_is_an_error() {
    let node = Node::start();
    node.write("root/dev/card", "");
    node.write(
        "root/.wasdra-devices.json",
        r#"{"/dev/card": {"kind": "char", "major": 1, "minor": 3}}"#,
    );
    fs::create_dir_all(node.host_root().join("opt/lib")).unwrap();
    let mut settings = json!({
        "grants": {"devices": ["/dev/card"], "mounts": [{"path": "/opt/lib"}], "groups": [44]},
        "edits": {
            "deviceNodes": [{"path": "/dev/card", "containerPath": "/dev/x", "permissions": "rw"}],
            "mounts": [{"path": "/opt/lib", "containerPath": "/lib/x"}],
        },
    });
    let host = scripted(&node, settings.clone());
    let devices = plugin(&node, SCRIPTED);

    let edits = json!(block_on(devices.allocate(&["dev-0", "dev-1"])).unwrap());
    assert_eq!(
        edits["devices"],
        json!([{"hostPath": "/dev/card", "containerPath": "/dev/x", "permissions": "rw"}])
    );
    assert_eq!(
        edits["mounts"],
        json!([{"hostPath": "/opt/lib", "containerPath": "/lib/x", "readOnly": true}])
    );

    settings["edits"]["groups"] = json!([44]);
    let guest = test_guest("misbehave");
    host.cli(&[
        "swap",
        guest.to_str().unwrap(),
        "--settings-json",
        &settings.to_string(),
    ]);
    let refusal = block_on(devices.allocate(&["dev-0"]))
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("cannot carry the additional group 44"),
        "{refusal}"
    );
}

#[test]
fn a_container_does_not_start_with_a_device_that_changed_while_no_host_ran() {
    let node = Node::start();
    let mut host = scripted(&node, json!({"fingerprint": "{boot}"}));
    block_on(plugin(&node, SCRIPTED).allocate(&["dev-0"])).unwrap();

    host.terminate();
    node.start_kubelet();
    host.restart();
    block_on(plugin(&node, SCRIPTED).pre_start(&["dev-0"])).unwrap();

    host.kill();
    node.reboot();
    host.restart();
    let devices = plugin(&node, SCRIPTED);
    let refusal = block_on(devices.pre_start(&["dev-1", "dev-0"]))
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("dev-0 has changed since it was allocated"),
        "{refusal}"
    );

    block_on(devices.allocate(&["dev-0"])).unwrap();
    block_on(devices.pre_start(&["dev-0"])).unwrap();
}

#[test]
fn a_change_that_no_event_has_told_of_is_found_before_the_container_starts() {
    let node = Node::start();
    let _host = scripted(&node, json!({"fingerprint": "{random}"}));
    let devices = plugin(&node, SCRIPTED);
    block_on(devices.allocate(&["dev-0"])).unwrap();

    let refusal = block_on(devices.pre_start(&["dev-0"]))
        .unwrap_err()
        .to_string();

    assert!(refusal.contains("has changed"), "{refusal}");
}

#[test]
fn each_call_about_devices_can_be_failed_by_device_and_is_journalled() {
    let node = Node::start();
    let host = sim(&node, json!({"count": 2}), &["--allow-faults"]);
    let gpus = plugin(&node, GPU);
    let call = |point, id| match point {
        "preferred-allocation" => block_on(gpus.prefer(&[id], &[], 1)).map(drop),
        "allocate" => block_on(gpus.allocate(&[id])).map(drop),
        _ => block_on(gpus.pre_start(&[id])),
    };

    for point in ["preferred-allocation", "allocate", "pre-start"] {
        host.cli(&[
            "fault", "add", point, "--error", "on cue", "--device", "gpu-1",
        ]);
        call(point, "gpu-0").unwrap();
        assert_eq!(call(point, "gpu-1").unwrap_err().to_string(), "on cue");

        let calls = host.json(&["calls", "--point", point])["calls"].take();
        assert_eq!(
            [&calls[0]["outcome"], &calls[1]["outcome"]],
            ["ok", "error"]
        );
        assert_eq!(calls[1]["request"]["resource"], GPU);
        assert!(calls[1]["request"].to_string().contains("gpu-1"));
    }
}

#[test]
fn a_held_allocate_does_not_keep_the_host_from_stopping() {
    let node = Node::start();
    let mut host = sim(&node, one_gpu(), &["--allow-faults"]);
    let gpus = plugin(&node, GPU);
    host.cli(&["fault", "add", "allocate", "--hold"]);

    thread::scope(|scope| {
        let call = scope.spawn(|| block_on(gpus.allocate(&["gpu-0"])));
        host.cli(&[
            "calls",
            "--point",
            "allocate",
            "--outcome",
            "held",
            "--wait",
        ]);
        assert!(host.terminate().success());
        wait_until("the call to end", || call.is_finished());
    });
    assert!(!host.log().contains("stopped waiting for calls"));
    assert!(crate::kubelet::host_sockets(&node).is_empty());
}
