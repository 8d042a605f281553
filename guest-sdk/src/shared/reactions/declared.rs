//! What a made-up tree says about itself. docs/checking.md explains the format.

use serde::Deserialize;

use super::super::{glob, json, pci};
use super::{Entry, Errno, Result, refuse};

/// The hardware of a made-up node, and the effects of writes to it.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Declared {
    pub(super) pci: Pci,
    writes: Vec<Rule>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
pub(super) struct Pci {
    pub cards: Vec<Card>,
    pub node_delay_ms: u64,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Card {
    pub address: String,
    pub vendor: String,
    pub device: String,
    pub driver: Option<String>,
    pub functions: Option<Functions>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Functions {
    pub total: u16,
    pub device: String,
    pub driver: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    path: String,
    content: Option<String>,
    times: Option<u32>,
    error: Option<Errno>,
    #[serde(default)]
    write_only: bool,
    #[serde(default)]
    after_ms: u64,
    #[serde(default)]
    then: Vec<Change>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    path: String,
    becomes: Entry,
}

/// What the rules make of one write.
#[derive(Default)]
pub(super) struct Effects {
    /// Each with its delay in milliseconds, and its path.
    pub changes: Vec<(u64, String, Entry)>,
    pub is_write_only: bool,
}

impl Declared {
    /// Reads the JSON. An error names the field at fault.
    pub fn parse(text: &str) -> std::result::Result<Self, String> {
        let declared: Self = json::parse(text).map_err(|error| match error.field {
            Some(field) => format!("{field}: {}", error.message),
            None => error.message,
        })?;
        for (index, card) in declared.pci.cards.iter().enumerate() {
            (card.check()).map_err(|cause| format!("pci.cards[{index}]: {cause}"))?;
        }
        for (index, rule) in declared.writes.iter().enumerate() {
            (rule.check()).map_err(|cause| format!("writes[{index}]: {cause}"))?;
        }
        Ok(declared)
    }

    /// Applies the rules that match a write, in their order, up to the first with an error.
    pub(super) fn effects_of(&mut self, path: &str, content: &str) -> Result<Effects> {
        let content = content.trim();
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let fill = |text: &str| {
            text.replace("{folder}", folder)
                .replace("{content}", content)
        };
        // The guest chooses the content, so it must not lead a change to another folder.
        let is_name = !content.contains('/') && !matches!(content, "" | "." | "..");
        let fill_path = |text: &str| match is_name || !text.contains("{content}") {
            true => Ok(fill(text)),
            false => refuse(Errno::Invalid),
        };

        let mut effects = Effects::default();
        for rule in (self.writes.iter_mut()).filter(|rule| rule.matches(path, content)) {
            rule.times = rule.times.map(|left| left - 1);
            if let Some(errno) = rule.error {
                return refuse(errno);
            }
            effects.is_write_only |= rule.write_only;
            for change in &rule.then {
                let entry = match &change.becomes {
                    Entry::File(text) => Entry::File(fill(text)),
                    Entry::Link(target) => Entry::Link(fill_path(target)?),
                    other => other.clone(),
                };
                (effects.changes).push((rule.after_ms, fill_path(&change.path)?, entry));
            }
        }
        Ok(effects)
    }
}

impl Card {
    fn check(&self) -> std::result::Result<(), String> {
        pci::check_address(&self.address)?;
        pci::check_id(&self.vendor)?;
        for (device, driver) in self.models() {
            pci::check_id(device)?;
            driver.into_iter().try_for_each(pci::check_driver)?;
        }
        Ok(())
    }

    /// The device ID and the driver of the card, and then those of its virtual functions.
    pub fn models(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let functions = (self.functions.iter()).map(|each| (&*each.device, each.driver.as_deref()));
        std::iter::once((&*self.device, self.driver.as_deref())).chain(functions)
    }
}

impl Rule {
    fn check(&self) -> std::result::Result<(), &'static str> {
        let is_absolute = |path: &str| path.starts_with('/') || path.starts_with("{folder}");
        if !self.path.starts_with('/') || !self.then.iter().all(|each| is_absolute(&each.path)) {
            return Err("a path must start with /");
        }
        if self.error.is_some() && (self.write_only || self.after_ms > 0 || !self.then.is_empty()) {
            return Err("a write that fails has no effect, so give `error` a rule of its own");
        }
        Ok(())
    }

    fn matches(&self, path: &str, content: &str) -> bool {
        let mut pairs = self.path.split('/').zip(path.split('/'));
        self.times != Some(0)
            && self.path.split('/').count() == path.split('/').count()
            && pairs.all(|(pattern, name)| glob::name_matches(pattern, name))
            && (self.content.as_ref()).is_none_or(|pattern| glob::name_matches(pattern, content))
    }
}
