//! Keeps one exclusive device from being offered through both APIs, neither of which sees the other.

use std::collections::HashMap;
use std::sync::Arc;

use super::RunningDriver;
use crate::devices::Catalog;
use crate::model::Api;
use crate::model::text::quoted;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} and {1} both offer {2}, through different APIs, so two pods could get it at once; remove it from one of them"
)]
pub struct Overlap(String, String, String);

/// A driver that was removed still counts for as long as it holds claims.
pub fn check_all<'a>(
    catalog: &Catalog,
    drivers: impl IntoIterator<Item = &'a Arc<RunningDriver>>,
) -> Result<(), Overlap> {
    let mut others = drivers
        .into_iter()
        .filter(|other| !other.devices().is_retiring() || other.claim_count() > 0);
    others.try_for_each(|other| check(catalog, &other.devices().catalog()))
}

fn check(one: &Catalog, other: &Catalog) -> Result<(), Overlap> {
    if one.guest.api == other.guest.api || one.guest.name == other.guest.name {
        return Ok(());
    }
    // Drivers load in any order, and the message should not depend on it.
    let (one, other) = if one.guest.api == Api::Dra {
        (other, one)
    } else {
        (one, other)
    };
    let theirs: HashMap<_, _> = exclusive_hardware(other).collect();
    match exclusive_hardware(one).find(|(key, _)| theirs.contains_key(key)) {
        Some((_, what)) => Err(Overlap(
            other.guest.name.to_string(),
            one.guest.name.to_string(),
            quoted(what),
        )),
        None => Ok(()),
    }
}

/// A key for each thing that the driver uses exclusively, with its name for a message.
fn exclusive_hardware(catalog: &Catalog) -> impl Iterator<Item = (String, &str)> {
    let guest = &catalog.guest;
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
        let is_real = !guest.grants.is_empty() && device.replicas <= 1 && !device.allows_sharing();
        let implied = (device.hardware.is_empty() && is_real).then(|| {
            (
                format!("{} {} {}", guest.module.digest, device.name, device.private),
                device.name.as_str(),
            )
        });
        declared.chain(implied)
    })
}
