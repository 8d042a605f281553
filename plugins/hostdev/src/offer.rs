//! Turns what was found into the devices to offer.

use wasdra_sdk::prelude::*;

use crate::held::Offered;
use crate::prepare::Gift;
use crate::scan::Found;

/// The host leaves out, with a note, each device whose planned edits it would refuse in `prepare`.
/// Only the host knows its own files and other drivers' writable mounts.
const PLANNED_EDITS: &str = "wasdraPlannedEdits";

#[derive(Default)]
pub struct Offer {
    devices: Vec<Device>,
    planned_edits: Vec<Value>,
}

impl Offer {
    /// Under DRA a match with a `count` becomes that many devices. All first copies come before any
    /// second one, so that claims spread over the hardware.
    pub fn add(&mut self, kind: &str, found: &[Found], api: Api) {
        let mut numbered = Vec::new();
        for found in found {
            let (first, count) = (device(kind, found), found.group.count());
            let copies = match api {
                Api::DevicePlugin => vec![first.replicas(count)],
                _ => (1..=count).map(|number| copy(&first, number)).collect(),
            };
            self.planned_edits.push(planned_edits(&copies, found, api));
            numbered.extend(copies.into_iter().enumerate());
        }
        numbered.sort_by_key(|(number, _)| *number);
        (self.devices).extend(numbered.into_iter().map(|(_, device)| device));
    }

    pub fn into_pool(self) -> Pool {
        Pool::of(self.devices).field(PLANNED_EDITS, self.planned_edits)
    }
}

fn copy(first: &Device, number: u32) -> Device {
    let mut copy = first.clone();
    if number > 1 {
        copy.name = format!("{}-{number}", first.name);
    }
    copy
}

fn planned_edits(copies: &[Device], found: &Found, api: Api) -> Value {
    let gifts = Gift::of(&found.unit.members, api);
    let edits = (gifts.iter()).fold(Edits::new(), |edits, gift| gift.add_to(edits, None));
    let node = |node: &DeviceNode| json!({"path": node.path, "containerPath": node.container_path});
    let mount = |mount: &wasdra_sdk::Mount| json!({"path": mount.path, "containerPath": mount.container_path, "writable": mount.writable});
    json!({
        "devices": copies.iter().map(|copy| copy.name.as_str()).collect::<Value>(),
        "deviceNodes": edits.device_nodes.iter().map(node).collect::<Value>(),
        "mounts": edits.mounts.iter().map(mount).collect::<Value>(),
    })
}

fn device(kind: &str, Found { name, unit, group }: &Found) -> Device {
    let private = Offered {
        name: name.clone(),
        hardware: unit.hardware(),
    };
    let mut device = Device::new(name)
        .group(kind)
        .attribute("kind", kind)
        .fingerprint(unit.fingerprint())
        .private(json!(private).to_string());
    for (name, value) in &unit.attributes.0 {
        device = device.attribute(name, value.clone());
    }
    device.numa_nodes.extend(unit.attributes.numa_node());
    if group.count() == 1 {
        device.hardware.extend(unit.own_nodes().map(String::from));
    }
    device
}
