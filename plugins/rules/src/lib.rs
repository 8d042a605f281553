//! `builtin:rules`: the fault policy that `wasdra fault` edits.

mod active;
mod device_index;
mod devices;
mod filters;
mod rule;
mod spec;

use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::faults::Point;

use active::ActiveRule;
pub use rule::Rule;
pub use spec::{Settings, parse};

/// The rules in force, in the order of the settings.
#[derive(Default)]
pub struct Rules {
    active: Vec<ActiveRule>,
    /// Never goes back, so that a script's old ID cannot remove a newer rule.
    last_number: u64,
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
        if event.point == Point::Device.as_str() {
            return devices::decide(self.live_at(event), event);
        }
        let mut decision = Decision::pass();
        // The host ignores all else in a decision that holds, so holds are settled first, and the
        // other rules count the call only when it is let go.
        for rule in self.live_at(event).filter(|active| active.rule.holds()) {
            if event.held_by.is_empty() {
                rule.strike_call(event, &mut decision);
            } else if event.held_by.contains(&rule.id) {
                rule.keep_holding(event, &mut decision);
            }
        }
        if decision.actions.is_empty() {
            for rule in self.live_at(event).filter(|active| !active.rule.holds()) {
                rule.strike_call(event, &mut decision);
            }
        }
        decision
    }

    fn report(&mut self, now_ms: u64) -> Value {
        let faults: Vec<_> = self.active.iter().map(|rule| rule.report(now_ms)).collect();
        json!({ "faults": faults })
    }
}

impl Rules {
    fn live_at(&mut self, event: &Event) -> impl DoubleEndedIterator<Item = &mut ActiveRule> {
        self.active.iter_mut().filter(|active| {
            active.rule.point.as_str() == event.point
                && active.rule.filters.has_driver(&event.driver)
                && !active.has_expired(event.now_ms)
        })
    }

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
