//! A rule in force: its counts, its clock and its random sequence.

use std::collections::BTreeMap;

use fastrand::Rng;
use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::faults::{Effect, Point};

use crate::call::Call;
use crate::filters::{Draw, Start};
use crate::lots::{self, Recent};
use crate::rule::Rule;

/// Effects that strike single claims, and so mean nothing in a call without any.
const CLAIM_EFFECTS: [Effect; 3] = [Effect::Error, Effect::OmitClaim, Effect::BadCdiId];

const MAX_REPORTED_DEVICES: usize = 16;

pub struct ActiveRule {
    pub id: String,
    pub rule: Rule,
    starts_ms: u64,
    expires_ms: Option<u64>,
    random: Rng,
    calls: Tally,
    /// When drawing by names: the attempts of each claim.
    attempts: Recent<Tally>,
    /// Each driver's device list, as last decided.
    devices: BTreeMap<String, Devices>,
}

#[derive(Default, Clone, Copy)]
struct Tally {
    seen: u64,
    hits: u64,
}

#[derive(Default)]
struct Devices {
    has_match: bool,
    tally: Tally,
    /// The first of those that were picked.
    picked: Vec<String>,
}

/// A claim's position or the whole call, with how long it is delayed.
type Hit = (Option<usize>, Option<u64>);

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
        let starts_ms = match rule.filters.start {
            None => now_ms,
            Some(Start::After(ms)) => now_ms.saturating_add(ms),
            Some(Start::At(ms)) => ms,
        };
        Self {
            id,
            starts_ms,
            expires_ms: rule.filters.for_ms.map(|ms| starts_ms.saturating_add(ms)),
            random: Rng::with_seed(rule.filters.seed),
            rule,
            calls: Tally::default(),
            attempts: Recent::default(),
            devices: BTreeMap::new(),
        }
    }

    pub fn is_waiting(&self, now_ms: u64) -> bool {
        // An event may have been stamped just before the rule was added.
        self.rule.filters.start.is_some() && now_ms < self.starts_ms
    }

    pub fn has_expired(&self, now_ms: u64) -> bool {
        self.expires_ms.is_some_and(|end| now_ms >= end)
    }

    /// Counts the call if it matches, and adds the rule's actions if it is a hit.
    pub fn strike_call(&mut self, call: &mut Call, decision: &mut Decision) {
        let hits = match self.rule.filters.draw {
            Draw::Sequence => self.draw_in_sequence(call),
            Draw::Names => self.draw_by_names(call),
        };
        if self.rule.holds() && !hits.is_empty() {
            return self.keep_holding(call.event, decision);
        }
        let delays =
            (hits.iter()).filter_map(|&(target, ms)| Some((Action::delay_ms(ms?), target)));
        let effects = (hits.iter()).filter_map(|&(target, _)| Some((self.action()?, target)));
        for (mut action, target) in delays.chain(effects) {
            action.target = target;
            decision.actions.push(action.label(&self.id));
        }
    }

    pub fn keep_holding(&self, event: &Event, decision: &mut Decision) {
        decision.actions.push(Action::hold().label(&self.id));
        self.ask_again_at_next_change(event, decision);
    }

    /// Notes whether the rule's filters fit any of a driver's devices.
    pub fn note_match(&mut self, event: &Event, has_match: bool) {
        self.devices
            .entry(event.driver.clone())
            .or_default()
            .has_match = has_match;
    }

    pub fn note_picked(&mut self, event: &Event, matching: usize, picked: &[u32]) {
        let devices = self.devices.entry(event.driver.clone()).or_default();
        devices.tally = Tally {
            seen: matching as u64,
            hits: picked.len() as u64,
        };
        let first = picked.iter().take(MAX_REPORTED_DEVICES);
        let first = first.map(|&position| &event.devices[position as usize]);
        devices.picked = first
            .map(|device| format!("{}/{}", device.pool, device.name))
            .collect();
    }

    /// `is_here` says whether the rule applies on this node.
    pub fn report(&self, now_ms: u64, is_here: bool) -> Value {
        let tallies = || (self.devices.values().map(|devices| devices.tally)).chain([self.calls]);
        let state = if !is_here {
            "elsewhere"
        } else if self.has_expired(now_ms) {
            "expired"
        } else if self.is_waiting(now_ms) {
            "waiting"
        } else if self.rule.filters.draw == Draw::Sequence && self.calls.is_spent(&self.rule) {
            "spent"
        } else {
            "active"
        };
        let mut report = json!({
            "id": self.id,
            "point": self.rule.point,
            "effect": self.rule.effect_in_words(),
            "filters": self.rule.filters.in_words(),
            "seen": tallies().map(|tally| tally.seen).sum::<u64>(),
            "hits": tallies().map(|tally| tally.hits).sum::<u64>(),
            "state": state,
        });
        if self.rule.point == Point::Device {
            let picked = self.devices.values().flat_map(|devices| &devices.picked);
            report["devices"] = picked.take(MAX_REPORTED_DEVICES).cloned().collect();
        }
        if !self.devices.is_empty() && !self.devices.values().any(|devices| devices.has_match) {
            report["warning"] = "matches no device".into();
        }
        report
    }

    pub fn action(&self) -> Option<Action> {
        let action = Action::new(self.rule.effect?.as_str()).message(&self.rule.message);
        Some(action.label(&self.id))
    }

    /// Asks to decide again when the rule begins, or else when it ends.
    pub fn ask_again_at_next_change(&self, event: &Event, decision: &mut Decision) {
        let start = self.is_waiting(event.now_ms).then_some(self.starts_ms);
        if let Some(then) = start.or(self.expires_ms) {
            *decision = std::mem::take(decision).ask_again_ms(then.saturating_sub(event.now_ms));
        }
    }

    /// One lot for the call, from the rule's one sequence.
    fn draw_in_sequence(&mut self, call: &mut Call) -> Vec<Hit> {
        let targets = self.targets(call, self.rule.filters.picks_claims());
        if targets.is_empty() || !self.calls.count(&self.rule, &mut self.random) {
            return Vec::new();
        }
        let delay_ms = self.rule.delay.map(|delay| delay.draw(&mut self.random));
        targets
            .into_iter()
            .map(|target| (target, delay_ms))
            .collect()
    }

    /// A lot for each claim and attempt. A claim's lot leaves out the node, since the scheduler may
    /// place its pod elsewhere in the next run.
    fn draw_by_names(&mut self, call: &mut Call) -> Vec<Hit> {
        let (event, filters) = (call.event, &self.rule.filters);
        let targets = self.targets(call, filters.picks_claims() || !event.claims.is_empty());
        let mut hits = Vec::new();
        for &target in &targets {
            let (identity, names) = match target {
                Some(at) => {
                    let claim = &event.claims[at];
                    let names = vec![&*claim.namespace, call.lasting_name(at)];
                    (vec![&*event.driver, &*claim.uid], names)
                }
                None => {
                    let mut names: Vec<_> = event.devices.iter().map(|d| &*d.name).collect();
                    names.sort_unstable();
                    names.extend([&*event.driver, call.node.unwrap_or_default()]);
                    (names.clone(), names)
                }
            };
            let tally = self.attempts.entry(&identity);
            let attempt = tally.seen.to_string();
            let names = [&names[..], &[&*event.point, &*attempt]].concat();
            let mut random = lots::draw(filters.seed, &names).sequence();
            if tally.count(&self.rule, &mut random) {
                hits.push((target, self.rule.delay.map(|delay| delay.draw(&mut random))));
            }
        }
        self.calls.seen += u64::from(!targets.is_empty());
        self.calls.hits += u64::from(!hits.is_empty());
        hits
    }

    /// The matching claims, `None` alone for the whole call, or nothing if the call does not match.
    fn targets(&self, call: &mut Call, by_claim: bool) -> Vec<Option<usize>> {
        let filters = &self.rule.filters;
        let has_claims = self.rule.point.names_claims();
        if has_claims && by_claim {
            return call
                .matching_claims(filters)
                .into_iter()
                .map(Some)
                .collect();
        }
        let matches = if has_claims {
            let effect = self.rule.effect;
            !(call.event.claims.is_empty() && effect.is_some_and(|e| CLAIM_EFFECTS.contains(&e)))
        } else {
            !filters.picks_devices() || !call.matching_devices(filters).is_empty()
        };
        if matches { vec![None] } else { Vec::new() }
    }
}
