use serde_json::{Value, json};
use wasdra::internal::model::Health;

use super::hardware::{adapter, pci, usb_controller, vfio_nodes};
use super::{HOSTDEV, empty_machine, plug, unplug};
use crate::support::host::{Host, Node, block_on, wait_for, wait_until};

/// The rescan is a day away, so only events can bring a change.
const RADIOS: &str = "
rescanSeconds: 86400
devices:
- name: radio
  groups:
  - usb: [{vendor: 0403, product: 6001}]
    separate: true
    nodes: [{path: /dev/ttyUSB*, mountPath: /dev/radio}]
";

pub fn run(node: &Node, settings: &str, api: &str) -> Host {
    let file = node.write("settings.yaml", settings);
    node.run(&[
        "--module",
        "builtin:hostdev",
        "--settings",
        &file,
        "--api",
        api,
    ])
}

pub fn wait_devices(node: &Node, count: usize) -> Vec<String> {
    wait_for(&format!("{count} devices in the slices"), || {
        Some(node.api.device_names(HOSTDEV)).filter(|names| names.len() == count)
    })
}

/// What the runtime would put at the one claim's container path, if it could start a container.
fn node_in_cdi_file(node: &Node) -> Option<Value> {
    let (_, file) = node.cdi_files().pop_first()?;
    Some(file["devices"][0]["containerEdits"]["deviceNodes"][0].clone())
}

#[test]
fn hot_plug_reaches_the_slices_by_events_even_in_a_folder_that_is_new() {
    let node = empty_machine();
    let settings = "
rescanSeconds: 86400
devices: [{name: stick, groups: [{usb: [{vendor: 0403, product: 6001}], separate: true}]}]";
    let _host = run(&node, settings, "dra");
    let (first, second) = (adapter("1-1", 2, "AAA"), adapter("1-2", 3, "BBB"));

    plug(&node, &usb_controller(1));
    plug(&node, &first);
    let one = wait_devices(&node, 1);
    plug(&node, &second);
    wait_devices(&node, 2);
    unplug(&node, &second);
    assert_eq!(wait_devices(&node, 1), one);
}

#[test]
fn a_held_adapter_that_vanishes_is_unhealthy_until_it_returns_under_another_path() {
    let node = empty_machine();
    let mine = adapter("1-1", 2, "AAA").tty(0, 0);
    plug(&node, &usb_controller(1));
    plug(&node, &mine);
    let _host = run(&node, RADIOS, "dra");
    let name = wait_devices(&node, 1).remove(0);
    let claim = node.claim("radio", HOSTDEV, &[&name]);
    let answer = node.prepare(HOSTDEV, &claim).unwrap();
    let given = node_in_cdi_file(&node).unwrap();
    assert_eq!(
        [&given["hostPath"], &given["path"]],
        ["/dev/ttyUSB0", "/dev/radio"]
    );
    assert_eq!(given["fileMode"], 0o666);

    let mut reports = block_on(node.dra(HOSTDEV).health()).unwrap();
    let mut wait_health = |wanted| {
        wait_until(&format!("the adapter to be {wanted:?}"), || {
            let report = block_on(reports.next()).unwrap();
            (report.iter()).any(|(id, (health, _))| id.name == name && *health == wanted)
        });
    };
    wait_health(Health::Healthy);

    unplug(&node, &mine);
    plug(&node, &adapter("1-1", 3, "BBB").tty(0, 0));
    wait_health(Health::Unhealthy);
    wait_until("only the other adapter to be offered", || {
        let names = node.api.device_names(HOSTDEV);
        names.len() == 1 && names[0] != name
    });
    wait_until("the CDI file to be withheld", || {
        node.cdi_files().is_empty()
    });

    plug(&node, &adapter("1-4", 4, "AAA").tty(0, 1));
    wait_health(Health::Healthy);
    let given = wait_for("the CDI file", || node_in_cdi_file(&node));
    assert_eq!(
        [&given["hostPath"], &given["path"]],
        ["/dev/ttyUSB1", "/dev/radio"]
    );
    assert!(wait_devices(&node, 2).contains(&name));
    assert_eq!(node.prepare(HOSTDEV, &claim).unwrap(), answer);
}

#[test]
fn adapters_that_swap_paths_at_a_reboot_stay_with_their_claims() {
    let node = empty_machine();
    let pair = |a, b| {
        [
            adapter("1-1", 2, "AAA").tty(0, a),
            adapter("1-2", 3, "BBB").tty(0, b),
        ]
    };
    plug(&node, &usb_controller(1));
    pair(0, 1).iter().for_each(|part| plug(&node, part));
    let mut host = run(&node, RADIOS, "dra");
    let names = wait_devices(&node, 2);
    let claim = node.claim("radio", HOSTDEV, &[&names[0]]);
    node.prepare(HOSTDEV, &claim).unwrap();
    assert_eq!(node_in_cdi_file(&node).unwrap()["hostPath"], "/dev/ttyUSB0");

    host.kill();
    pair(0, 1).iter().for_each(|part| unplug(&node, part));
    pair(1, 0).iter().for_each(|part| plug(&node, part));
    node.reboot();
    host.restart();
    node.prepare(HOSTDEV, &claim).unwrap();
    assert_eq!(node_in_cdi_file(&node).unwrap()["hostPath"], "/dev/ttyUSB1");
    assert_eq!(wait_devices(&node, 2), names);
}

#[test]
fn under_the_device_plugin_api_no_container_restarts_on_a_path_that_changed_hands() {
    let node = empty_machine();
    let mine = adapter("1-1", 2, "AAA").tty(0, 0);
    plug(&node, &usb_controller(1));
    plug(&node, &mine);
    let _host = run(&node, RADIOS, "device-plugin");
    let plugin = block_on(node.kubelet().resource(&format!("{HOSTDEV}/radio"))).unwrap();
    let device = plugin.devices().remove(0);
    assert_eq!(device.numa_nodes, [0]);
    let given = block_on(plugin.allocate(&[&device.id]))
        .unwrap()
        .devices
        .remove(0);
    assert_eq!(
        [given.host_path, given.container_path],
        ["/dev/ttyUSB0", "/dev/radio"]
    );
    assert!(plugin.options().pre_start_required);
    block_on(plugin.pre_start(&[&device.id])).unwrap();

    // The kubelet would give a restarting container /dev/ttyUSB0 again.
    unplug(&node, &mine);
    plug(&node, &adapter("1-1", 3, "BBB").tty(0, 0));
    plug(&node, &adapter("1-4", 4, "AAA").tty(0, 1));
    wait_until("both adapters to be listed", || {
        plugin.devices().iter().filter(|d| d.healthy).count() == 2
    });
    assert!(block_on(plugin.pre_start(&[&device.id])).is_err());
}

#[test]
fn a_half_bound_group_is_explained_by_status_and_found_by_the_rescan_once_it_is_whole() {
    let node = empty_machine();
    let gpu = pci("0000:41:00.0", "10de:20b5", "030200").bound_to("vfio-pci");
    let sound = pci("0000:41:00.1", "10de:1aef", "040300").bound_to("snd_hda_intel");
    for part in [
        gpu.in_iommu_group(7),
        sound.clone().in_iommu_group(7),
        vfio_nodes(7),
    ] {
        plug(&node, &part);
    }
    let settings = "{rescanSeconds: 1, devices: [{name: gpu, groups: [{pci: [{class: 03}]}]}]}";
    let host = run(&node, settings, "dra");
    let status = host.cli(&["status"]);
    assert!(
        status.contains("0000:41:00.1 is bound to snd_hda_intel"),
        "{status}"
    );

    std::fs::remove_file(node.path(format!("root{}/driver", sound.folder))).unwrap();
    wait_devices(&node, 1);
    let attributes = &node.api.slices()[0]["spec"]["devices"][0]["attributes"];
    let address = &attributes["resource.kubernetes.io/pciBusID"];
    assert_eq!(*address, json!({"string": "0000:41:00.0"}));
}
