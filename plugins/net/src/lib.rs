//! `builtin:net`: the node's network links, each moved into the pod that claims it.

mod offer;
mod settings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use wasdra_sdk::Config;
use wasdra_sdk::links::{LINKS, Link, LinkSettings};
use wasdra_sdk::prelude::*;

use settings::Settings;

/// sysfs sends no events when a link comes or goes.
const RESCAN: Duration = Duration::from_secs(10);

impl Driver for Settings {
    fn describe(&self) -> Result<Description> {
        let grants = Grants::new().read(LINKS).read("/sys/devices");
        Ok(Description::new()
            .name("net")
            .driver_name("net.wasdra.local")
            .grants(self.grants()?.into_iter().fold(grants, Grants::link)))
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        Ok(offer::inventory(self)?.rescan_after(RESCAN))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        self.validate_claim(claim)?;
        // An admin claim only watches a link that another claim may hold.
        let mut devices = claim.devices.iter().filter(|held| !held.admin_access);
        devices.try_fold(Prepared::new(), |prepared, held| {
            let link = Link {
                name: held.device.private.clone(),
                settings: held.config()?,
            };
            prepared.link(held, link)
        })
    }
}

impl Validate for Settings {
    fn validate(&self, config: &Config) -> Result<()> {
        config
            .read_any_kind::<LinkSettings>()?
            .validate(&self.addresses)
    }
}

export!(Settings as Driver);
export_validate!(Settings);
