//! `builtin:rules`: the fault policy that `wasdra fault` edits.

mod active;
mod attributes;
mod call;
mod device_index;
mod devices;
mod filters;
mod lots;
mod picking;
mod rule;
mod spec;

use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::faults::Point;

use active::ActiveRule;
use call::Call;
pub use rule::Rule;
pub use spec::{Settings, parse};

/// The rules in force, in the order of the settings.
#[derive(Default)]
pub struct Rules {
    active: Vec<ActiveRule>,
    /// Never goes back, so that a script's old ID cannot remove a newer rule.
    last_number: u64,
    /// Known from the first event on. A publisher has none.
    node: Option<Option<String>>,
}

impl Policy for Rules {
    type Settings = Settings;

    fn describe(settings: &Settings) -> Result<Description> {
        settings.check()?;
        Ok(Description::new().name("rules"))
    }

    fn configure(&mut self, settings: Settings, now_ms: u64) -> Result<()> {
        let wanted = settings.check()?;
        let named: Vec<_> = wanted.iter().filter_map(|(id, _)| id.clone()).collect();
        let mut old = std::mem::take(&mut self.active);
        let numbers = (old.iter()).filter_map(|old| old.id.strip_prefix('r')?.parse::<u32>().ok());
        self.last_number = numbers.map(u64::from).fold(self.last_number, u64::max);
        for (id, rule) in wanted {
            let is_unchanged = |old: &ActiveRule| match &id {
                Some(id) => old.id == *id && old.rule == rule,
                None => old.rule == rule && !named.contains(&old.id),
            };
            let active = match old.iter().position(is_unchanged) {
                Some(position) => old.remove(position),
                None => ActiveRule::new(id.unwrap_or_else(|| self.new_id(&named)), rule, now_ms),
            };
            self.active.push(active);
        }
        Ok(())
    }

    fn decide(&mut self, event: &Event) -> Decision {
        let node = self.node.insert(wasdra_sdk::scene::node()).as_deref();
        let is_device_list = event.point == Point::Device.as_str();
        let in_force = self.active.iter_mut().filter(|active| {
            let rule = &active.rule;
            let is_concerned = match is_device_list {
                // No call names devices under `wasdra publish`.
                true => rule.point == Point::Device || node.is_some(),
                false => {
                    rule.point.as_str() == event.point
                        && rule.filters.has_driver(&event.driver)
                        && !active.is_waiting(event.now_ms)
                }
            };
            is_concerned && !active.has_expired(event.now_ms) && rule.filters.has_node(node)
        });
        if is_device_list {
            return devices::decide(in_force, event);
        }
        let (holds, others): (Vec<_>, Vec<_>) = in_force.partition(|active| active.rule.holds());
        let (mut call, mut decision) = (Call::new(event, node), Decision::pass());
        // The host ignores all else in a decision that holds, so holds are settled first, and the
        // other rules count the call only when it is let go.
        for rule in holds {
            if event.held_by.is_empty() {
                rule.strike_call(&mut call, &mut decision);
            } else if event.held_by.contains(&rule.id) {
                rule.keep_holding(event, &mut decision);
            }
        }
        if decision.actions.is_empty() {
            for rule in others {
                rule.strike_call(&mut call, &mut decision);
            }
        }
        decision
    }

    fn report(&mut self, now_ms: u64) -> Value {
        let report = |active: &ActiveRule| {
            let has_node = |node: &Option<String>| active.rule.filters.has_node(node.as_deref());
            active.report(now_ms, self.node.as_ref().is_none_or(has_node))
        };
        let faults: Value = self.active.iter().map(report).collect();
        Value::from_iter([("faults", faults)])
    }
}

impl Rules {
    fn new_id(&mut self, named: &[String]) -> String {
        loop {
            self.last_number += 1;
            let id = format!("r{}", self.last_number);
            if !named.contains(&id) {
                return id;
            }
        }
    }
}

export!(Rules as Policy);

#[cfg(test)]
mod tests;
