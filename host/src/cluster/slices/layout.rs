//! Splits a pool into slices.
//!
//! The scheduler takes the first device that fits, so the guest's order is kept. Devices also
//! stay in the slice where they are, or one that left would shift every slice after it.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::limits::{SliceLimits, SliceUsage};
use super::object::Packed;
use crate::cluster::{items, text};
use crate::model::JsonObject;
use crate::model::text::quoted;

/// A device as it is to be published, with what decides its place.
pub struct OfferedDevice {
    pub name: String,
    pub json: Packed,
    load: SliceUsage,
    counter_sets: Vec<String>,
}

impl OfferedDevice {
    pub fn new(device: &Value) -> Self {
        let consumptions = items(&device["consumesCounters"]).iter();
        Self {
            name: name(device).to_owned(),
            json: Packed::new(device),
            load: SliceUsage::of_device(device),
            counter_sets: (consumptions.map(|one| text(&one["counterSet"]).to_owned())).collect(),
        }
    }
}

/// A pool's devices and counter sets.
pub struct PoolContents {
    pub devices: Vec<OfferedDevice>,
    pub counter_sets: Vec<Value>,
    /// Where nodes are selected slice by slice: the fields that do it for each device. Else empty.
    pub node_selections: Vec<JsonObject>,
}

impl PoolContents {
    /// The fields that select the nodes of a slice with these members, if slices differ in that.
    pub fn node_selection(&self, members: &SliceMembers) -> Option<&JsonObject> {
        self.node_selections.get(*members.devices.first()?)
    }
}

/// Which slice each device and counter set is published in now.
#[derive(Default)]
pub struct CurrentLayout<'a> {
    /// The position of each device's slice, by the device's name.
    pub devices: HashMap<&'a str, usize>,
    pub counter_sets: HashMap<&'a str, usize>,
    pub slice_count: usize,
}

/// Positions in [`PoolContents`] that share a slice.
#[derive(Default)]
pub struct SliceMembers {
    pub devices: Vec<usize>,
    pub counter_sets: Vec<usize>,
    load: SliceUsage,
}

impl SliceMembers {
    fn absorb(&mut self, other: &Self) {
        self.devices.extend(&other.devices);
        self.counter_sets.extend(&other.counter_sets);
        self.load = self.load + other.load;
    }

    fn is_empty(&self) -> bool {
        self.devices.is_empty() && self.counter_sets.is_empty()
    }

    fn place(&self, contents: &PoolContents, places: &CurrentLayout) -> Option<usize> {
        let device = |&at: &usize| places.devices.get(contents.devices[at].name.as_str());
        let set = |&at: &usize| places.counter_sets.get(name(&contents.counter_sets[at]));
        let of_devices = self.devices.iter().find_map(device);
        of_devices
            .or_else(|| self.counter_sets.iter().find_map(set))
            .copied()
    }
}

/// One group for each slice. An empty pool gets one empty slice.
pub fn lay_out(
    contents: &PoolContents,
    places: &CurrentLayout,
    limits: SliceLimits,
) -> Result<Vec<SliceMembers>> {
    let units = inseparable_units(contents, limits);
    for unit in &units {
        let set = unit.counter_sets.first();
        ensure!(
            limits.holds(unit.load),
            "sharedCounters: the set {} and all that is tied to it do not fit one slice, as they \
             must before Kubernetes 1.35: 128 devices, 32 shared and 1024 consumed counters",
            quoted(set.map_or("", |&at| name(&contents.counter_sets[at])))
        );
    }
    let packed = fill(contents, &units, limits, |_| None);
    let in_place = fill(contents, &units, limits, |unit| {
        unit.place(contents, places)
    });
    // A new slice count rewrites every slice anyway, so that is the time to pack them.
    let keeps_count = in_place.len() == places.slice_count;
    Ok(
        match keeps_count && !in_place.iter().any(SliceMembers::is_empty) {
            true => in_place,
            false => packed,
        },
    )
}

fn fill(
    contents: &PoolContents,
    units: &[SliceMembers],
    limits: SliceLimits,
    place: impl Fn(&SliceMembers) -> Option<usize>,
) -> Vec<SliceMembers> {
    let mut slices = vec![SliceMembers::default()];
    for unit in units {
        let last = slices.len() - 1;
        let selects_other_nodes = (contents.node_selection(&slices[last]))
            .is_some_and(|nodes| Some(nodes) != contents.node_selection(unit));
        let is_closed = selects_other_nodes || !limits.holds(slices[last].load + unit.load);
        let first_with_room = last + usize::from(is_closed);
        let position = first_with_room.max(place(unit).unwrap_or(0));
        slices.resize_with(position + 1, SliceMembers::default);
        slices[position].absorb(unit);
    }
    for slice in &mut slices {
        slice.devices.sort_unstable();
        slice.counter_sets.sort_unstable();
    }
    slices
}

/// The smallest groups that no slice boundary may cut, in order of preference.
fn inseparable_units(contents: &PoolContents, limits: SliceLimits) -> Vec<SliceMembers> {
    let sets = contents
        .counter_sets
        .iter()
        .enumerate()
        .map(|(at, set)| SliceMembers {
            devices: vec![],
            counter_sets: vec![at],
            load: SliceUsage::of_counter_set(set),
        });
    let devices = contents
        .devices
        .iter()
        .enumerate()
        .map(|(at, device)| SliceMembers {
            devices: vec![at],
            counter_sets: vec![],
            load: device.load,
        });
    if !limits.counters_go_with_devices() {
        return sets.chain(devices).collect();
    }
    let mut units: Vec<_> = devices.chain(sets).collect();
    let positions = contents.devices.len()..;
    let mut unit_of_set: HashMap<_, _> = contents
        .counter_sets
        .iter()
        .map(name)
        .zip(positions)
        .collect();
    for (mut home, device) in contents.devices.iter().enumerate() {
        for set in &device.counter_sets {
            let Some(&other) = unit_of_set.get(set.as_str()) else {
                continue;
            };
            if other == home {
                continue;
            }
            let later = std::mem::take(&mut units[home.max(other)]);
            home = home.min(other);
            for &set in &later.counter_sets {
                unit_of_set.insert(name(&contents.counter_sets[set]), home);
            }
            units[home].absorb(&later);
        }
    }
    units.retain(|unit| !unit.is_empty());
    units
}

fn name(named: &Value) -> &str {
    text(&named["name"])
}
