//! The `wasdra:links` import. `testing::links` is the native twin.

use bindings::wasdra::links::links as wit;

use crate::links::Link;
use crate::{Edits, Error, Result};

mod bindings {
    include!("generated/links.rs");
}

pub fn attach(device: Option<u32>, edits: &Edits) -> Result<()> {
    for Link { name, settings } in edits.links().iter().cloned() {
        let routes = settings.routes.iter().map(|route| wit::Route {
            destination: route.destination.into(),
            gateway: route.gateway.map(|gateway| gateway.to_string()),
            metric: route.metric,
        });
        let link = wit::Link {
            name,
            interface_name: settings.interface_name,
            mtu: settings.mtu,
            hardware_address: settings.hardware_address,
            addresses: settings.addresses.into_iter().map(Into::into).collect(),
            routes: routes.collect(),
        };
        wit::attach(device, &link).map_err(Error::new)?;
    }
    Ok(())
}

pub fn obstacles(names: &[&str]) -> Result<Vec<Option<String>>> {
    let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
    wit::obstacles(&names).map_err(Error::retry)
}
