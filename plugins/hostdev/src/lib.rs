//! `builtin:hostdev`: real device nodes, matched by path, USB ID or PCI ID.

mod files;
mod grants;
mod identity;
mod offer;
mod paths;
mod pattern;
mod pci;
mod prepare;
mod scan;
mod settings;
#[cfg(test)]
mod tests;
mod unit;
mod usb;
mod values;

use std::time::Duration;

use wasdra_sdk::prelude::*;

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
        let mut scan = Scan::default();
        let mut devices = Vec::new();
        for kind in self.kinds() {
            let units = scan.units_of(kind);
            devices.extend(offer::devices(&kind.name.0, &units, context.api));
        }
        let rescan = (self.rescan_seconds).map_or(DEFAULT_RESCAN_SECONDS, |seconds| seconds.0);
        let mut inventory = Inventory::of(devices).rescan_after(Duration::from_secs(rescan.into()));
        inventory.notes = self.idle_fields().into_iter().chain(scan.notes).collect();
        inventory.watch = scan.watch.into_iter().collect();
        Ok(inventory)
    }

    fn prepare(&self, context: &Context, claim: &Claim) -> Result<Prepared> {
        prepare::prepare(self, context.api, claim)
    }
}

export!(Settings as Driver);
