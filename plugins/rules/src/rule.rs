//! A rule that has been checked.

use std::time::Duration;

use wasdra_sdk::shared::faults::{Effect, Point};

use crate::filters::Filters;

/// Where a fault strikes, what it does, and whom it picks.
#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub(crate) point: Point,
    /// A rule has an effect, a delay or both.
    pub(crate) effect: Option<Effect>,
    /// The text of the error, the reason for ill health, or the taint.
    pub(crate) message: String,
    pub(crate) delay: Option<Delay>,
    pub(crate) filters: Filters,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Delay {
    pub least_ms: u64,
    pub jitter_ms: u64,
}

impl Delay {
    pub fn draw(self, random: &mut fastrand::Rng) -> u64 {
        self.least_ms + random.u64(0..=self.jitter_ms)
    }
}

impl Rule {
    pub(crate) fn holds(&self) -> bool {
        self.effect == Some(Effect::Hold)
    }

    /// What the rule does, for `fault list`.
    pub(crate) fn effect_in_words(&self) -> String {
        let delay = self.delay.map(|delay| match delay.jitter_ms {
            0 => format!("delay {}", time_in_words(delay.least_ms)),
            jitter => {
                let (least, jitter) = (time_in_words(delay.least_ms), time_in_words(jitter));
                format!("delay {least} + up to {jitter}")
            }
        });
        let effect = self.effect.map(|effect| match &*self.message {
            "" => effect.to_string(),
            message => format!("{effect} \"{message}\""),
        });
        let parts: Vec<_> = delay.into_iter().chain(effect).collect();
        parts.join(", then ")
    }
}

pub fn time_in_words(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}
