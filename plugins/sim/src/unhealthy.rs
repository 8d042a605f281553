//! The setting `unhealthy`.

use std::collections::BTreeMap;

use wasdra_sdk::prelude::*;

use crate::settings::Kind;

#[derive(Default)]
pub struct Unhealthy<'a> {
    all: bool,
    /// Each name, with its position in the list for as long as no device has had it.
    listed: BTreeMap<&'a str, Option<usize>>,
}

impl<'a> Unhealthy<'a> {
    pub fn of(kind: &'a Kind) -> Result<Self> {
        let mut unhealthy = Self::default();
        match &kind.unhealthy {
            None => {}
            Some(Value::Bool(all)) => unhealthy.all = *all,
            Some(Value::Array(listed)) if listed.iter().all(Value::is_string) => {
                let names = listed.iter().filter_map(Value::as_str);
                unhealthy.listed = names.zip((0..).map(Some)).collect();
            }
            Some(_) => {
                let mend = "expected true, false or a list of device names";
                return Err(Error::setting("unhealthy", mend));
            }
        }
        Ok(unhealthy)
    }

    pub fn lists(&mut self, name: &str) -> bool {
        self.listed.get_mut(name).map(Option::take).is_some() || self.all
    }

    /// Call it once every device of the kind has been asked about.
    pub fn check_all_found(&self) -> Result<()> {
        let unknown = (self.listed.iter()).filter_map(|(name, at)| Some(((*at)?, name)));
        unknown.min().map_or(Ok(()), |(position, name)| {
            let cause = format!("no device of this kind is named {name:?}");
            Err(Error::setting(format!("unhealthy[{position}]"), cause))
        })
    }
}
