//! A rule in force: its counts, its clock and its random sequence.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fastrand::Rng;
use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::faults::Effect;

use crate::rule::Rule;

/// Effects that strike single claims, and so mean nothing in a call without any.
const CLAIM_EFFECTS: [Effect; 3] = [Effect::Error, Effect::OmitClaim, Effect::BadCdiId];

pub struct ActiveRule {
    pub id: String,
    pub rule: Rule,
    expires_ms: Option<u64>,
    random: Rng,
    calls: Tally,
    /// Each driver's device list, as last decided.
    devices: BTreeMap<String, Tally>,
}

#[derive(Default, Clone, Copy)]
struct Tally {
    seen: u64,
    hits: u64,
}

impl Tally {
    /// Counts a match, and says whether it is a hit.
    fn count(&mut self, rule: &Rule, random: &mut Rng) -> bool {
        let filters = &rule.filters;
        self.seen += 1;
        let is_hit = self.seen > u64::from(filters.after)
            && !self.is_spent(rule)
            && (filters.percent).is_none_or(|percent| random.f64() * 100.0 < percent);
        self.hits += u64::from(is_hit);
        is_hit
    }

    fn is_spent(self, rule: &Rule) -> bool {
        (rule.filters.times).is_some_and(|times| self.hits >= u64::from(times))
    }
}

impl ActiveRule {
    pub fn new(id: String, rule: Rule, now_ms: u64) -> Self {
        Self {
            id,
            expires_ms: rule.filters.for_ms.map(|ms| now_ms.saturating_add(ms)),
            random: Rng::with_seed(rule.filters.seed),
            rule,
            calls: Tally::default(),
            devices: BTreeMap::new(),
        }
    }

    pub fn has_expired(&self, now_ms: u64) -> bool {
        self.expires_ms.is_some_and(|end| now_ms >= end)
    }

    /// Counts the call if it matches, and adds the rule's actions if it is a hit.
    pub fn strike_call(&mut self, event: &Event, decision: &mut Decision) {
        let targets = self.targets(event);
        if targets.is_empty() || !self.calls.count(&self.rule, &mut self.random) {
            return;
        }
        if self.rule.holds() {
            return self.keep_holding(event, decision);
        }
        let delay = self.rule.delay.map(|delay| {
            let ms = delay.least_ms + self.random.u64(0..=delay.jitter_ms);
            Action::delay_ms(ms).label(&self.id)
        });
        for action in delay.into_iter().chain(self.action()) {
            for target in &targets {
                let mut action = action.clone();
                action.target = *target;
                decision.actions.push(action);
            }
        }
    }

    pub fn keep_holding(&self, event: &Event, decision: &mut Decision) {
        decision.actions.push(Action::hold().label(&self.id));
        self.ask_again_at_expiry(event, decision);
    }

    /// Picks the devices to strike from the positions of those that match. It gives the same
    /// answer for the same list, however often it is asked.
    pub fn pick_devices<'a>(&mut self, event: &Event, matching: &'a [u32]) -> Cow<'a, [u32]> {
        let filters = &self.rule.filters;
        let unspared = matching.get(filters.after as usize..).unwrap_or_default();
        let most = filters.times.map_or(usize::MAX, |times| times as usize);
        let picked = match filters.percent {
            None => Cow::Borrowed(&unspared[..most.min(unspared.len())]),
            Some(percent) => {
                // Each draw is seeded by the device's name, so it does not depend on other devices.
                let mut seed = format!("{} ", filters.seed);
                let before_name = seed.len();
                let is_drawn = |position: &u32| {
                    seed.truncate(before_name);
                    seed.push_str(&event.devices[*position as usize].name);
                    Rng::with_seed(names::hash(&seed)).f64() * 100.0 < percent
                };
                unspared
                    .iter()
                    .copied()
                    .filter(is_drawn)
                    .take(most)
                    .collect()
            }
        };
        let tally = Tally {
            seen: matching.len() as u64,
            hits: picked.len() as u64,
        };
        self.devices.insert(event.driver.clone(), tally);
        picked
    }

    pub fn report(&self, now_ms: u64) -> Value {
        let tallies = || self.devices.values().chain([&self.calls]);
        let state = if self.has_expired(now_ms) {
            "expired"
        } else if self.calls.is_spent(&self.rule) {
            "spent"
        } else {
            "active"
        };
        json!({
            "id": self.id,
            "point": self.rule.point,
            "effect": self.rule.effect_in_words(),
            "filters": self.rule.filters.in_words(),
            "seen": tallies().map(|tally| tally.seen).sum::<u64>(),
            "hits": tallies().map(|tally| tally.hits).sum::<u64>(),
            "state": state,
        })
    }

    /// The matching claims, `None` alone for the whole call, or nothing if the call does not match.
    fn targets(&self, event: &Event) -> Vec<Option<usize>> {
        let filters = &self.rule.filters;
        let has_claims = self.rule.point.has_claims();
        if has_claims && filters.picks_claims() {
            let claims = event.claims.iter().enumerate();
            let claims = claims.filter(|(_, claim)| filters.has_claim(claim, event));
            return claims.map(|(position, _)| Some(position)).collect();
        }
        let matches = if has_claims {
            let effect = self.rule.effect;
            !(event.claims.is_empty() && effect.is_some_and(|e| CLAIM_EFFECTS.contains(&e)))
        } else {
            filters.device.is_none() || event.devices.iter().any(|d| filters.has_device(d))
        };
        if matches { vec![None] } else { Vec::new() }
    }

    pub fn action(&self) -> Option<Action> {
        let action = Action::new(self.rule.effect?.as_str()).message(&self.rule.message);
        Some(action.label(&self.id))
    }

    pub fn ask_again_at_expiry(&self, event: &Event, decision: &mut Decision) {
        if let Some(end) = self.expires_ms {
            *decision = std::mem::take(decision).ask_again_ms(end.saturating_sub(event.now_ms));
        }
    }
}
