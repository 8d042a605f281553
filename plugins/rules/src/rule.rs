//! A rule that has been checked.

use std::time::Duration;

use crate::filters::Filters;

/// Where a fault strikes, what it does, and whom it picks.
#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub(crate) point: &'static str,
    /// A rule has an effect, a delay or both.
    pub(crate) effect: Option<Effect>,
    pub(crate) delay: Option<Delay>,
    pub(crate) filters: Filters,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Effect {
    /// As in `wit/policy.wit`.
    pub name: &'static str,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Delay {
    pub least_ms: u64,
    pub jitter_ms: u64,
}

impl Rule {
    pub(crate) fn holds(&self) -> bool {
        (self.effect.as_ref()).is_some_and(|effect| effect.name == "hold")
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
        let effect = self.effect.as_ref().map(|effect| match &*effect.message {
            "" => effect.name.to_owned(),
            message => format!("{} \"{message}\"", effect.name),
        });
        let parts: Vec<_> = delay.into_iter().chain(effect).collect();
        parts.join(", then ")
    }
}

pub fn time_in_words(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}
