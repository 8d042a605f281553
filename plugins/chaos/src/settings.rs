//! Which faults may strike, where, and how often.

use fastrand::Rng;
use serde::Deserialize;
use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::faults::{Effect, Point};

const MAX_TIME_MS: u128 = 365 * 24 * 3600 * 1000;

/// Each period may rewrite slices.
const MIN_PERIOD_MS: u64 = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
pub struct Settings {
    pub seed: u64,
    pub percent: f64,
    pub points: Vec<Point>,
    effects: Vec<Effect>,
    #[serde(deserialize_with = "wasdra_sdk::settings::given")]
    drivers: Option<Vec<Text>>,
    pub max_delay: Milliseconds,
    pub period: Milliseconds,
}

impl Default for Settings {
    fn default() -> Self {
        use Effect::*;
        Self {
            seed: 0,
            percent: 10.0,
            points: vec![Point::Prepare, Point::Unprepare],
            effects: vec![Error, RpcError, Delay, LoseReply, Unhealthy],
            drivers: None,
            max_delay: Milliseconds(2000),
            period: Milliseconds(30_000),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Text")]
pub struct Milliseconds(pub u64);

impl TryFrom<Text> for Milliseconds {
    type Error = &'static str;

    fn try_from(text: Text) -> Result<Self, Self::Error> {
        match humantime::parse_duration(&text).map(|time| time.as_millis()) {
            Ok(ms @ ..=MAX_TIME_MS) => Ok(Self(ms as u64)),
            _ => Err("give a time with its unit and at most a year, such as 250ms, 10s or 5m"),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        if !(0.0..=100.0).contains(&self.percent) {
            return Err(Error::setting("percent", "give a number from 0 to 100"));
        }
        if self.period.0 < MIN_PERIOD_MS {
            let message = format!("must be at least {MIN_PERIOD_MS}ms");
            return Err(Error::setting("period", message));
        }
        let is_blank = |name: &Text| name.trim().is_empty();
        if (self.drivers.iter()).any(|names| names.is_empty() || names.iter().any(is_blank)) {
            let mend = "is empty or has an empty name; name drivers, or leave the key out for all";
            return Err(Error::setting("drivers", mend));
        }
        if self.points.is_empty() {
            return Err(Error::setting(
                "points",
                "is empty; name a point, such as prepare",
            ));
        }
        if self.points.iter().all(|p| self.effects_at(*p).is_empty()) {
            return Err(Error::setting(
                "effects",
                "none of them fits any of the points",
            ));
        }
        Ok(())
    }

    /// The event's point, if it is one to strike at.
    pub fn point_of(&self, event: &Event) -> Option<Point> {
        let has_driver =
            (self.drivers.as_ref()).is_none_or(|names| names.iter().any(|d| d.0 == event.driver));
        Point::from_name(&event.point).filter(|point| has_driver && self.points.contains(point))
    }

    pub fn effects_at(&self, point: Point) -> Vec<Effect> {
        let effects = self.effects.iter().copied();
        effects.filter(|effect| effect.fits(point)).collect()
    }

    /// Draws one call's or one device's lot.
    pub fn roll(&self, point: Point, random: &mut Rng) -> Option<Effect> {
        if random.f64() * 100.0 >= self.percent {
            return None;
        }
        let effects = self.effects_at(point);
        // Drawn as a u32, since a usize would give another sequence natively than in WASM.
        let choice = random.u32(..effects.len().max(1) as u32);
        effects.get(choice as usize).copied()
    }
}
