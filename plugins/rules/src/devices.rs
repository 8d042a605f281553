//! Decides the point `device`, where every rule meets the whole device list at once.

use std::collections::BTreeMap;

use wasdra_sdk::prelude::*;
use wasdra_sdk::scene;
use wasdra_sdk::shared::faults::{Effect, Point};

use crate::active::ActiveRule;
use crate::device_index::DeviceIndex;
use crate::picking::pick;

/// Gives each device each effect only once, however many rules strike it, so that the size of the
/// answer is not the product of the rules and the devices. Rules on calls strike nothing here, but
/// learn whether their filters fit any device.
pub fn decide<'a>(
    rules: impl DoubleEndedIterator<Item = &'a mut ActiveRule>,
    event: &Event,
) -> Decision {
    let mut index = DeviceIndex::new(&event.devices);
    let mut struck: BTreeMap<_, Positions> = BTreeMap::new();
    let mut decision = Decision::pass();
    // The host keeps the last reason for ill health, so the last rule must get a device first.
    for active in rules.rev() {
        let (filters, strikes_devices) = (&active.rule.filters, active.rule.point == Point::Device);
        if !strikes_devices && !filters.picks_devices() {
            continue;
        }
        let matching = match filters.has_driver(&event.driver) {
            true => index.matching(filters),
            false => &[],
        };
        active.note_match(event, !matching.is_empty());
        if !strikes_devices {
            continue;
        }
        if active.is_waiting(event.now_ms) {
            active.ask_again_at_next_change(event, &mut decision);
            continue;
        }
        let picked = pick(&active.rule.filters, &event.devices, matching);
        active.note_picked(event, matching.len(), &picked);
        let Some(action) = active.action().filter(|_| !picked.is_empty()) else {
            continue;
        };
        active.ask_again_at_next_change(event, &mut decision);
        // Different taints add up, so each counts as an effect of its own.
        let taint = (active.rule.effect == Some(Effect::Taint)).then(|| action.message.clone());
        let struck = (struck.entry((active.rule.effect, taint)))
            .or_insert_with(|| Positions::none_of(event.devices.len()));
        let mut fresh = struck.insert_all(&picked);
        // A device that an earlier turn struck has had its partitions struck with it.
        if !fresh.is_empty() && struck.absent > 0 {
            fresh.extend(struck.insert_all(&scene::partitions(&fresh)));
        }
        if picked.len() == event.devices.len() && !fresh.is_empty() {
            decision.actions.push(action);
        } else {
            let aim = |position: u32| action.clone().target(position as usize);
            decision.actions.extend(fresh.into_iter().rev().map(aim));
        }
    }
    decision.actions.reverse();
    decision
}

/// A set of positions in the device list.
struct Positions {
    bits: Vec<u64>,
    absent: usize,
}

impl Positions {
    fn none_of(count: usize) -> Self {
        Self {
            bits: vec![0; count.div_ceil(64)],
            absent: count,
        }
    }

    /// Adds the positions, and gives those that were not yet in the set.
    fn insert_all(&mut self, positions: &[u32]) -> Vec<u32> {
        let mut fresh = Vec::new();
        if self.absent == 0 {
            return fresh;
        }
        for &position in positions {
            let (word, bit) = (&mut self.bits[position as usize / 64], 1 << (position % 64));
            if *word & bit == 0 {
                *word |= bit;
                fresh.push(position);
            }
        }
        self.absent -= fresh.len();
        fresh
    }
}
