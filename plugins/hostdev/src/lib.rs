//! `builtin:hostdev`: real device nodes, matched by path, USB ID or PCI ID.

mod files;
mod grants;
mod hardware;
mod held;
mod identity;
mod links;
mod offer;
mod openers;
mod paths;
mod pattern;
mod pci;
mod prepare;
mod restart;
mod scan;
mod settings;
#[cfg(test)]
mod tests;
mod unit;
mod usb;
mod values;

use std::time::Duration;

use wasdra_sdk::prelude::*;

use held::Held;
use offer::Offer;
use scan::Scan;
use settings::{Settings, require};

const DEFAULT_DRIVER_NAME: &str = "hostdev.wasdra.local";
const DEFAULT_RESCAN_SECONDS: u32 = 30;

impl Driver for Settings {
    fn describe(&self) -> Result<Description> {
        self.check()?;
        Ok(Description::new()
            .name("hostdev")
            .driver_name(self.domain.as_deref().unwrap_or(DEFAULT_DRIVER_NAME))
            .grants(grants::needed(self)))
    }

    fn discover(&self, context: &Context) -> Result<Inventory> {
        for (field, group) in self.groups() {
            require(
                group.mode.is_none() || context.api == Api::Dra,
                &format!("{field}.mode"),
                "the device plugin API cannot carry a mode: remove it, or use DRA",
            )?;
        }
        let (mut scan, held) = (Scan::default(), Held::by(&ledger::other_claims()));
        let (mut offer, mut closed_nodes) = (Offer::default(), Vec::new());
        for kind in self.kinds() {
            let found = held.units_of(&mut scan, kind);
            offer.add(&kind.name.0, &found, context.api);
            // Under DRA the container's node gets a mode of its own.
            if context.api == Api::DevicePlugin {
                closed_nodes.extend(openers::notes(&kind.name.0, &found));
            }
        }
        let rescan = (self.rescan_seconds).map_or(DEFAULT_RESCAN_SECONDS, |seconds| seconds.0);
        let mut inventory = (Inventory::new().pool(offer.into_pool()))
            .rescan_after(Duration::from_secs(rescan.into()));
        let notes = self.idle_fields().into_iter().chain(scan.notes);
        inventory.notes = notes.chain(closed_nodes).collect();
        inventory.watch = scan.watch.into_iter().collect();
        Ok(inventory)
    }

    fn prepare(&self, context: &Context, claim: &Claim) -> Result<Prepared> {
        match context.api {
            Api::DevicePlugin if claim.state.is_some() => restart::check(claim),
            api => prepare::prepare(self, api, claim),
        }
    }
}

export!(Settings as Driver);
