//! One call as the rules see it. The host is asked only what some rule needs to know.

use std::cell::OnceCell;

use wasdra_sdk::scene::{self, ClaimFacts};
use wasdra_sdk::{DeviceRef, Event};

use crate::attributes::AttributeIndex;
use crate::filters::Filters;

pub struct Call<'a> {
    pub event: &'a Event,
    pub node: Option<&'a str>,
    claims: OnceCell<Vec<ClaimFacts>>,
    relatives: OnceCell<Vec<DeviceRef>>,
    attributes: AttributeIndex,
}

impl<'a> Call<'a> {
    pub fn new(event: &'a Event, node: Option<&'a str>) -> Self {
        Self {
            event,
            node,
            claims: OnceCell::new(),
            relatives: OnceCell::new(),
            attributes: AttributeIndex::default(),
        }
    }

    /// The positions of the claims that pass the filters.
    pub fn matching_claims(&mut self, filters: &Filters) -> Vec<usize> {
        let devices = filters
            .picks_devices()
            .then(|| self.matching_devices(filters));
        let matches = |&position: &usize| {
            let claim = &self.event.claims[position];
            let facts = filters.pod.as_ref().and_then(|_| self.facts(position));
            // A claim lists its devices by name alone. The event knows their pools.
            let is_its_own = |device: &&DeviceRef| claim.devices.contains(&device.name);
            filters.has_claim(claim, facts.map_or(&[], |facts| &facts.pods))
                && (devices.as_ref()).is_none_or(|devices| devices.iter().any(is_its_own))
        };
        (0..self.event.claims.len()).filter(matches).collect()
    }

    /// The call's devices that pass the filters, or that are partitions of a device which does.
    pub fn matching_devices(&mut self, filters: &Filters) -> Vec<&'a DeviceRef> {
        let own = &self.event.devices;
        let all = own
            .iter()
            .chain(self.relatives.get_or_init(scene::relatives));
        let named = (0..)
            .zip(all)
            .filter(|(_, device)| filters.has_device(device));
        let mut matching: Vec<u32> = named.map(|(position, _)| position).collect();
        self.attributes.narrow(&mut matching, filters);
        if !matching.is_empty() {
            matching.extend(scene::partitions(&matching));
        }
        matching
            .into_iter()
            .filter_map(|position| own.get(position as usize))
            .collect()
    }

    /// The name of a claim that is the same in every run: its pod's, if its own is random.
    pub fn lasting_name(&self, position: usize) -> &str {
        let generated = self.facts(position).filter(|facts| facts.generated);
        let pod = generated.and_then(|facts| facts.pods.first());
        pod.unwrap_or(&self.event.claims[position].name)
    }

    fn facts(&self, position: usize) -> Option<&ClaimFacts> {
        self.claims.get_or_init(scene::claims).get(position)
    }
}
