//! How much one slice holds, which depends on the server's version.

use std::ops::Add;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::cluster::items;
use crate::model::check_whole_number_policies;

/// The limits of one Kubernetes minor version.
#[derive(Clone, Copy)]
pub struct SliceLimits {
    pub minor: u32,
}

/// What some devices and counter sets count against a slice's limits.
#[derive(Clone, Copy, Default)]
pub struct SliceUsage {
    devices: usize,
    /// Devices with taints, counters or list attributes.
    advanced_devices: usize,
    consumed_counters: usize,
    counter_sets: usize,
    shared_counters: usize,
}

impl SliceLimits {
    /// Before 1.35 a device can consume only from counter sets in its own slice. From then on,
    /// counter sets have slices of their own.
    pub fn counters_go_with_devices(self) -> bool {
        self.minor < 35
    }

    pub fn taints_per_device(self) -> usize {
        if self.minor < 35 { 4 } else { 16 }
    }

    pub fn holds(self, load: SliceUsage) -> bool {
        if self.counters_go_with_devices() {
            return load.devices <= 128
                && load.shared_counters <= 32
                && load.consumed_counters <= 1024;
        }
        load.devices <= if load.advanced_devices > 0 { 64 } else { 128 }
            && load.counter_sets <= 8
            && (load.devices == 0 || load.counter_sets == 0)
    }

    /// The rules for a device that `check_inventory` cannot apply without knowing the server.
    pub fn check_device(self, device: &Value) -> Result<()> {
        let minor = self.minor;
        let (taints, limit) = (items(&device["taints"]), self.taints_per_device());
        ensure!(
            taints.len() <= limit,
            "taints: Kubernetes 1.{minor} takes at most {limit}"
        );
        ensure!(
            minor >= 35 || taints.iter().all(|taint| taint["effect"] != "None"),
            "taints: the effect None needs Kubernetes 1.35"
        );
        if minor < 37 {
            check_whole_number_policies(device)?;
        }
        ensure!(
            minor >= 35 || SliceUsage::of_device(device).consumed_counters <= 32,
            "consumesCounters: Kubernetes 1.{minor} takes at most 32 counters in all"
        );
        ensure!(
            minor < 35 || items(&device["consumesCounters"]).len() <= 2,
            "consumesCounters: Kubernetes 1.{minor} takes at most 2 counter sets"
        );
        Ok(())
    }
}

impl SliceUsage {
    pub fn of_device(device: &Value) -> Self {
        let consumptions = items(&device["consumesCounters"]);
        let is_advanced = !consumptions.is_empty()
            || !items(&device["taints"]).is_empty()
            || list_attributes(device).next().is_some();
        Self {
            devices: 1,
            advanced_devices: is_advanced.into(),
            consumed_counters: consumptions.iter().map(count_counters).sum(),
            ..Self::default()
        }
    }

    pub fn of_counter_set(set: &Value) -> Self {
        Self {
            counter_sets: 1,
            shared_counters: count_counters(set),
            ..Self::default()
        }
    }
}

impl Add for SliceUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            devices: self.devices + other.devices,
            advanced_devices: self.advanced_devices + other.advanced_devices,
            consumed_counters: self.consumed_counters + other.consumed_counters,
            counter_sets: self.counter_sets + other.counter_sets,
            shared_counters: self.shared_counters + other.shared_counters,
        }
    }
}

fn count_counters(owner: &Value) -> usize {
    owner["counters"].as_object().map_or(0, |map| map.len())
}

/// The names of the device's attributes that hold lists.
pub fn list_attributes(device: &Value) -> impl Iterator<Item = &str> {
    let attributes = device["attributes"].as_object().into_iter().flatten();
    attributes.filter_map(|(name, attribute)| {
        let is_list = attribute.as_object()?.values().any(Value::is_array);
        is_list.then_some(name.as_str())
    })
}
