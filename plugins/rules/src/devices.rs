//! Decides the point `device`, where every rule meets the whole device list at once.

use std::collections::BTreeMap;

use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::faults::Effect;

use crate::active::ActiveRule;
use crate::device_index::DeviceIndex;

/// Gives each device each effect only once, however many rules strike it, so that the size of the
/// answer is not the product of the rules and the devices.
pub fn decide<'a>(
    rules: impl DoubleEndedIterator<Item = &'a mut ActiveRule>,
    event: &Event,
) -> Decision {
    let mut index = DeviceIndex::new(&event.devices);
    let mut struck: BTreeMap<_, Positions> = BTreeMap::new();
    let mut decision = Decision::pass();
    // The host keeps the last reason for ill health, so the last rule must get a device first.
    for active in rules.rev() {
        let picked = active.pick_devices(event, index.matching(&active.rule.filters));
        let Some(action) = active.action().filter(|_| !picked.is_empty()) else {
            continue;
        };
        active.ask_again_at_expiry(event, &mut decision);
        // Different taints add up, so each counts as an effect of its own.
        let taint = (active.rule.effect == Some(Effect::Taint)).then(|| action.message.clone());
        let struck = (struck.entry((active.rule.effect, taint)))
            .or_insert_with(|| Positions::none_of(event.devices.len()));
        let fresh = struck.insert_all(&picked);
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
