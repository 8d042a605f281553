//! Says what a claim's containers get.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wasdra_sdk::prelude::*;

use crate::hardware::Hardware;
use crate::held::{Held, Offered};
use crate::restart;
use crate::scan::{Found, Scan};
use crate::settings::{Group, Settings};
use crate::unit::{Access, Member, Unit};

/// Lets any user in the container open a node. The container has a node of its own, so the
/// one on the host keeps its mode.
const DEFAULT_MODE: u32 = 0o666;

/// For each device, the hardware that the claim was first given.
type FirstGiven = BTreeMap<String, Vec<Hardware>>;

/// What containers get for one device.
#[derive(Serialize, Deserialize)]
pub struct Given {
    pub gifts: Vec<Gift>,
    env: Option<(String, String)>,
    #[serde(skip)]
    mode: Option<u32>,
}

/// One path that is handed to the container runtime.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gift {
    pub path: String,
    container_path: String,
    pub form: Form,
    pub hardware: Hardware,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Form {
    Node { permissions: String },
    Mount { writable: bool },
}

pub fn prepare(settings: &Settings, api: Api, claim: &Claim) -> Result<Prepared> {
    // A path may have changed hands since `discover`, so it is looked up afresh.
    let (mut scan, held) = (Scan::default(), Held::by([claim]));
    let is_held = |name: &str| claim.devices.iter().any(|held| held.device.group == name);
    let kinds = (settings.kinds().iter()).filter(|kind| is_held(&kind.name.0));
    let present: Vec<Found> = kinds
        .flat_map(|kind| held.units_of(&mut scan, kind))
        .collect();

    let mut first_given: FirstGiven = claim.saved()?.unwrap_or_default();
    let (mut places, mut all) = (Places::default(), Vec::new());
    for AllocatedDevice {
        device, request, ..
    } in &claim.devices
    {
        let gone = || Error::retry(format!("device {} is not plugged in", device.name));
        let offered = Offered::of(device).ok_or_else(gone)?;
        let found = present.iter().find(|found| found.name == offered.name);
        let Found { unit, group, .. } = found.ok_or_else(gone)?;

        let own = (first_given.entry(device.name.clone())).or_insert_with(|| unit.hardware());
        let members = own_members(unit, group, own).ok_or_else(gone)?;
        let mut gifts = Gift::of(members, api);
        gifts
            .iter_mut()
            .for_each(|gift| places.settle(request, gift));
        let variable = format!("HOSTDEV_PCI_{}", names::env_name(&device.name));
        all.push(Given {
            gifts,
            env: (!unit.pci_addresses.is_empty()).then(|| (variable, unit.pci_addresses.join(","))),
            mode: (api == Api::Dra).then(|| group.mode.map_or(DEFAULT_MODE, |mode| mode.0)),
        });
    }
    match api {
        Api::Dra => answer(claim, &all).state(&first_given),
        _ => restart::answer(claim, all),
    }
}

/// The members whose hardware the claim was first given, unless they are not worth a start.
fn own_members<'a>(unit: &'a Unit, group: &Group, own: &mut [Hardware]) -> Option<Vec<&'a Member>> {
    let (present, mut has_all) = (unit.hardware(), true);
    for hardware in own.iter_mut() {
        has_all &= hardware.follow(&present);
    }
    let (kept, new): (Vec<_>, Vec<_>) =
        (unit.members.iter()).partition(|member| member.source.hardware.is_among(own));
    let is_usable = if group.paths.is_empty() {
        // A node such as /dev/kfd is of no use without the hardware that it came with.
        kept.iter().any(|member| !member.shared)
    } else {
        // An optional path may come or go, but no path may change hands.
        new.is_empty() || has_all
    };
    is_usable.then_some(kept)
}

/// `all` is in the order of the claim's devices.
pub fn answer(claim: &Claim, all: &[Given]) -> Prepared {
    let mut prepared = Prepared::new();
    for (held, given) in claim.devices.iter().zip(all) {
        let gifts = given.gifts.iter();
        let mut edits = gifts.fold(Edits::new(), |edits, gift| gift.add_to(edits, given.mode));
        if let Some((name, value)) = &given.env {
            edits = edits.env(name, value);
        }
        prepared = prepared.device(held, edits);
    }
    prepared
}

impl Gift {
    /// The kubelet keeps a device plugin's answer for good. So that answer names the links and
    /// folders that matched, and the runtime finds the nodes behind them at each start.
    pub fn of<'a>(members: impl IntoIterator<Item = &'a Member>, api: Api) -> Vec<Self> {
        let gift = |member: &Member| {
            let (path, container_path) = match api {
                Api::DevicePlugin => (&member.source.path, &member.source.container_path),
                _ => (&member.path, &member.container_path),
            };
            Self {
                path: path.clone(),
                container_path: container_path.clone(),
                form: match &member.access {
                    Access::Node { permissions, .. } => Form::Node {
                        permissions: permissions.clone(),
                    },
                    &Access::Mount { writable } => Form::Mount { writable },
                },
                hardware: member.source.hardware.clone(),
            }
        };
        let mut gifts: Vec<_> = members.into_iter().map(gift).collect();
        gifts.dedup();
        gifts
    }

    pub fn add_to(&self, edits: Edits, mode: Option<u32>) -> Edits {
        let (path, place) = (&self.path, &self.container_path);
        match &self.form {
            Form::Node { permissions } => {
                let mut node = DeviceNode::new(path).at(place);
                node.mode = mode;
                edits.device_node(node.permissions(permissions))
            }
            Form::Mount { writable: true } => edits.writable_mount(path, place),
            Form::Mount { writable: false } => edits.mount(path, place),
        }
    }
}

/// The node path behind each container path, by request: a container gets a request whole.
#[derive(Default)]
struct Places(BTreeMap<(String, String), String>);

impl Places {
    /// Adds `-2`, `-3` and so on to the gift's container path if something else is there.
    fn settle(&mut self, request: &str, gift: &mut Gift) {
        let wanted = gift.container_path.clone();
        for number in 2.. {
            let entry = (self.0).entry((request.to_owned(), gift.container_path.clone()));
            if *entry.or_insert_with(|| gift.path.clone()) == gift.path {
                return;
            }
            gift.container_path = format!("{wanted}-{number}");
        }
    }
}
