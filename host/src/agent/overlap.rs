//! Keeps one exclusive device from being offered through both APIs, neither of which sees the other.

use std::collections::HashMap;

use crate::driver::Catalog;
use crate::model::text::quoted;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} and {1} both offer {2}, through different APIs, so two pods could get it at once; remove it from one of them"
)]
pub struct Overlap(String, String, String);

pub fn check(one: &Catalog, other: &Catalog) -> Result<(), Overlap> {
    if one.version.api == other.version.api || one.version.name == other.version.name {
        return Ok(());
    }
    let theirs: HashMap<_, _> = exclusive_hardware(other).collect();
    match exclusive_hardware(one).find(|(key, _)| theirs.contains_key(key)) {
        Some((_, what)) => Err(Overlap(
            other.version.name.to_string(),
            one.version.name.to_string(),
            quoted(what),
        )),
        None => Ok(()),
    }
}

/// A key for each thing that the driver uses exclusively, with its name for a message.
fn exclusive_hardware(catalog: &Catalog) -> impl Iterator<Item = (String, &str)> {
    let version = &catalog.version;
    let devices = catalog
        .inventory
        .pools
        .iter()
        .flat_map(|pool| &pool.devices);
    devices.flat_map(move |device| {
        let declared = device
            .hardware
            .iter()
            .map(|name| (name.clone(), name.as_str()));
        // A guest that names no hardware finds the same real device under the same name.
        let is_real =
            !version.grants.is_empty() && device.replicas <= 1 && !device.allows_sharing();
        let implied = (device.hardware.is_empty() && is_real).then(|| {
            (
                format!("{} {} {}", version.digest, device.name, device.private),
                device.name.as_str(),
            )
        });
        declared.chain(implied)
    })
}
