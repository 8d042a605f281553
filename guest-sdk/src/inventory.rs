use std::time::Duration;

use crate::device::{counters, push};
use crate::{Device, Object, Quantity, Value, json};

/// All that a driver offers.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let inventory = Inventory::of([Device::new("port-0")])
///     .watch("/dev")
///     .note("ttyUSB1 is left out: it has no serial number");
/// assert_eq!(inventory.devices().count(), 1);
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Inventory {
    /// The devices, pool by pool.
    pub pools: Vec<Pool>,
    /// Node labels, each with its prefix.
    pub labels: Vec<(String, String)>,
    /// Why something was left out, for the operator.
    pub notes: Vec<String>,
    /// Paths in which a change makes wasdra call `discover` again.
    pub watch: Vec<String>,
    /// When to call `discover` again in any case.
    pub rescan: Option<Duration>,
}

impl Inventory {
    /// No pools, and so no ResourceSlices.
    pub fn new() -> Self {
        Self::default()
    }

    /// These devices, in order of preference, in one pool named after the node.
    pub fn of(devices: impl IntoIterator<Item = Device>) -> Self {
        Self::new().pool(Pool::of(devices))
    }

    /// Adds a pool.
    pub fn pool(mut self, pool: Pool) -> Self {
        self.pools.push(pool);
        self
    }

    /// Adds a node label. Needs [`Grants::label`](crate::Grants::label).
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push((name.into(), value.into()));
        self
    }

    /// Tells the operator why something was left out.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Has `discover` called again when a readable folder or file changes. sysfs reports no
    /// changes: watch `/dev`, or [rescan](Self::rescan_after).
    pub fn watch(mut self, path: impl Into<String>) -> Self {
        self.watch.push(path.into());
        self
    }

    /// Has `discover` called again after this long in any case.
    pub fn rescan_after(mut self, interval: Duration) -> Self {
        self.rescan = Some(interval);
        self
    }

    /// The devices of all pools.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.pools.iter().flat_map(|pool| &pool.devices)
    }

    /// The first device of that name.
    pub fn device(&self, name: &str) -> Option<&Device> {
        self.devices().find(|device| device.name == name)
    }
}

/// Devices that are published together. wasdra splits a pool into ResourceSlices.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let half = |name| Device::new(name).consumes("gpu-0", [("memory", Quantity::gibi(40))]);
/// let pool = Pool::of([half("gpu-0-a"), half("gpu-0-b")])
///     .counter_set("gpu-0", [("memory", Quantity::gibi(80))])
///     .named("rack-1")
///     .on_nodes_labelled([("example.com/rack", "1")]);
/// assert_eq!(pool.published["sharedCounters"][0]["counters"]["memory"]["value"], "80Gi");
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Pool {
    /// Unique in the cluster for this driver. Empty means the node's name.
    pub name: String,
    /// In order of preference.
    pub devices: Vec<Device>,
    /// Further fields of a ResourceSlice's `spec`.
    pub published: Object,
}

impl Pool {
    /// A pool of this node, named after it.
    pub fn of(devices: impl IntoIterator<Item = Device>) -> Self {
        Self {
            devices: devices.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Names the pool. Unless it is shared, put the node's name in to keep it unique.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Adds counters that partitions [consume](Device::consumes).
    pub fn counter_set<'a>(
        mut self,
        name: &str,
        amounts: impl IntoIterator<Item = (&'a str, Quantity)>,
    ) -> Self {
        let set = json!({ "name": name, "counters": counters(amounts) });
        push(&mut self.published, "sharedCounters", set);
        self
    }

    /// Shares the pool among all nodes. `wasdra publish` publishes shared pools, and wasdra on
    /// each node prepares their devices.
    pub fn on_all_nodes(self) -> Self {
        self.field("allNodes", true)
    }

    /// Shares the pool among the nodes that have all these labels.
    pub fn on_nodes_labelled<'a>(
        self,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let expressions: Vec<_> = labels
            .into_iter()
            .map(|(key, value)| json!({ "key": key, "operator": "In", "values": [value] }))
            .collect();
        let selector = json!({ "nodeSelectorTerms": [{ "matchExpressions": expressions }] });
        self.field("nodeSelector", selector)
    }

    /// Shares the pool, with each device's `nodeName`, `nodeSelector` or `allNodes`
    /// [field](Device::field) saying where it is.
    pub fn per_device_node_selection(self) -> Self {
        self.field("perDeviceNodeSelection", true)
    }

    /// Sets any field of the ResourceSlices' `spec`.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.published.insert(name.into(), value.into());
        self
    }
}
