//! The edits beyond those of the first WIT, vendors' CDI specs, partial grants and device metadata.

mod additions;
mod bundled_cdi;
mod metadata;
mod partial_grants;
mod vendor_ids;

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use crate::support::host::{Node, block_on};

const EDITOR: &str = "editor.example.com";
const KIND: &str = "vendor.io/gpu";

/// A node with two device nodes, a folder to mount, and a vendor's spec of the devices `0` and `1`.
fn machine() -> Node {
    let node = Node::start();
    let device = |gid| json!({"kind": "char", "major": 1, "minor": 3, "gid": gid});
    let devices = json!({"/dev/card": device(44), "/dev/plain": device(0)});
    node.write("root/.wasdra-devices.json", devices.to_string());
    for file in ["dev/card", "dev/plain", "opt/lib/file", "opt/hook"] {
        node.write(&format!("root/{file}"), "");
    }
    node.write("root/etc/cdi/vendor.json", spec(KIND, &["0", "1"]));
    node
}

fn spec(kind: &str, names: &[&str]) -> String {
    let device = |name| {
        let nodes = json!([{"path": format!("/dev/gpu{name}")}]);
        json!({"name": name, "containerEdits": {"deviceNodes": nodes}})
    };
    let devices: Value = names.iter().map(device).collect();
    json!({"cdiVersion": "0.5.0", "kind": kind, "devices": devices}).to_string()
}

/// A config entry for the guest that asks for these grants, gets them, and makes these edits.
fn editor(name: &str, grants: Value, edits: Value) -> Value {
    let settings = json!({"grants": grants, "edits": edits});
    json!({"module": test_guest("editor"), "name": name, "grants": grants, "settings": settings})
}

/// The edits that the only CDI file has for its first device.
#[track_caller]
fn written_edits(node: &Node) -> Value {
    let files = node.cdi_files();
    assert_eq!(files.len(), 1, "{files:?}");
    files.values().next().unwrap()["devices"][0]["containerEdits"].clone()
}

/// Has one host run a driver for each case, whose edits must be refused with the case's words.
fn assert_refused(api: &str, cases: &[(Value, Value, &str)]) {
    let (node, name) = (machine(), |n| format!("case-{n}.example.com"));
    let entry = |(n, (grants, edits, _)): (usize, &(Value, Value, &str))| {
        let mut entry = editor(&name(n), grants.clone(), edits.clone());
        entry["api"] = api.into();
        entry
    };
    node.configure(&cases.iter().enumerate().map(entry).collect::<Vec<_>>());
    let _host = node.spawn_configured(&[]);
    for (n, (_, _, words)) in cases.iter().enumerate() {
        let driver = name(n);
        let error = match api {
            "dra" => (node.prepare(&driver, &node.claim(&driver, &driver, &["dev-0"]))).err(),
            _ => allocate(&node, &format!("{driver}/device"), &["dev-0"]).err(),
        };
        let error = format!("{:#}", error.expect(words));
        assert!(error.contains(words), "{words:?} is not in {error:?}");
    }
    assert!(node.cdi_files().is_empty());
}

fn allocate(node: &Node, resource: &str, ids: &[&str]) -> anyhow::Result<Value> {
    let plugin = block_on(node.kubelet().resource(resource))?;
    Ok(json!(block_on(plugin.allocate(ids))?))
}
