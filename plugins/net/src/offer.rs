//! Turns the matching links into the devices to offer.

use std::collections::BTreeMap;

use wasdra_sdk::prelude::*;
use wasdra_sdk::sysfs::SysDevice;
use wasdra_sdk::{links, pci};

use crate::settings::Settings;

pub fn inventory(settings: &Settings) -> Result<Inventory> {
    // A link that a pod has is missing from the node. The ledger is read before and after the node,
    // since a claim may begin or end in between.
    let mut claims = ledger::other_claims();
    let mut found = Vec::new();
    for link in links::on_node()? {
        if settings.matches(&link)? {
            found.push(link);
        }
    }
    let names: Vec<_> = found.iter().map(SysDevice::name).collect();
    let (mut devices, mut notes) = (BTreeMap::new(), BTreeMap::new());
    for (link, obstacle) in found.iter().zip(links::obstacles(&names)?) {
        let name = link.name().to_owned();
        match obstacle {
            Some(cause) => drop(notes.insert(name.clone(), format!("{name} is left out: {cause}"))),
            None => drop(devices.insert(name, device(link)?)),
        }
    }
    claims.extend(ledger::other_claims());
    for held in claims.into_iter().flat_map(|claim| claim.devices) {
        notes.remove(&held.device.private);
        devices.insert(held.device.private.clone(), held.device);
    }
    if devices.is_empty() && notes.is_empty() {
        return Ok(Inventory::of([]).note("no link matches `links`"));
    }
    let inventory = Inventory::of(devices.into_values());
    Ok(notes.into_values().fold(inventory, Inventory::note))
}

fn device(link: &SysDevice) -> Result<Device> {
    let name = link.name();
    // Names such as eth0.5 and eth0_5 would otherwise give the same label.
    let label = match names::dns_label(name) {
        label if label == name => label,
        label => format!("{label}-{:08x}", names::hash(name) as u32),
    };
    let device = Device::new(label)
        .attribute("name", name)
        .optional_attribute("hardwareAddress", link.text("address")?)
        .attribute("virtual", link.path.starts_with("/sys/devices/virtual/"))
        .private(name);
    let Some(function) = links::pci_function(link) else {
        return Ok(device);
    };
    Ok(pci::describe(device, &function)?
        .optional_attribute("driver", function.link_name("driver")?)
        .optional_attribute("card", function.link_name("physfn")?))
}
