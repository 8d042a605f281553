//! `builtin:hostdev` with USB serial adapters that are really pulled and plugged.

use std::path::Path;

use serde_json::json;
use wasdra_harness::machine::ask_qemu;

use crate::support::host::{Node, wait_until};
use crate::{given_nodes, run};

const HOSTDEV: &str = "hostdev.wasdra.local";

/// Plugs in an adapter with this serial number, and waits for the node that it must get.
fn plug(serial: &str, tty: &str) {
    let line = format!("line-{serial}-{tty}");
    ask_qemu(&format!("chardev-add null,id={line}"));
    ask_qemu(&format!(
        "device_add usb-serial,id={serial},serial={serial},chardev={line},always-plugged=on"
    ));
    wait_until(tty, || Path::new("/dev").join(tty).exists());
}

pub fn a_held_adapter_is_followed_to_another_number() {
    plug("mine", "ttyUSB0");
    let group = json!({
        "usb": [{"vendor": "0403", "product": "6001"}],
        "separate": true,
        "nodes": [{"path": "/dev/ttyUSB*", "mountPath": "/dev/radio"}],
    });
    // The rescan is a day away, so only the kernel's events can bring a change.
    let settings =
        json!({"rescanSeconds": 86400, "devices": [{"name": "radio", "groups": [group]}]});
    let node = Node::start();
    let _host = run(&node, "builtin:hostdev", &settings);
    node.wait_devices(HOSTDEV, 1);
    let name = node.api.device_names(HOSTDEV).remove(0);
    let claim = node.claim("radio", HOSTDEV, &[&name]);
    let answer = node.prepare(HOSTDEV, &claim).unwrap();
    assert_eq!(given_nodes(&node), ["/dev/ttyUSB0"]);

    ask_qemu("device_del mine");
    node.wait_devices(HOSTDEV, 0);
    plug("other", "ttyUSB0");
    node.wait_devices(HOSTDEV, 1);
    assert_ne!(node.api.device_names(HOSTDEV)[0], name);
    wait_until("the CDI file to be withheld", || {
        node.cdi_files().is_empty()
    });

    plug("mine", "ttyUSB1");
    wait_until("the claim to get the new node", || {
        given_nodes(&node) == ["/dev/ttyUSB1"]
    });
    node.wait_devices(HOSTDEV, 2);
    assert!(node.api.device_names(HOSTDEV).contains(&name));
    assert_eq!(node.prepare(HOSTDEV, &claim).unwrap(), answer);
}
