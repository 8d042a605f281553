//! Says what a claim's containers get.

use std::collections::BTreeMap;

use wasdra_sdk::prelude::*;

use crate::scan::{Found, Scan};
use crate::settings::Settings;
use crate::unit::{Access, Member};

/// Lets any user in the container open a node. The container has a node of its own, so the
/// one on the host keeps its mode.
const DEFAULT_MODE: u32 = 0o666;

/// For each device, the identities of the members that the claim was first given.
type Given = BTreeMap<String, Vec<String>>;

pub fn prepare(settings: &Settings, api: Api, claim: &Claim) -> Result<Prepared> {
    // A path may have changed hands since `discover`, so it is looked up afresh.
    let mut scan = Scan::default();
    let is_held = |name: &str| claim.devices.iter().any(|held| held.device.group == name);
    let kinds = (settings.kinds().iter()).filter(|kind| is_held(&kind.name.0));
    let present: Vec<Found> = kinds.flat_map(|kind| scan.units_of(kind)).collect();

    let mut given: Given = claim.saved()?.unwrap_or_default();
    let mut places = Places::default();
    let prepared = Prepared::each(claim, |held| {
        let gone = || Error::retry(format!("device {} is not plugged in", held.device.name));
        let found = present.iter().find(|f| f.name == held.device.private);
        let Found { unit, group, .. } = found.ok_or_else(gone)?;
        let first_given = (given.entry(held.device.name.clone()))
            .or_insert_with(|| unit.members.iter().map(|m| m.identity.clone()).collect());
        let mode = (api == Api::Dra).then(|| group.mode.map_or(DEFAULT_MODE, |mode| mode.0));

        let mut edits = Edits::new();
        for member in (unit.members.iter()).filter(|m| first_given.contains(&m.identity)) {
            edits = add(edits, member, places.take(&held.request, member), mode);
        }
        if edits == Edits::new() {
            return Err(gone());
        }
        if !unit.pci_addresses.is_empty() {
            let name = names::env_name(&held.device.name);
            edits = edits.env(format!("HOSTDEV_PCI_{name}"), unit.pci_addresses.join(","));
        }
        Ok(edits)
    })?;
    match api {
        Api::Dra => prepared.state(&given),
        _ => Ok(prepared),
    }
}

fn add(edits: Edits, member: &Member, place: String, mode: Option<u32>) -> Edits {
    match &member.access {
        Access::Node { permissions, .. } => {
            let mut node = DeviceNode::new(&member.path).at(place);
            node.mode = mode;
            edits.device_node(node.permissions(permissions))
        }
        Access::Mount { writable: true } => edits.writable_mount(&member.path, place),
        Access::Mount { writable: false } => edits.mount(&member.path, place),
    }
}

/// The node path behind each container path, by request: a container gets a request whole.
#[derive(Default)]
struct Places(BTreeMap<(String, String), String>);

impl Places {
    /// The member's container path, with `-2`, `-3` and so on if something else is there.
    fn take(&mut self, request: &str, member: &Member) -> String {
        let (mut place, mut number) = (member.container_path.clone(), 1);
        loop {
            let entry = self.0.entry((request.to_owned(), place.clone()));
            if *entry.or_insert_with(|| member.path.clone()) == member.path {
                return place;
            }
            number += 1;
            place = format!("{}-{number}", member.container_path);
        }
    }
}
