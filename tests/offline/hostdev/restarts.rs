//! Containers that start again after the node, or the host, has changed.

use serde_json::{Value, json};
use wasdra::internal::adapters::pod_resources::{PluginDevices, Pod};
use wasdra::internal::rehearsal::PluginClient;
use wasdra_harness::folders::repository;

use super::devices::{run, wait_devices};
use super::hardware::{Hardware, adapter, usb_controller};
use super::{HOSTDEV, empty_machine, plug, unplug};
use crate::support::host::{Node, block_on, wait_until};

const LINK: &str = "/dev/serial/by-id/radio";
const KINDS: [&str; 3] = ["link", "folder", "usb"];
const SETTINGS: &str = "
devices:
- {name: link, groups: [{paths: [{path: /dev/serial/by-id/radio}]}]}
- {name: folder, groups: [{paths: [{path: /dev/bus/usb}]}]}
- {name: usb, groups: [{usb: [{vendor: 0403, product: 6001}]}]}
";

fn radio(serial: &str, port: u32, tty: u32) -> Hardware {
    let adapter = adapter(&format!("1-{port}"), port + 1, serial).tty(0, tty);
    adapter.link(LINK, &format!("/dev/ttyUSB{tty}"))
}

fn machine_with(hardware: &Hardware) -> Node {
    let node = empty_machine();
    plug(&node, &usb_controller(1));
    plug(&node, hardware);
    node
}

fn plugin(node: &Node, kind: &str) -> PluginClient {
    block_on(node.kubelet().resource(&format!("{HOSTDEV}/{kind}"))).unwrap()
}

/// Allocates the kind's first device. Gives its ID and the node path in the answer.
fn allocate(node: &Node, kind: &str) -> (String, String) {
    let plugin = plugin(node, kind);
    let id = plugin.devices().remove(0).id;
    let mut answer = block_on(plugin.allocate(&[&id])).unwrap();
    (id, answer.devices.remove(0).host_path)
}

/// The refusal, or nothing.
fn pre_start(plugin: &PluginClient, id: &str) -> String {
    let outcome = block_on(plugin.pre_start(&[id]));
    outcome.map_or_else(|error| format!("{error:#}"), |()| String::new())
}

#[test]
fn a_kept_answer_serves_after_harmless_changes_and_never_leads_to_other_hardware() {
    let first = radio("AAA", 1, 0);
    let node = machine_with(&first);
    let mut host = run(&node, SETTINGS, "device-plugin");
    let [link, folder, usb] = KINDS.map(|kind| allocate(&node, kind));
    assert_eq!(
        [&link.1, &folder.1, &usb.1],
        [LINK, "/dev/bus/usb", "/dev/bus/usb/001/002"]
    );

    host.terminate();
    unplug(&node, &first);
    let moved = radio("AAA", 2, 1);
    plug(&node, &moved);
    plug(&node, &adapter("1-1", 2, "BBB").tty(0, 0));
    node.reboot();
    host.restart();
    assert_eq!(pre_start(&plugin(&node, "link"), &link.0), "");
    assert_eq!(pre_start(&plugin(&node, "folder"), &folder.0), "");
    let refusal = pre_start(&plugin(&node, "usb"), &usb.0);
    assert!(
        refusal.contains("/dev/bus/usb/001/002 now leads to other hardware"),
        "{refusal}"
    );

    // The adapter is known by its new port now, which tells it from one with the same serial number.
    plug(&node, &adapter("1-3", 4, "AAA").tty(0, 2));
    assert_eq!(pre_start(&plugin(&node, "link"), &link.0), "");

    // The settings say what new pods get, and the kubelet keeps what this one got.
    let moved_inside = SETTINGS.replace("/dev/bus/usb}", "/dev/bus/usb, mountPath: /usb}");
    host.cli(&[
        "swap",
        "builtin:hostdev",
        "--settings",
        &node.write("new.yaml", moved_inside),
    ]);
    assert_eq!(pre_start(&plugin(&node, "folder"), &folder.0), "");
}

#[test]
fn a_container_restarts_with_a_renamed_device_but_not_with_one_that_a_fault_hides() {
    let node = machine_with(&radio("A5", 1, 0));
    let settings = node.write("settings.yaml", SETTINGS);
    let flags = [
        "--api",
        "device-plugin",
        "--allow-faults",
        "--settings",
        &settings,
    ];
    let host = node.run(&[&["--module", "builtin:hostdev"], &flags[..]].concat());
    let [link, folder] = ["link", "folder"].map(|kind| plugin(&node, kind));
    let (id, _) = allocate(&node, "link");

    plug(&node, &adapter("1-2", 3, "A5").tty(0, 1));
    let is_offered = |plugin: &PluginClient, id: &str| {
        (plugin.devices().iter()).any(|d| d.id == id && d.healthy)
    };
    wait_until("the twin to rename the adapter", || !is_offered(&link, &id));
    assert_eq!(pre_start(&link, &id), "");

    let (id, _) = allocate(&node, "link");
    let held = PluginDevices {
        resource: format!("{HOSTDEV}/link"),
        ids: vec![id.clone()],
        numa_nodes: Vec::new(),
    };
    let mut pod = Pod::default();
    pod.containers.push(Default::default());
    pod.containers[0].resources.devices.push(held);
    node.kubelet().set_pods(vec![pod]);
    host.cli(&["fault", "add", "device", "--vanish", "--device", &id]);
    wait_until("the fault to hide the adapter", || !is_offered(&link, &id));
    assert!(pre_start(&link, &id).contains("is gone"));

    // Pods that generic-device-plugin admitted go on as they would have there.
    assert_eq!(pre_start(&folder, &"5e".repeat(20)), "");
    for unknown in ["folder-0", "../link"] {
        assert!(pre_start(&folder, unknown).contains("is gone"));
    }
}

#[test]
fn under_dra_the_cdi_file_follows_the_same_changes() {
    let first = radio("A5", 1, 0);
    let node = machine_with(&first);
    let _host = run(&node, SETTINGS, "dra");
    let names = wait_devices(&node, 3);
    let claim = node.claim("c", HOSTDEV, &[&names[0], &names[1]]);
    node.prepare(HOSTDEV, &claim).unwrap();
    let wait_nodes = |wanted: &[&str]| {
        wait_until(&format!("the nodes {wanted:?}"), || {
            let file = node.cdi_files().pop_first().unwrap_or_default().1;
            let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
            let nodes = list(&file["devices"])
                .into_iter()
                .flat_map(|d| list(&d["containerEdits"]["deviceNodes"]));
            let on_node = |node: Value| node.get("hostPath").unwrap_or(&node["path"]).clone();
            nodes.map(on_node).collect::<Value>() == json!(wanted)
        });
    };

    unplug(&node, &first);
    plug(&node, &radio("A5", 2, 1));
    wait_nodes(&["/dev/ttyUSB1", "/dev/bus/usb/001/003"]);
    plug(&node, &adapter("1-1", 2, "A5").tty(0, 0));
    wait_nodes(&[
        "/dev/ttyUSB1",
        "/dev/bus/usb/001/002",
        "/dev/bus/usb/001/003",
    ]);
    assert_eq!(wait_devices(&node, 3), names);
}

#[test]
fn what_the_first_release_allocated_still_starts_after_an_upgrade() {
    let first = radio("AAA", 1, 0);
    let node = machine_with(&first);
    let released = repository().join("tests/released/0.1.0/guests/hostdev.wasm");
    let settings = node.write("settings.yaml", SETTINGS);
    let grants = node.write("grants.yaml", "{read: [/dev, /sys], devices: [/dev]}");
    let mut old = node.run(&[
        "--module",
        released.to_str().unwrap(),
        "--settings",
        &settings,
        "--grants",
        &grants,
        "--driver-name",
        HOSTDEV,
        "--api",
        "device-plugin",
    ]);
    let allocated = KINDS.map(|kind| allocate(&node, kind));
    assert_eq!(allocated[0].1, "/dev/ttyUSB0");
    old.terminate();

    node.start_kubelet();
    let _new = run(&node, SETTINGS, "device-plugin");
    for (kind, (id, _)) in KINDS.iter().zip(&allocated) {
        assert_eq!(pre_start(&plugin(&node, kind), id), "", "{kind}");
    }

    // That answer names the tty itself, so it does not follow the link.
    unplug(&node, &first);
    plug(&node, &radio("AAA", 1, 1));
    node.start_kubelet();
    wait_until("the old answer to be refused", || {
        pre_start(&plugin(&node, "link"), &allocated[0].0).contains("has changed")
    });
    let (id, _) = allocate(&node, "link");
    assert_eq!(pre_start(&plugin(&node, "link"), &id), "");
}
