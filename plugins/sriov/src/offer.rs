//! Turns virtual functions into the devices to offer.

use serde::{Deserialize, Serialize};
use wasdra_sdk::prelude::*;
use wasdra_sdk::sysfs::SysDevice;
use wasdra_sdk::{pci, serde_json, settings};

use crate::cards::{self, Card};
use crate::link;
use crate::settings::{Mode, Settings};

pub const IOMMU_GROUPS: &str = "/sys/kernel/iommu_groups";

/// What a device keeps for `prepare`.
#[derive(Serialize, Deserialize)]
pub struct Function {
    pub address: String,
    /// The VFIO driver to bind it to.
    pub driver: String,
    #[serde(default)]
    pub mode: Mode,
}

impl Function {
    pub fn of(device: &Device) -> Result<Self> {
        settings::parse(&device.private)
    }
}

pub fn inventory(settings: &Settings) -> Result<Inventory> {
    let (mut devices, mut notes) = (Vec::new(), Vec::new());
    let cards = cards::find(settings)?;
    if cards.is_empty() {
        notes.push("no PCI card matches `cards`".into());
    }
    for card in cards {
        let (address, wanted) = (card.folder.name(), card.settings.functions);
        let present = card.count()?;
        if present != wanted {
            notes.push(format!(
                "{address} has {present} virtual functions, not {wanted}"
            ));
        }
        if card.settings.mode == Mode::Link {
            let functions = card.functions()?;
            for ((index, function), obstacle) in functions.iter().zip(link::obstacles(&functions)?)
            {
                match obstacle {
                    Some(cause) => notes.push(format!("{} is left out: {cause}", function.name())),
                    None => devices.push(device(&card, *index, function)?),
                }
            }
            continue;
        }
        let is_loaded = node::exists(card.settings.driver_folder())?;
        for (index, function) in card.functions()? {
            if let Some(cause) = lack_of_isolation(&function)? {
                notes.push(format!("{} is left out: {cause}", function.name()));
            } else if is_loaded {
                devices.push(device(&card, index, &function)?);
            }
        }
        if !is_loaded {
            let driver = card.settings.driver();
            notes.push(format!("{address} is left out until `modprobe {driver}`"));
        }
    }
    Ok(notes
        .into_iter()
        .fold(Inventory::of(devices), Inventory::note))
}

/// VFIO hands out whole IOMMU groups, so a function must have one to itself.
fn lack_of_isolation(function: &SysDevice) -> Result<Option<String>> {
    let Some(group) = function.link_name("iommu_group")? else {
        return Ok(Some("it has no IOMMU group; turn the IOMMU on".into()));
    };
    let members = node::list(format!("{IOMMU_GROUPS}/{group}/devices"))?;
    let other = members.iter().find(|member| member.name != function.name());
    Ok(other.map(|other| format!("it shares the IOMMU group {group} with {}", other.name)))
}

/// Nothing here changes when the function is bound to another driver.
fn device(card: &Card, index: u16, function: &SysDevice) -> Result<Device> {
    let (address, group) = (function.name(), function.link_name("iommu_group")?);
    let private = Function {
        address: address.into(),
        driver: card.settings.driver().into(),
        mode: card.settings.mode,
    };
    let name = names::dns_label(&format!(
        "vf-{}-{index}",
        card.folder.name().replace([':', '.'], "-")
    ));
    Ok(pci::describe(Device::new(name), function)?
        .attribute("card", card.folder.name())
        .attribute("index", u32::from(index))
        .hardware(&function.path)
        .fingerprint(format!("{address} {}", group.unwrap_or_default()))
        .private(serde_json::to_string(&private)?))
}
