//! What surrounds a policy's event, played natively. `wasm::scene` is the real twin.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::scene::ClaimFacts;

struct Scene {
    node: Option<String>,
    claims: Vec<ClaimFacts>,
    relatives: Vec<(String, String)>,
    attributes: BTreeMap<String, BTreeMap<String, BTreeSet<u32>>>,
    partitions: BTreeMap<u32, Vec<u32>>,
}

impl Default for Scene {
    fn default() -> Self {
        Self {
            node: Some("node-1".into()),
            claims: Vec::new(),
            relatives: Vec::new(),
            attributes: BTreeMap::new(),
            partitions: BTreeMap::new(),
        }
    }
}

thread_local!(static SCENE: RefCell<Scene> = RefCell::default());

/// The made-up surroundings of the events in this thread's test. [`scene`](crate::scene) has an
/// example.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct FakeScene;

impl FakeScene {
    /// Starts over on `node-1`, with nothing known of any claim or device.
    #[allow(clippy::new_without_default, reason = "it resets the thread's scene")]
    pub fn new() -> Self {
        SCENE.take();
        Self
    }

    /// Sets the node's name, or none as under `wasdra publish`.
    pub fn node(self, name: Option<&str>) -> Self {
        SCENE.with_borrow_mut(|scene| scene.node = name.map(str::to_owned));
        self
    }

    /// Adds the facts of the event's next claim.
    pub fn claim(self, pods: &[&str], generated: bool) -> Self {
        let pods = pods.iter().map(|&pod| pod.into()).collect();
        SCENE.with_borrow_mut(|scene| scene.claims.push(ClaimFacts { pods, generated }));
        self
    }

    /// Adds a device that the event does not list.
    pub fn relative(self, pool: &str, name: &str) -> Self {
        SCENE.with_borrow_mut(|scene| scene.relatives.push((pool.into(), name.into())));
        self
    }

    /// Gives the devices at these positions an attribute.
    pub fn attribute(self, name: &str, value: &str, devices: &[u32]) -> Self {
        SCENE.with_borrow_mut(|scene| {
            let values = scene.attributes.entry(name.into()).or_default();
            values.entry(value.into()).or_default().extend(devices);
        });
        self
    }

    /// Makes the devices at `parts` the partitions of the one at `whole`.
    pub fn partitions(self, whole: u32, parts: &[u32]) -> Self {
        SCENE.with_borrow_mut(|scene| scene.partitions.insert(whole, parts.into()));
        self
    }
}

pub fn node() -> Option<String> {
    SCENE.with_borrow(|scene| scene.node.clone())
}

pub fn claims() -> Vec<ClaimFacts> {
    SCENE.with_borrow(|scene| scene.claims.clone())
}

pub fn relatives() -> Vec<(String, String)> {
    SCENE.with_borrow(|scene| scene.relatives.clone())
}

pub fn attribute(name: &str) -> Vec<(String, Vec<u32>)> {
    let values = SCENE.with_borrow(|scene| scene.attributes.get(name).cloned());
    let values = values.into_iter().flatten();
    values
        .map(|(value, devices)| (value, Vec::from_iter(devices)))
        .collect()
}

pub fn partitions(devices: &[u32]) -> Vec<u32> {
    let parts = all_parts(devices).into_iter();
    parts.filter(|part| !devices.contains(part)).collect()
}

pub fn outermost(devices: &[u32]) -> Vec<u32> {
    let given = BTreeSet::from_iter(devices.iter().copied());
    given.difference(&all_parts(devices)).copied().collect()
}

fn all_parts(devices: &[u32]) -> BTreeSet<u32> {
    SCENE.with_borrow(|scene| {
        let parts = devices
            .iter()
            .filter_map(|whole| scene.partitions.get(whole));
        parts.flatten().copied().collect()
    })
}
