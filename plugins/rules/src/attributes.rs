//! Finds devices by their attributes.

use std::collections::BTreeMap;

use wasdra_sdk::scene;
use wasdra_sdk::shared::glob::name_matches;

use crate::filters::Filters;

/// Asks the host for each attribute once in an event.
#[derive(Default)]
pub struct AttributeIndex {
    by_name: BTreeMap<String, Vec<(String, Vec<u32>)>>,
}

impl AttributeIndex {
    /// Keeps the positions of the devices that have all of the filters' attributes.
    pub fn narrow(&mut self, positions: &mut Vec<u32>, filters: &Filters) {
        for (name, pattern) in &filters.attributes {
            let having = self.having(name, pattern);
            positions.retain(|position| having.binary_search(position).is_ok());
        }
    }

    /// The positions of the devices whose attribute fits `pattern`, in ascending order.
    pub fn having(&mut self, name: &str, pattern: &str) -> Vec<u32> {
        let values = self.by_name.entry(name.into());
        let values = values.or_insert_with(|| scene::attribute(name));
        // The values are sorted, so only those that begin as the pattern does need to be tried.
        let beginning = pattern.split(['*', '?', '[']).next().unwrap_or_default();
        let first = values.partition_point(|(value, _)| value.as_str() < beginning);
        let tried = values[first..]
            .iter()
            .take_while(|(value, _)| value.starts_with(beginning));
        let fitting = tried.filter(|(value, _)| name_matches(pattern, value));
        let mut positions: Vec<u32> = fitting.flat_map(|(_, devices)| devices).copied().collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}
