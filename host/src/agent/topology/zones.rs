//! Counts CPUs, memory and devices by zone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::memory;
use super::numa::NumaNode;
use crate::adapters::pod_resources::{PluginDevices, Pod, Resources};

/// Holds the devices that name no NUMA node, on a machine that has several.
pub const UNZONED: &str = "unzoned";

/// One NUMA node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Zone {
    /// `node-0`, `node-1` and so on, or `unzoned`.
    pub name: String,
    pub costs: Vec<Cost>,
    pub resources: Vec<Resource>,
}

/// The NUMA distance to a zone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub name: String,
    pub value: u32,
}

/// `cpu`, the bytes of `memory` or of one size of huge pages, or the devices of one resource.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    pub capacity: u64,
    /// Neither reserved nor unhealthy.
    pub allocatable: u64,
    /// Allocatable, and no container's alone.
    pub available: u64,
}

/// A device, or one replica of it.
pub struct CountedDevice {
    pub resource: String,
    pub id: String,
    pub numa_nodes: BTreeSet<i64>,
    pub allocatable: bool,
    pub taken: bool,
}

pub fn count(
    nodes: &[NumaNode],
    allocatable: &Resources,
    pods: &[Pod],
    own: Vec<CountedDevice>,
) -> Vec<Zone> {
    let given = || {
        pods.iter()
            .flat_map(|p| &p.containers)
            .map(|c| &c.resources)
    };
    let pinned: BTreeSet<i64> = given().flat_map(|r| r.cpu_ids.iter().copied()).collect();
    let slots = merge(
        (own.into_iter())
            .chain(allocatable.devices.iter().flat_map(|d| listed(d, false)))
            .chain(
                given()
                    .flat_map(|r| &r.devices)
                    .flat_map(|d| listed(d, true)),
            ),
    );
    let is_unzoned = |slot: &CountedDevice| !nodes.iter().any(|n| slot.numa_nodes.contains(&n.id));
    let name = |node: &NumaNode| format!("node-{}", node.id);

    let mut zones = Vec::new();
    let memory = memory::count(nodes, &allocatable.memory, given().flat_map(|r| &r.memory));
    for (node, memory) in nodes.iter().zip(memory) {
        let is_here =
            |slot: &&CountedDevice| nodes.len() == 1 || slot.numa_nodes.contains(&node.id);
        let mut resources = vec![cpus(node, &allocatable.cpu_ids, &pinned)];
        resources.extend(memory);
        resources.extend(devices(slots.iter().filter(is_here)));
        let costs = nodes.iter().zip(&node.distances).map(|(to, value)| Cost {
            name: name(to),
            value: *value,
        });
        zones.push(Zone {
            name: name(node),
            costs: costs.collect(),
            resources,
        });
    }
    let resources = devices(slots.iter().filter(|slot| is_unzoned(slot)));
    if nodes.len() > 1 && !resources.is_empty() {
        zones.push(Zone {
            name: UNZONED.into(),
            costs: Vec::new(),
            resources,
        });
    }
    zones
}

fn listed(devices: &PluginDevices, taken: bool) -> impl Iterator<Item = CountedDevice> {
    devices.ids.iter().map(move |id| CountedDevice {
        resource: devices.resource.clone(),
        id: id.clone(),
        numa_nodes: devices.numa_nodes.iter().copied().collect(),
        allocatable: !taken,
        taken,
    })
}

/// Joins what the drivers, the kubelet's list and the containers say of each slot.
fn merge(reports: impl Iterator<Item = CountedDevice>) -> Vec<CountedDevice> {
    let mut slots = BTreeMap::<_, CountedDevice>::new();
    for report in reports {
        let key = (report.resource.clone(), report.id.clone());
        if let Some(slot) = slots.get_mut(&key) {
            slot.numa_nodes.extend(report.numa_nodes);
            slot.allocatable |= report.allocatable;
            slot.taken |= report.taken;
        } else {
            slots.insert(key, report);
        }
    }
    slots.into_values().collect()
}

fn cpus(node: &NumaNode, allocatable: &[i64], pinned: &BTreeSet<i64>) -> Resource {
    // Without the static CPU policy the kubelet lists none, and any pod may run on any CPU.
    let usable =
        || (node.cpus.iter()).filter(|c| allocatable.is_empty() || allocatable.contains(c));
    Resource {
        name: "cpu".into(),
        capacity: node.cpus.len() as u64,
        allocatable: usable().count() as u64,
        available: usable().filter(|cpu| !pinned.contains(cpu)).count() as u64,
    }
}

fn devices<'a>(slots: impl Iterator<Item = &'a CountedDevice>) -> Vec<Resource> {
    let mut resources = BTreeMap::new();
    for slot in slots {
        let resource = resources.entry(&slot.resource).or_insert_with(|| Resource {
            name: slot.resource.clone(),
            ..Resource::default()
        });
        resource.capacity += 1;
        resource.allocatable += u64::from(slot.allocatable);
        resource.available += u64::from(slot.allocatable && !slot.taken);
    }
    resources.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapters::pod_resources::Container;

    fn node(id: i64, cpus: std::ops::Range<i64>, distances: &[u32]) -> NumaNode {
        NumaNode {
            id,
            cpus: cpus.collect(),
            distances: distances.into(),
            memory: BTreeMap::new(),
        }
    }

    fn resources(cpu_ids: &[i64], nics: &[(&str, &[i64])]) -> Resources {
        let devices = nics.iter().map(|(id, numa_nodes)| PluginDevices {
            resource: "x/nic".into(),
            ids: vec![id.to_string()],
            numa_nodes: numa_nodes.to_vec(),
        });
        Resources {
            devices: devices.collect(),
            cpu_ids: cpu_ids.into(),
            memory: Vec::new(),
        }
    }

    fn rows(zones: &[Zone]) -> Vec<String> {
        let row = |zone: &Zone, r: &Resource| {
            let counts = [r.capacity, r.allocatable, r.available];
            format!("{} {} {counts:?}", zone.name, r.name)
        };
        (zones
            .iter()
            .flat_map(|z| z.resources.iter().map(|r| row(z, r))))
        .collect()
    }

    #[test]
    fn reserved_pinned_unhealthy_and_held_are_counted_in_their_own_zones() {
        let nodes = [node(0, 0..4, &[10, 21]), node(2, 4..8, &[21, 10])];
        let nics: [(_, &[_]); 3] = [("a", &[0]), ("b", &[2]), ("c", &[])];
        let pod = Pod {
            containers: vec![Container {
                resources: resources(&[4, 5], &nics[1..2]),
                ..Container::default()
            }],
            ..Pod::default()
        };
        let gpu = |id: &str, allocatable, taken| CountedDevice {
            resource: "y/gpu".into(),
            id: id.into(),
            numa_nodes: [0].into(),
            allocatable,
            taken,
        };
        let own = vec![
            gpu("free", true, false),
            gpu("held", true, true),
            gpu("ill", false, false),
        ];

        let zones = count(
            &nodes,
            &resources(&[1, 2, 3, 4, 5, 6, 7], &nics),
            &[pod],
            own,
        );
        let expected = [
            "node-0 cpu [4, 3, 3]",
            "node-0 x/nic [1, 1, 1]",
            "node-0 y/gpu [3, 2, 1]",
            "node-2 cpu [4, 4, 2]",
            "node-2 x/nic [1, 1, 0]",
            "unzoned x/nic [1, 1, 1]",
        ];
        assert_eq!(rows(&zones), expected);
        let far = &zones[0].costs[1];
        assert_eq!((far.name.as_str(), far.value), ("node-2", 21));
    }

    #[test]
    fn a_single_zone_without_cpu_pinning_has_everything() {
        let allocatable = resources(&[], &[("a", &[])]);
        let zones = count(&[node(0, 0..2, &[10])], &allocatable, &[], Vec::new());
        assert_eq!(
            rows(&zones),
            ["node-0 cpu [2, 2, 2]", "node-0 x/nic [1, 1, 1]"]
        );
    }
}
