//! Which calls and devices a rule is about.

use wasdra_sdk::{ClaimRef, DeviceRef, Event, glob};

use crate::rule::time_in_words;

#[derive(Debug, Clone, PartialEq)]
pub struct Filters {
    pub driver: Option<String>,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub device: Option<String>,
    pub after: u32,
    pub times: Option<u32>,
    pub percent: Option<f64>,
    pub seed: u64,
    pub for_ms: Option<u64>,
}

impl Filters {
    pub fn has_driver(&self, driver: &str) -> bool {
        (self.driver.as_ref()).is_none_or(|pattern| glob::matches(pattern, driver))
    }

    /// Whether some claims of a call may match and others not.
    pub fn picks_claims(&self) -> bool {
        self.namespace.is_some() || self.claim.is_some() || self.device.is_some()
    }

    pub fn has_claim(&self, claim: &ClaimRef, event: &Event) -> bool {
        let is_named = |pattern: &str| {
            names(pattern, &claim.namespace, &claim.name) || glob::matches(pattern, &claim.uid)
        };
        // A claim lists its devices by name alone. The event knows their pools.
        let is_its_device =
            |device: &DeviceRef| claim.devices.contains(&device.name) && self.has_device(device);
        (self.namespace.as_ref()).is_none_or(|pattern| glob::matches(pattern, &claim.namespace))
            && self.claim.as_deref().is_none_or(is_named)
            && (self.device.is_none() || event.devices.iter().any(is_its_device))
    }

    pub fn has_device(&self, device: &DeviceRef) -> bool {
        (self.device.as_ref()).is_none_or(|pattern| names(pattern, &device.pool, &device.name))
    }

    /// The filters that are set, for `fault list`.
    pub fn in_words(&self) -> String {
        let filters = [
            ("driver", self.driver.clone()),
            ("namespace", self.namespace.clone()),
            ("claim", self.claim.clone()),
            ("device", self.device.clone()),
            ("after", (self.after > 0).then(|| self.after.to_string())),
            ("percent", self.percent.map(|percent| percent.to_string())),
            ("seed", (self.seed > 0).then(|| self.seed.to_string())),
            ("times", self.times.map(|times| times.to_string())),
            ("for", self.for_ms.map(time_in_words)),
        ];
        let set = filters.into_iter();
        let set = set.filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        set.collect::<Vec<_>>().join(" ")
    }
}

/// Whether `pattern`, written `name` or `parent/name`, fits. A pool's name may itself hold slashes.
fn names(pattern: &str, parent: &str, name: &str) -> bool {
    match pattern.rsplit_once('/') {
        Some((parents, names)) => glob::matches(parents, parent) && glob::matches(names, name),
        None => glob::matches(pattern, name),
    }
}
