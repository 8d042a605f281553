//! `builtin:sriov`: virtual functions that it makes itself. A claim gets one through VFIO or as a link.

mod binding;
mod cards;
mod link;
mod offer;
mod settings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::Deserialize;
use wasdra_sdk::links::LINKS;
use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;

use binding::Binding;
use offer::Function;
use settings::{Mode, Settings};

const VFIO: &str = "/dev/vfio";
/// sysfs sends no events, and an administrator may change the functions by hand.
const RESCAN: Duration = Duration::from_secs(30);
const NODE_TIMEOUT: Duration = Duration::from_secs(5);

/// A function for VFIO takes no parameters, and a claim that has any for it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {}

impl Driver for Settings {
    fn describe(&self) -> Result<Description> {
        self.check()?;
        let mut grants = Grants::new().read(pci::DEVICES).read("/sys/devices");
        for card in &self.cards {
            grants = match card.mode {
                Mode::Vfio => (grants.read(offer::IOMMU_GROUPS).read(VFIO).device(VFIO))
                    .read(card.driver_folder()),
                Mode::Link => grants.read(LINKS).link(card.link_grant(&self.addresses)),
            };
            grants = grants.pci(card.grant());
        }
        Ok(Description::new()
            .name("sriov")
            .driver_name("sriov.wasdra.local")
            .grants(grants)
            .needs_unprepare())
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        Ok(offer::inventory(self)?.rescan_after(RESCAN))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        let (mut functions, mut prepared) = (Vec::new(), Prepared::new());
        // An admin claim only watches a function that another claim may hold.
        for held in &claim.devices {
            let function = Function::of(&held.device)?;
            if function.mode == Mode::Vfio {
                held.config::<Parameters>()?;
                functions.extend((!held.admin_access).then_some(function));
            } else if !held.admin_access {
                prepared = prepared.link(held, link::of(held, &function.address)?)?;
            }
        }
        // A repeat would find our own binding, so only the first attempt looks.
        if claim.state.is_none() && !functions.is_empty() {
            let found: Result<Vec<_>> = functions.iter().map(Binding::before).collect();
            ledger::save(&found?)?;
        }
        functions.iter().try_for_each(binding::give_to_vfio)?;

        for held in &claim.devices {
            let Function { address, mode, .. } = Function::of(&held.device)?;
            let variable = names::env_name(&format!("sriov-{}", held.device.name));
            let mut edits = Edits::new().env(variable, &address);
            if mode == Mode::Vfio && !held.admin_access {
                for path in [wait_for_node(&address)?, node::join(VFIO, "vfio")] {
                    edits = edits.device_node(DeviceNode::new(path).permissions("rw"));
                }
            }
            prepared = prepared.device(held, edits);
        }
        Ok(prepared)
    }

    fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
        let found: Vec<Binding> = claim.saved()?.unwrap_or_default();
        // One function that fails must not keep the others on VFIO.
        let results: Vec<_> = found.iter().map(Binding::restore).collect();
        results.into_iter().collect()
    }
}

impl Setup for Settings {
    fn setup(&self, _: &Context, in_use: &[Claim]) -> Result<()> {
        cards::resize_all(&cards::find(self)?, in_use)
    }
}

/// The node of the function's IOMMU group, whose number may differ after a reboot.
fn wait_for_node(address: &str) -> Result<String> {
    let Some(group) = pci::device(address)?.link_name("iommu_group")? else {
        bail!("{address} has no IOMMU group");
    };
    let path = node::join(VFIO, &group);
    match node::optional(wait::for_path(&path, NODE_TIMEOUT))? {
        Some(()) => Ok(path),
        None => Err(Error::not_finished(format!("waiting for {path}"))),
    }
}

export!(Settings as Driver);
export_setup!(Settings);
