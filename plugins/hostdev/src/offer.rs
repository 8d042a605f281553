//! Turns what was found into the devices to offer.

use wasdra_sdk::prelude::*;

use crate::scan::Found;

/// Under DRA a match with a `count` becomes that many devices. All first copies come before any
/// second one, so that claims spread over the hardware.
pub fn devices(kind: &str, found: &[Found], api: Api) -> Vec<Device> {
    let firsts: Vec<_> = found.iter().map(|found| device(kind, found)).collect();
    let counts = found.iter().map(|found| found.group.count());
    if api == Api::DevicePlugin {
        let with_replicas = |(device, count): (Device, u32)| device.replicas(count);
        return firsts.into_iter().zip(counts).map(with_replicas).collect();
    }
    let mut devices = firsts.clone();
    for number in 2..=counts.clone().max().unwrap_or(0) {
        for (first, _) in (firsts.iter().zip(counts.clone())).filter(|(_, n)| *n >= number) {
            let mut copy = first.clone();
            copy.name = format!("{}-{number}", first.name);
            devices.push(copy);
        }
    }
    devices
}

fn device(kind: &str, Found { name, unit, group }: &Found) -> Device {
    let mut device = Device::new(name)
        .group(kind)
        .attribute("kind", kind)
        .fingerprint(unit.fingerprint())
        .private(name);
    for (name, value) in &unit.attributes.0 {
        device = device.attribute(name, value.clone());
    }
    device.numa_nodes.extend(unit.attributes.numa_node());
    if group.count() == 1 {
        device.hardware.extend(unit.own_nodes().map(String::from));
    }
    device
}
