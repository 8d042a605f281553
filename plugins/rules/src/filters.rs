//! Which calls and devices a rule is about.

use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use wasdra_sdk::{ClaimRef, DeviceRef, glob};

use crate::lots;
use crate::rule::time_in_words;

/// What a rule's lots depend on, beside its seed.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Draw {
    /// The order of the calls, and of the devices in their list.
    Sequence,
    /// The names of what is struck.
    Names,
}

/// When a rule begins, in milliseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Start {
    /// Since it was added.
    After(u64),
    /// Since 1970.
    At(u64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Filters {
    pub driver: Option<String>,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub pod: Option<String>,
    pub device: Option<String>,
    /// Each attribute's name, and a pattern for its value.
    pub attributes: Vec<(String, String)>,
    /// Empty where the rule names no nodes.
    pub nodes: Vec<String>,
    pub node_percent: Option<f64>,
    pub after: u32,
    pub times: Option<u32>,
    pub percent: Option<f64>,
    pub seed: u64,
    pub draw: Draw,
    pub start: Option<Start>,
    pub for_ms: Option<u64>,
}

impl Filters {
    pub fn has_driver(&self, driver: &str) -> bool {
        (self.driver.as_ref()).is_none_or(|pattern| glob::matches(pattern, driver))
    }

    /// A publisher runs on no node, so only a rule for all nodes applies there.
    pub fn has_node(&self, node: Option<&str>) -> bool {
        let Some(node) = node else {
            return self.nodes.is_empty() && self.node_percent.is_none();
        };
        let is_drawn = |percent| lots::draw(self.seed, &["node", node]).is_within(percent);
        (self.nodes.is_empty()
            || self
                .nodes
                .iter()
                .any(|pattern| glob::matches(pattern, node)))
            && self.node_percent.is_none_or(is_drawn)
    }

    pub fn picks_devices(&self) -> bool {
        self.device.is_some() || !self.attributes.is_empty()
    }

    /// Whether some claims of a call may match and others not.
    pub fn picks_claims(&self) -> bool {
        self.namespace.is_some()
            || self.claim.is_some()
            || self.pod.is_some()
            || self.picks_devices()
    }

    /// Judges the claim by its names and its pods', and not by its devices.
    pub fn has_claim(&self, claim: &ClaimRef, pods: &[String]) -> bool {
        let is_named = |pattern: &str| {
            names(pattern, &claim.namespace, &claim.name) || glob::matches(pattern, &claim.uid)
        };
        let has_pod = |pattern: &str| pods.iter().any(|pod| names(pattern, &claim.namespace, pod));
        (self.namespace.as_ref()).is_none_or(|pattern| glob::matches(pattern, &claim.namespace))
            && self.claim.as_deref().is_none_or(is_named)
            && self.pod.as_deref().is_none_or(has_pod)
    }

    /// Judges the device by its name, and not by its attributes.
    pub fn has_device(&self, device: &DeviceRef) -> bool {
        (self.device.as_ref()).is_none_or(|pattern| names(pattern, &device.pool, &device.name))
    }

    /// The filters that are set, for `fault list`.
    pub fn in_words(&self) -> String {
        let start = self.start.map(|start| match start {
            Start::After(ms) => time_in_words(ms),
            Start::At(ms) => {
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms))
                    .to_string()
            }
        });
        let attributes = self
            .attributes
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let listed = |items: &[String]| (!items.is_empty()).then(|| items.join(","));
        let filters = [
            ("nodes", listed(&self.nodes)),
            (
                "nodePercent",
                self.node_percent.map(|percent| percent.to_string()),
            ),
            ("driver", self.driver.clone()),
            ("namespace", self.namespace.clone()),
            ("claim", self.claim.clone()),
            ("pod", self.pod.clone()),
            ("device", self.device.clone()),
            ("attributes", listed(&attributes.collect::<Vec<_>>())),
            ("after", (self.after > 0).then(|| self.after.to_string())),
            ("percent", self.percent.map(|percent| percent.to_string())),
            ("seed", (self.seed > 0).then(|| self.seed.to_string())),
            ("draw", (self.draw == Draw::Names).then(|| "names".into())),
            ("times", self.times.map(|times| times.to_string())),
            ("start", start),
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
