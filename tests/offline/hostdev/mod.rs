//! `builtin:hostdev`, node labels and topology, through the binary on made-up hardware.

mod devices;
#[allow(dead_code, reason = "the guest's unit tests use the rest")]
mod hardware;
mod labels;
mod offers;
mod restarts;
mod settings;
mod topology;

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::host::Node;
use hardware::{Entry, Hardware, adapter, vfio_nodes};

const HOSTDEV: &str = "hostdev.wasdra.local";

/// A node whose empty files in `/dev` count as device nodes, which only root could really make.
/// The host reads the list once, so it names every node that a test may plug in later.
fn empty_machine() -> Node {
    let adapters = (2..5).map(|number| adapter("1-1", number, "").tty(0, number - 2));
    let mut stand_ins = json!({});
    for (path, entry) in adapters
        .chain([fuse(), vfio_nodes(7)])
        .flat_map(|part| part.entries)
    {
        if let Entry::CharDevice(major, minor) = entry {
            stand_ins[path] = json!({"kind": "char", "major": major, "minor": minor});
        }
    }
    let node = Node::start();
    node.write("root/.wasdra-devices.json", stand_ins.to_string());
    node
}

fn plug(node: &Node, hardware: &Hardware) {
    for (name, entry) in &hardware.entries {
        let path = node.path(format!("root{name}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match entry {
            Entry::File(text) => fs::write(path, text).unwrap(),
            Entry::Link(target) => symlink(target, path).unwrap(),
            Entry::CharDevice(..) => fs::write(path, "").unwrap(),
        }
    }
}

/// Takes the hardware away in the kernel's order: `/dev` first.
fn unplug(node: &Node, hardware: &Hardware) {
    for (name, _) in hardware.entries.iter().rev() {
        fs::remove_file(node.path(format!("root{name}"))).unwrap();
    }
    fs::remove_dir_all(node.path(format!("root{}", hardware.folder))).unwrap();
}

fn fuse() -> Hardware {
    Hardware::default().bare_node("fuse", 10, 229)
}
