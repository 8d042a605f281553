//! `builtin:chaos`: seeded random faults, for soak tests.

mod settings;

use std::collections::BTreeMap;

use fastrand::Rng;
use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::faults::{Effect, Point};

use settings::Settings;

const LABEL: &str = "chaos";

struct Chaos {
    settings: Settings,
    random: Rng,
    started_ms: u64,
    /// When each held call is let go, by call ID.
    holds: BTreeMap<u64, u64>,
    /// The period in which each driver's devices were last counted.
    counted_periods: BTreeMap<String, u64>,
    seen: BTreeMap<Point, u64>,
    hits: BTreeMap<(Point, Effect), u64>,
}

impl Default for Chaos {
    fn default() -> Self {
        let settings = Settings::default();
        Self {
            random: Rng::with_seed(settings.seed),
            settings,
            started_ms: 0,
            holds: BTreeMap::new(),
            counted_periods: BTreeMap::new(),
            seen: BTreeMap::new(),
            hits: BTreeMap::new(),
        }
    }
}

impl Policy for Chaos {
    type Settings = Settings;

    fn describe(settings: &Settings) -> Result<Description> {
        settings.check()?;
        Ok(Description::new().name("chaos"))
    }

    fn configure(&mut self, settings: Settings, now_ms: u64) -> Result<()> {
        settings.check()?;
        if self.started_ms == 0 || settings.seed != self.settings.seed {
            self.random = Rng::with_seed(settings.seed);
            self.started_ms = now_ms;
        }
        self.settings = settings;
        Ok(())
    }

    fn decide(&mut self, event: &Event) -> Decision {
        // Also forgets the calls that their callers gave up on.
        self.holds.retain(|_, until| *until > event.now_ms);
        match self.settings.point_of(event) {
            None => Decision::pass(),
            Some(Point::Device) => self.strike_devices(event),
            Some(_) if !event.held_by.is_empty() => match self.holds.get(&event.call_id) {
                Some(until) => hold(until - event.now_ms),
                None => Decision::pass(),
            },
            Some(point) => self.strike_call(point, event),
        }
    }

    fn report(&mut self, _now_ms: u64) -> Value {
        let Settings { percent, seed, .. } = self.settings;
        let mut faults = Vec::new();
        for &point in &self.settings.points {
            faults.extend(self.settings.effects_at(point).into_iter().map(|effect| {
                json!({
                    "id": LABEL,
                    "point": point,
                    "effect": effect,
                    "filters": format!("percent={percent} seed={seed}"),
                    "seen": self.seen.get(&point).unwrap_or(&0),
                    "hits": self.hits.get(&(point, effect)).unwrap_or(&0),
                    "state": "active",
                })
            }));
        }
        json!({ "faults": faults })
    }
}

impl Chaos {
    fn strike_call(&mut self, point: Point, event: &Event) -> Decision {
        let effect = self.settings.roll(point, &mut self.random);
        self.count(point, effect);
        let Some(effect) = effect else {
            return Decision::pass();
        };
        let wait_ms = self.random.u64(0..=self.settings.max_delay.0);
        match effect {
            Effect::Hold => {
                self.holds.insert(event.call_id, event.now_ms + wait_ms);
                hold(wait_ms)
            }
            Effect::Delay => action(effect).duration_ms(wait_ms).into(),
            Effect::Error | Effect::OmitClaim | Effect::BadCdiId if !event.claims.is_empty() => {
                // Drawn as a u32, since a usize would give another sequence natively than in WASM.
                let claim = self.random.u32(..event.claims.len() as u32);
                action(effect).target(claim as usize).into()
            }
            _ => action(effect).into(),
        }
    }

    /// The lots depend on the period alone, so being asked more often changes nothing.
    fn strike_devices(&mut self, event: &Event) -> Decision {
        let period_ms = self.settings.period.0;
        let age_ms = event.now_ms.saturating_sub(self.started_ms);
        let period = age_ms / period_ms;
        let is_new = self.counted_periods.insert(event.driver.clone(), period) != Some(period);
        let seed = names::hash(format!("{} {period} {}", self.settings.seed, event.driver));
        let mut random = Rng::with_seed(seed);
        let mut decision = Decision::pass().ask_again_ms(period_ms - age_ms % period_ms);
        let mut struck: BTreeMap<Effect, Vec<u32>> = BTreeMap::new();
        for position in 0..event.devices.len() {
            let effect = self.settings.roll(Point::Device, &mut random);
            if is_new {
                self.count(Point::Device, effect);
            }
            if let Some(effect) = effect {
                struck.entry(effect).or_default().push(position as u32);
                decision.actions.push(action(effect).target(position));
            }
        }
        for (effect, devices) in struck {
            let parts = wasdra_sdk::scene::partitions(&devices).into_iter();
            (decision.actions).extend(parts.map(|part| action(effect).target(part as usize)));
        }
        decision
    }

    fn count(&mut self, point: Point, effect: Option<Effect>) {
        *self.seen.entry(point).or_default() += 1;
        if let Some(effect) = effect {
            *self.hits.entry((point, effect)).or_default() += 1;
        }
    }
}

fn action(effect: Effect) -> Action {
    let message = match effect {
        Effect::Taint => "wasdra.local/chaos:NoSchedule",
        _ => "injected by builtin:chaos",
    };
    Action::new(effect.as_str()).message(message).label(LABEL)
}

fn hold(ms: u64) -> Decision {
    Decision::from(action(Effect::Hold)).ask_again_ms(ms)
}

export!(Chaos as Policy);

#[cfg(test)]
mod tests;
