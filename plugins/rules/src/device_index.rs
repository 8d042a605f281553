//! Finds the devices that a rule names without trying its pattern on each of them.
//!
//! Trying 1,000 patterns on 20,000 devices takes seconds, and a decision has 250 ms. But a device
//! can only match if `/pool/name/` holds every three bytes in a row that the pattern spells out.
//! So the devices are listed under their trigrams, and a pattern is tried on its shortest list.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use wasdra_sdk::DeviceRef;
use wasdra_sdk::shared::glob::{Token, tokens};

use crate::attributes::AttributeIndex;
use crate::filters::Filters;

/// Trigrams are hashed into 2¹² lists. Two that share a list only cost time.
const LIST_BITS: u32 = 12;

pub struct DeviceIndex<'a> {
    devices: &'a [DeviceRef],
    all: Vec<u32>,
    by_trigram: OnceCell<Vec<Vec<u32>>>,
    attributes: AttributeIndex,
    by_filters: BTreeMap<DeviceFilters, Vec<u32>>,
}

/// A rule's `device` and `attributes`.
type DeviceFilters = (Option<String>, Vec<(String, String)>);

impl<'a> DeviceIndex<'a> {
    pub fn new(devices: &'a [DeviceRef]) -> Self {
        Self {
            devices,
            all: (0..devices.len() as u32).collect(),
            by_trigram: OnceCell::new(),
            attributes: AttributeIndex::default(),
            by_filters: BTreeMap::new(),
        }
    }

    /// The positions of the devices that pass `device` and `attributes`, in ascending order.
    pub fn matching(&mut self, filters: &Filters) -> &[u32] {
        let key = (filters.device.clone(), filters.attributes.clone());
        if !self.by_filters.contains_key(&key) {
            let mut found = match (&filters.device, filters.attributes.first()) {
                (Some(pattern), _) => self.candidates(pattern).to_vec(),
                (None, Some((name, pattern))) => self.attributes.having(name, pattern),
                (None, None) => return &self.all,
            };
            found.retain(|position| filters.has_device(&self.devices[*position as usize]));
            self.attributes.narrow(&mut found, filters);
            self.by_filters.insert(key.clone(), found);
        }
        &self.by_filters[&key]
    }

    fn candidates(&self, pattern: &str) -> &[u32] {
        let lists = self.by_trigram.get_or_init(|| index(self.devices));
        let runs = literal_runs(pattern);
        let trigrams = runs.iter().flat_map(|run| run.as_bytes().windows(3));
        let lists = trigrams.map(|trigram| &lists[list_of(trigram)]);
        lists.min_by_key(|list| list.len()).unwrap_or(&self.all)
    }
}

fn index(devices: &[DeviceRef]) -> Vec<Vec<u32>> {
    let mut lists = vec![Vec::new(); 1 << LIST_BITS];
    let mut text = String::new();
    for (position, device) in (0..).zip(devices) {
        text.clear();
        text.extend(["/", &device.pool, "/", &device.name, "/"]);
        for trigram in text.as_bytes().windows(3) {
            let list = &mut lists[list_of(trigram)];
            if list.last() != Some(&position) {
                list.push(position);
            }
        }
    }
    lists
}

/// The texts between the wildcards of `/pattern/`.
fn literal_runs(pattern: &str) -> Vec<String> {
    let (mut runs, mut run) = (Vec::new(), String::from("/"));
    for component in pattern.split('/') {
        for token in tokens(component) {
            match token {
                Token::Char(c) => run.push(c),
                _ => runs.push(std::mem::take(&mut run)),
            }
        }
        run.push('/');
    }
    runs.push(run);
    runs
}

fn list_of(trigram: &[u8]) -> usize {
    let bytes = u32::from_le_bytes([trigram[0], trigram[1], trigram[2], 0]);
    (bytes.wrapping_mul(0x9e37_79b1) >> (32 - LIST_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use wasdra_sdk::json;

    use super::*;

    fn devices(count: usize) -> Vec<DeviceRef> {
        let device = |n| DeviceRef {
            pool: format!("rack/node{}", n % 3),
            name: format!("gpu-{n}"),
        };
        (0..count).map(device).collect()
    }

    #[test]
    fn the_index_finds_exactly_what_trying_each_device_finds() {
        let devices = devices(130);
        let mut index = DeviceIndex::new(&devices);
        let mut random = fastrand::Rng::with_seed(1);
        let pools = ["", "", "rack/node1/", "*/*2/", "node1/", "[r/]ack/*/"];
        let parts = [
            "gpu-", "gpu-", "*", "*", "1", "12", "?", "[0-4]", "[!1]", "[", "é",
        ];
        let mut found = 0;
        for _ in 0..3000 {
            let mut pattern = pools[random.usize(..pools.len())].to_owned();
            pattern.extend((0..random.usize(1..4)).map(|_| parts[random.usize(..parts.len())]));
            let settings =
                json!({"rules": [{"point": "device", "vanish": true, "device": pattern}]});
            let (_, rule) = crate::parse(&settings.to_string()).unwrap().remove(0);
            let expected = (0..130).filter(|n| rule.filters.has_device(&devices[*n as usize]));
            let expected: Vec<u32> = expected.collect();
            assert_eq!(index.matching(&rule.filters), expected, "{pattern}");
            found += usize::from(!expected.is_empty());
        }
        assert!(found > 300, "{found}");
    }

    #[test]
    fn a_pattern_is_tried_on_few_of_many_devices() {
        let devices = devices(20_000);
        let index = DeviceIndex::new(&devices);
        for pattern in [
            "gpu-7",
            "gpu-123",
            "gpu-123?",
            "*-567*",
            "*99",
            "*/*/gpu-19999",
        ] {
            let tried = index.candidates(pattern).len();
            assert!((1..=500).contains(&tried), "{pattern}: {tried}");
        }
    }
}
