//! Whatever is offered can be allocated.

use serde_json::{Value, json};

use super::hardware::{Hardware, adapter, usb_controller};
use super::{HOSTDEV, empty_machine, fuse, plug};
use crate::support::drivers::misbehaving;
use crate::support::host::{Node, block_on, wait_for};

/// Each kind, with its one path and what `status` says if it is left out.
fn kinds() -> Vec<(&'static str, Value, Option<&'static str>)> {
    let mount =
        |path: &str, read_only| json!({"path": path, "type": "Mount", "readOnly": read_only});
    vec![
        ("fuse", json!({"path": "/dev/fuse"}), None),
        ("dbus", mount("/var/run/dbus", false), None),
        ("sysfs", mount("/sys/bus/usb/devices/1-*", false), None),
        (
            "planted",
            json!({"path": "/opt/cache/link", "target": "/dev/fuse"}),
            None,
        ),
        ("cache", mount("/opt/cache", false), None),
        ("own-files", mount("/run", true), Some("wasdra's own files")),
        (
            "nested",
            mount("/opt/cache/below", true),
            Some("a writable mount"),
        ),
        (
            "theirs",
            mount("/data/below", true),
            Some("a writable mount"),
        ),
        ("bus", mount("/dev/bus/usb/001", false), None),
        (
            "nodes",
            json!({"path": "/dev/bus/usb"}),
            Some("a writable mount"),
        ),
    ]
}

fn machine() -> Node {
    let node = empty_machine();
    for file in ["run/dbus/socket", "opt/cache/below/file", "data/below/file"] {
        node.write(&format!("root/{file}"), "");
    }
    let links = Hardware::default()
        .link("/var/run", "/run")
        .link("/opt/cache/link", "/dev/fuse");
    for part in [fuse(), usb_controller(1), adapter("1-1", 2, "AAA"), links] {
        plug(&node, &part);
    }
    node
}

#[test]
fn what_the_host_would_refuse_is_left_out_with_a_note_and_all_else_is_allocated() {
    for api in ["dra", "device-plugin"] {
        let node = machine();
        let kind =
            |(name, path, _)| json!({"name": name, "groups": [{"count": 2, "paths": [path]}]});
        let settings = json!({"rescanSeconds": 1, "devices": kinds().into_iter().map(kind).collect::<Value>()});
        let other = json!({"grants": {"mounts": [{"path": "/data", "writable": true}]}});
        let hostdev =
            json!({"name": HOSTDEV, "module": "builtin:hostdev", "api": api, "settings": settings});
        node.configure(&[misbehaving("other.example.com", 1, other), hostdev]);
        let mut host = node.spawn_configured(&[]);
        host.wait_serving();
        let status = wait_for("the other driver's mount to count", || {
            Some(host.cli(&["status"])).filter(|status| status.contains("\"/data/below\""))
        });

        for (name, _, refusal) in kinds() {
            let prefix = format!("{name}-");
            let note = (status.lines())
                .find(|line| line.contains(&prefix) && line.contains("is left out"));
            assert_eq!(note.is_some(), refusal.is_some(), "{name}\n{status}");
            if let Some((note, words)) = note.zip(refusal) {
                assert!(note.contains(words), "{note}");
            } else if api == "dra" {
                let device = wait_for(name, || {
                    (node.api.device_names(HOSTDEV).into_iter())
                        .find(|device| device.starts_with(&prefix))
                });
                node.prepare(HOSTDEV, &node.claim(name, HOSTDEV, &[&device]))
                    .unwrap();
            } else {
                let plugin =
                    block_on(node.kubelet().resource(&format!("{HOSTDEV}/{name}"))).unwrap();
                let id = plugin.devices().remove(0).id;
                let answer = block_on(plugin.allocate(&[&id])).unwrap();
                block_on(plugin.pre_start(&[&id])).unwrap();
                if name == "planted" {
                    // A container could repoint this link between the host's check and the runtime.
                    assert_eq!(answer.devices[0].host_path, "/dev/fuse");
                    assert!(
                        status.contains("/opt/cache/link lies in a writable mount"),
                        "{status}"
                    );
                }
            }
        }
        let devices = host.json(&["status", "--driver", HOSTDEV])["drivers"][0]["devices"].take();
        assert_eq!(
            devices.as_array().unwrap().len(),
            if api == "dra" { 12 } else { 6 }
        );
        assert!(!json!(node.api.slices()).to_string().contains("Planned"));
        assert_eq!(
            status.contains("only root can open /dev/fuse"),
            api != "dra",
            "{status}"
        );
    }
}
