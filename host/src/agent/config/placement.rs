//! Which nodes run a driver, and in which variant: an entry's `nodeSelector` and `overrides`.

use super::{Config, DriverEntry};
use crate::guest::Grants;
use crate::guest::source::ModuleRef;
use crate::model::document::Document;
use crate::model::{Digest, DriverLimits, NodeLabels, NodeName};

/// The default runs the entry as it is written, on every node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Placement {
    /// The labels that a node must have.
    pub node_selector: NodeLabels,
    pub overrides: Vec<Override>,
}

/// Keys that replace those of the entry on some nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct Override {
    pub node_selector: NodeLabels,
    /// The share of the selected nodes, from 0 to 100.
    pub percent: u8,
    pub module: Option<ModuleRef>,
    pub sha256: Option<Digest>,
    pub settings: Option<Document>,
    pub grants: Option<Grants>,
    pub partial_grants: Option<bool>,
    pub device_metadata: Option<bool>,
    pub limits: Option<DriverLimits>,
}

impl Config {
    /// The config as one node runs it. No entry of the result has a placement.
    pub fn for_node(&self, node: &NodeName, labels: &NodeLabels) -> Self {
        let drivers = self.drivers.iter();
        Self {
            drivers: drivers
                .filter_map(|entry| entry.for_node(node, labels))
                .collect(),
            policy: self.policy.clone(),
        }
    }

    /// Whether [`Self::for_node`] depends on the labels.
    pub fn reads_labels(&self) -> bool {
        self.drivers.iter().any(DriverEntry::reads_labels)
    }
}

impl DriverEntry {
    /// The entry as one node runs it, or `None` if that node does not.
    pub fn for_node(&self, node: &NodeName, labels: &NodeLabels) -> Option<Self> {
        let chosen = self.placement.override_for(node, labels);
        selects(&self.placement.node_selector, labels).then(|| match chosen {
            Some(index) => self.placement.overrides[index].apply(self),
            None => self.as_written(),
        })
    }

    /// The entry as it is written, and then as each override changes it.
    pub fn variants(&self) -> impl Iterator<Item = Self> {
        let overrides = self.placement.overrides.iter();
        std::iter::once(self.as_written()).chain(overrides.map(|changes| changes.apply(self)))
    }

    pub fn reads_labels(&self) -> bool {
        let Placement {
            node_selector,
            overrides,
        } = &self.placement;
        !node_selector.is_empty() || overrides.iter().any(|one| !one.node_selector.is_empty())
    }

    fn as_written(&self) -> Self {
        Self {
            placement: Placement::default(),
            ..self.clone()
        }
    }
}

impl Placement {
    /// The position of the first override that matches the node.
    pub fn override_for(&self, node: &NodeName, labels: &NodeLabels) -> Option<usize> {
        (self.overrides.iter())
            .position(|one| selects(&one.node_selector, labels) && percentile(node) < one.percent)
    }

    /// Why no node can get the override at `index`, if that is so and `percent: 0` is not the cause.
    pub fn why_unreachable(&self, index: usize) -> Option<String> {
        let later = self.overrides.get(index).filter(|one| one.percent > 0)?;
        let mut labels = self.node_selector.clone();
        labels.extend(later.node_selector.clone());
        if !selects(&self.node_selector, &labels) {
            return Some("its nodeSelector contradicts that of the entry".into());
        }
        let earlier = self.overrides[..index]
            .iter()
            .position(|one| selects(&one.node_selector, &labels) && one.percent >= later.percent)?;
        Some(format!("overrides[{earlier}] takes all of its nodes first"))
    }
}

impl Override {
    fn apply(&self, entry: &DriverEntry) -> DriverEntry {
        let (changes, entry) = (self.clone(), entry.as_written());
        DriverEntry {
            module: changes.module.unwrap_or(entry.module),
            sha256: changes.sha256.or(entry.sha256),
            settings: changes.settings.unwrap_or(entry.settings),
            grants: changes.grants.or(entry.grants),
            partial_grants: changes.partial_grants.unwrap_or(entry.partial_grants),
            device_metadata: changes.device_metadata.unwrap_or(entry.device_metadata),
            limits: changes.limits.unwrap_or(entry.limits),
            ..entry
        }
    }
}

fn selects(selector: &NodeLabels, labels: &NodeLabels) -> bool {
    (selector.iter()).all(|(key, value)| labels.get(key) == Some(value))
}

/// A number from 0 to 99 for each node. An upgrade must not move a canary, so this rule is fixed.
fn percentile(node: &NodeName) -> u8 {
    let digest = Digest::of(node.as_str());
    let number = u32::from_str_radix(&digest.as_str()[..8], 16).expect("a digest is hex");
    (number % 100) as u8
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::*;
    use crate::model::Limits;

    fn parse(entry: &str) -> Config {
        let text = format!("drivers: [{{module: 'builtin:sim', name: a.io, {entry}}}]");
        Config::parse(Path::new("c.yaml"), text.as_bytes(), &Limits::default()).unwrap()
    }

    fn on(config: &Config, node: &str, labels: &[(&str, &str)]) -> Option<DriverEntry> {
        let labels = labels
            .iter()
            .map(|&(key, value)| (key.into(), value.into()));
        let mut placed = config.for_node(&node.parse().unwrap(), &labels.collect());
        placed.drivers.pop()
    }

    #[test]
    fn a_node_needs_every_label_and_gets_the_first_override_that_matches() {
        let config = parse(
            "nodeSelector: {a: x, b: ''}, settings: {count: 1, kept: no}, limits: {memory: 1Mi}, overrides: [
               {nodeSelector: {pool: p}, settings: {count: 2}},
               {nodeSelector: {zone: z}, module: 'builtin:hostdev', limits: {}}]",
        );
        assert_eq!(on(&config, "n", &[("a", "x"), ("pool", "p")]), None);
        let with = |more: &[_]| on(&config, "n", &[&[("a", "x"), ("b", "")], more].concat());
        let variants: Vec<_> = config.drivers[0].variants().collect();
        assert_eq!(with(&[("pool", "q")]).as_ref(), variants.first());
        assert_eq!(
            with(&[("pool", "p"), ("zone", "z")]).as_ref(),
            variants.get(1)
        );
        assert_eq!(with(&[("zone", "z")]).as_ref(), variants.get(2));

        assert_eq!(variants[1].settings.json(), r#"{"count":2}"#);
        assert_eq!(variants[1].limits, variants[0].limits);
        assert_eq!(variants[2].settings, variants[0].settings);
        assert_eq!(variants[2].limits, DriverLimits::default());
        assert!(variants.iter().all(|one| !one.reads_labels()));
    }

    #[test]
    fn a_larger_percent_keeps_its_nodes_and_adds_more() {
        let canaries = |percent: u8| -> BTreeSet<_> {
            let config = parse(&format!(
                "overrides: [{{percent: {percent}, deviceMetadata: true}}]"
            ));
            assert!(!config.reads_labels());
            let is_canary = |index: &u32| {
                let entry = on(&config, &format!("node-{index}"), &[]);
                entry.unwrap().device_metadata
            };
            (0..1000).filter(is_canary).collect()
        };
        let sets = [0, 5, 50, 100].map(canaries);
        assert_eq!(sets.each_ref().map(BTreeSet::len), [0, 55, 488, 1000]);
        assert!(sets[1].is_subset(&sets[2]));
    }

    #[test]
    fn an_override_that_no_node_can_get_is_told_apart() {
        let config = parse(
            "nodeSelector: {os: linux}, overrides: [
               {percent: 5}, {percent: 10}, {percent: 10, nodeSelector: {pool: a}}, {percent: 0},
               {nodeSelector: {os: other}}, {nodeSelector: {pool: a}}, {nodeSelector: {pool: a, zone: z}}]",
        );
        let placement = &config.drivers[0].placement;
        let unreachable = (0..7).filter(|index| placement.why_unreachable(*index).is_some());
        assert_eq!(unreachable.collect::<Vec<_>>(), [2, 4, 6]);
    }
}
