//! A fault policy for wasdra: it fails every third prepare, or as often as its settings say.

use std::num::NonZeroU64;

use wasdra_sdk::prelude::*;

#[derive(Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    every: Option<NonZeroU64>,
}

/// Lives as long as the policy is loaded, so it can count.
#[derive(Default)]
struct MyPolicy {
    settings: Settings,
    prepares: u64,
}

impl Policy for MyPolicy {
    type Settings = Settings;

    fn configure(&mut self, settings: Settings, _now_ms: u64) -> Result<()> {
        self.settings = settings;
        Ok(())
    }

    fn decide(&mut self, event: &Event) -> Decision {
        if event.point != "prepare" {
            return Decision::pass();
        }
        self.prepares += 1;
        match self.prepares % self.settings.every.map_or(3, NonZeroU64::get) {
            0 => Action::error("failed on purpose").label("every").into(),
            _ => Decision::pass(),
        }
    }

    /// Shown by `wasdra fault list`.
    fn report(&mut self, _now_ms: u64) -> Value {
        json!({ "prepares": self.prepares })
    }
}

export!(MyPolicy as Policy);

#[cfg(test)]
mod tests;
