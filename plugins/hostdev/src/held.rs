//! Keeps the names of the devices that claims hold.
//!
//! A name is made from what else is on the node too: a new match shifts the pairs of a group, and
//! a second adapter with the same serial number renames the first. Under a new name, held hardware
//! would be lost to its claim and offered to another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wasdra_sdk::{Claim, Device, serde_json};

use crate::hardware::Hardware;
use crate::paths;
use crate::scan::{Found, Scan};
use crate::settings::{Group, Kind};
use crate::unit::Unit;

/// What an offered device keeps in `private`.
#[derive(Serialize, Deserialize)]
pub struct Offered {
    /// The name of the match, which all copies under `count` share.
    pub name: String,
    pub hardware: Vec<Hardware>,
}

impl Offered {
    /// Gives nothing for a device that an earlier release offered. That release serves its claim.
    pub fn of(device: &Device) -> Option<Self> {
        serde_json::from_str(&device.private).ok()
    }
}

/// The hardware of each held match, by kind and then by name.
#[derive(Default)]
pub struct Held(BTreeMap<String, BTreeMap<String, Vec<Hardware>>>);

impl Held {
    pub fn by<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> Self {
        let mut held = Self::default();
        for allocated in claims.into_iter().flat_map(|claim| &claim.devices) {
            if let Some(Offered { name, hardware }) = Offered::of(&allocated.device) {
                let of_kind = held.0.entry(allocated.device.group.clone()).or_default();
                of_kind.insert(name, hardware);
            }
        }
        held
    }

    /// What the node has of a kind, with held hardware under the name by which it is held.
    pub fn units_of<'a>(&self, scan: &mut Scan, kind: &'a Kind) -> Vec<Found<'a>> {
        let mut found = scan.units_of(kind);
        let Some(held) = self.0.get(&kind.name.0) else {
            return found;
        };
        for (name, hardware) in held {
            if found.iter().any(|present| present.name == *name) {
                continue;
            }
            let mut groups = kind.groups.iter();
            let again = groups.find_map(|group| Some((find(scan, kind, group, hardware)?, group)));
            if let Some((unit, group)) = again {
                found.retain(|other| held.contains_key(&other.name) || !other.unit.overlaps(&unit));
                let name = name.clone();
                found.push(Found { name, unit, group });
            }
        }
        found
    }
}

/// The unit of a group that has all this hardware.
fn find(scan: &mut Scan, kind: &Kind, group: &Group, hardware: &[Hardware]) -> Option<Unit> {
    let candidates = match group.paths.is_empty() {
        true => scan.units(&kind.name.0, group),
        false => paths::units_among(scan, group, |found| found.is_among(hardware)),
    };
    candidates.into_iter().find(|unit| {
        let present = unit.hardware();
        hardware.iter().all(|held| held.is_among(&present))
    })
}
