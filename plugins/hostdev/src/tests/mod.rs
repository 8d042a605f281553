//! The driver on made-up trees, held to the grants that it asks for.

#[path = "../../../../tests/offline/hostdev/hardware.rs"]
mod hardware;
mod links;
mod paths;
mod pci;
mod restarts;
mod settings;
mod usb;

use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::{FakeNode, TestHost};

use crate::settings::Settings;
use hardware::{Entry, Hardware};

type Host = TestHost<Settings>;

/// Replaces the whole tree, as a replug or reboot may.
fn machine(parts: &[Hardware]) -> FakeNode {
    let tree = FakeNode::new();
    for (path, entry) in parts.iter().flat_map(|part| &part.entries) {
        match entry {
            Entry::File(text) => tree.file(path, text),
            Entry::Link(target) => tree.symlink(path, target),
            Entry::CharDevice(major, minor) => tree.char_device(path, *major, *minor),
        };
    }
    tree
}

fn settings_with(group: Value) -> Value {
    json!({"devices": [{"name": "thing", "groups": [group]}]})
}

fn host(group: Value) -> Host {
    Host::new(settings_with(group)).unwrap()
}

fn devices(host: &Host) -> Vec<Device> {
    host.discover().unwrap().devices().cloned().collect()
}

fn names(host: &Host) -> Vec<String> {
    devices(host).into_iter().map(|d| d.name).collect()
}

/// `path:container path` of each node that the claim is given.
fn nodes_of(host: &mut Host, claim: &Claim) -> Vec<String> {
    let nodes = host.prepare(claim).unwrap().all_edits().device_nodes;
    let line = |node: DeviceNode| format!("{}:{}", node.path, node.container_path.unwrap());
    nodes.into_iter().map(line).collect()
}

/// For each device on offer, its nodes in one line.
fn offered(host: &mut Host) -> Vec<String> {
    let devices = devices(host);
    let line = |device| nodes_of(host, &Claim::of([device])).join(" ");
    devices.into_iter().map(line).collect()
}
