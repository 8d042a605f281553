//! The `scene` import, through which a policy learns more of the event that it decides. It needs no
//! grant. Nothing is worked out until the policy asks.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use wasmtime::component::{Component, HasSelf, Linker};

use super::Capability;
use crate::guest::runtime::instance::InstanceState;
use crate::guest::{PolicyEvent, World};
use crate::model::partitions::{Partitions, counter_sets_of};
use crate::model::{Claim, Device, Inventory, NodeName, Pool};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/optional/scene.wit", world: "imports" });
}

use bindings::wasdra::scene::scene as wit;

/// Kubernetes puts one of these on a claim that it makes for a pod.
const GENERATED_CLAIM_ANNOTATIONS: [&str; 2] = [
    "resource.kubernetes.io/pod-claim-name",
    "resource.kubernetes.io/extended-resource-claim",
];

#[derive(Default)]
pub struct SceneImport;

impl Capability for SceneImport {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Policy => wit::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Driver => Ok(()),
        }
    }
}

/// Where an event takes place.
#[derive(Debug, Clone, Default)]
pub struct Scene {
    /// Absent under `wasdra publish`.
    pub node: Option<NodeName>,
    /// The driver's devices, without faults.
    pub inventory: Arc<Inventory>,
    /// One for each claim of the event.
    pub claims: Vec<ClaimFacts>,
}

/// `wit/optional/scene.wit` explains the fields.
#[derive(Debug, Clone, Default)]
pub struct ClaimFacts {
    pods: Vec<String>,
    generated: bool,
}

impl From<&Claim> for ClaimFacts {
    fn from(claim: &Claim) -> Self {
        let consumers = claim.consumers.iter();
        let pods = consumers.filter(|user| user.api_group.is_empty() && user.resource == "pods");
        let has = |annotation: &&str| claim.annotations.contains_key(*annotation);
        Self {
            pods: pods.map(|pod| pod.name.clone()).collect(),
            generated: GENERATED_CLAIM_ANNOTATIONS.iter().any(has),
        }
    }
}

/// The event that a policy is deciding, and what has been worked out about it.
pub struct Deciding {
    event: PolicyEvent,
    devices: OnceCell<Vec<Option<Place>>>,
    partitions: OnceCell<Partitions>,
}

/// The index of a pool in the inventory, and that of a device in the pool.
type Place = (usize, usize);

impl Deciding {
    pub fn new(event: PolicyEvent) -> Self {
        Self {
            event,
            devices: OnceCell::new(),
            partitions: OnceCell::new(),
        }
    }

    /// The event's devices that the driver has, and then their relatives, with their positions.
    fn devices(&self) -> impl Iterator<Item = (u32, &Pool, &Device)> {
        let places = self.devices.get_or_init(|| self.find_devices());
        (0..).zip(places).filter_map(|(position, place)| {
            let (pool, device) = (*place)?;
            let pool = &self.event.scene.inventory.pools[pool];
            Some((position, pool, &*pool.devices[device]))
        })
    }

    fn find_devices(&self) -> Vec<Option<Place>> {
        let pools = &self.event.scene.inventory.pools;
        let all = || {
            pools.iter().enumerate().flat_map(|(at, pool)| {
                let devices = pool.devices.iter().enumerate();
                devices.map(move |(index, device)| ((at, index), (&pool.name, &device.name)))
            })
        };
        let named = || self.event.devices.iter().map(|id| (&id.pool, &id.name));
        // That is so at the point `device`, where the list is long.
        if named().eq(all().map(|(_, name)| name)) {
            return all().map(|(place, _)| Some(place)).collect();
        }
        let by_name: HashMap<_, _> = all().map(|(place, name)| (name, place)).collect();
        let mut places: Vec<_> = named().map(|name| by_name.get(&name).copied()).collect();
        let sets_of = |(pool, device): Place| {
            counter_sets_of(&pools[pool].devices[device])
                .into_iter()
                .map(move |set| (pool, set))
        };
        let listed: HashSet<_> = places.iter().flatten().copied().collect();
        let sets: HashSet<_> = listed.iter().copied().flat_map(sets_of).collect();
        let is_relative = |place: &Place| {
            sets_of(*place).any(|set| sets.contains(&set)) && !listed.contains(place)
        };
        places.extend(all().map(|(place, _)| place).filter(is_relative).map(Some));
        places
    }

    /// Like [`Self::devices`], but with no search through a driver that has no counters at all.
    fn devices_if_partitioned(&self) -> impl Iterator<Item = (u32, &Pool, &Device)> {
        let mut pools = self.event.scene.inventory.pools.iter();
        let has_counters = pools.any(|pool| pool.published.contains_key("sharedCounters"));
        has_counters.then(|| self.devices()).into_iter().flatten()
    }

    fn partitions(&self) -> &Partitions {
        self.partitions
            .get_or_init(|| Partitions::among(self.devices_if_partitioned()))
    }

    fn attribute(&self, name: &str) -> Vec<(String, Vec<u32>)> {
        let driver = &self.event.driver;
        let other_spelling = match name.split_once('/') {
            Some((domain, short)) if domain == driver => short.to_owned(),
            _ => format!("{driver}/{name}"),
        };
        let mut values: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for (position, _, device) in self.devices() {
            let all = device.published.field("attributes");
            let typed = all.get(name).or_else(|| all.get(&other_spelling));
            for value in typed
                .and_then(Value::as_object)
                .into_iter()
                .flat_map(|typed| typed.values())
            {
                let elements = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice);
                for element in elements.iter().filter(|element| !element.is_null()) {
                    let text = element
                        .as_str()
                        .map_or_else(|| element.to_string(), str::to_owned);
                    values.entry(text).or_default().push(position);
                }
            }
        }
        values.into_iter().collect()
    }
}

impl InstanceState {
    fn of_event<T: Default>(&self, answer: impl FnOnce(&Deciding) -> T) -> T {
        self.deciding.as_deref().map(answer).unwrap_or_default()
    }
}

impl wit::Host for InstanceState {
    fn node(&mut self) -> Option<String> {
        self.of_event(|now| now.event.scene.node.as_ref().map(NodeName::to_string))
    }

    fn claims(&mut self) -> Vec<wit::ClaimFacts> {
        let facts = |claim: &ClaimFacts| wit::ClaimFacts {
            pods: claim.pods.clone(),
            generated: claim.generated,
        };
        self.of_event(|now| now.event.scene.claims.iter().map(facts).collect())
    }

    fn relatives(&mut self) -> Vec<(String, String)> {
        self.of_event(|now| {
            let relatives = now
                .devices_if_partitioned()
                .filter(|(position, ..)| *position as usize >= now.event.devices.len());
            relatives
                .map(|(_, pool, device)| (pool.name.clone(), device.name.clone()))
                .collect()
        })
    }

    fn attribute(&mut self, name: String) -> Vec<(String, Vec<u32>)> {
        self.of_event(|now| now.attribute(&name))
    }

    fn partitions(&mut self, devices: Vec<u32>) -> Vec<u32> {
        self.of_event(|now| now.partitions().of(&devices))
    }

    fn outermost(&mut self, mut devices: Vec<u32>) -> Vec<u32> {
        self.of_event(|now| {
            let count = now.devices.get_or_init(|| now.find_devices()).len();
            devices.retain(|position| (*position as usize) < count);
            now.partitions().outermost(&devices)
        })
    }
}
