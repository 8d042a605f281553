//! `builtin:rules`: the fault policy that `wasdra fault` edits.

mod filters;
mod rule;
mod running;
mod spec;

use wasdra_sdk::prelude::*;

pub use rule::Rule;
use running::Running;
pub use spec::{Settings, parse};

/// The rules in force, in the order of the settings.
#[derive(Default)]
pub struct Rules {
    running: Vec<Running>,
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
        let mut old = std::mem::take(&mut self.running);
        for (id, rule) in wanted {
            let is_unchanged = |old: &Running| match &id {
                Some(id) => old.id == *id && old.rule == rule,
                None => old.rule == rule && !named.contains(&old.id),
            };
            let running = match old.iter().position(is_unchanged) {
                Some(position) => old.remove(position),
                None => Running::new(id.unwrap_or_else(|| self.new_id(&named)), rule, now_ms),
            };
            self.running.push(running);
        }
        Ok(())
    }

    fn decide(&mut self, event: &Event) -> Decision {
        let mut decision = Decision::pass();
        if event.point == "device" {
            for rule in self.live_at(event) {
                rule.strike_devices(event, &mut decision);
            }
            return decision;
        }
        // The host ignores all else in a decision that holds, so holds are settled first, and the
        // other rules count the call only when it is let go.
        for rule in self.live_at(event).filter(|running| running.rule.holds()) {
            if event.held_by.is_empty() {
                rule.strike_call(event, &mut decision);
            } else if event.held_by.contains(&rule.id) {
                rule.keep_holding(event, &mut decision);
            }
        }
        if decision.actions.is_empty() {
            for rule in self.live_at(event).filter(|running| !running.rule.holds()) {
                rule.strike_call(event, &mut decision);
            }
        }
        decision
    }

    fn report(&mut self, now_ms: u64) -> Value {
        let faults: Vec<_> = self
            .running
            .iter()
            .map(|rule| rule.report(now_ms))
            .collect();
        json!({ "faults": faults })
    }
}

impl Rules {
    fn live_at(&mut self, event: &Event) -> impl Iterator<Item = &mut Running> {
        self.running.iter_mut().filter(|running| {
            running.rule.point == event.point
                && running.rule.filters.has_driver(&event.driver)
                && !running.has_expired(event.now_ms)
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
