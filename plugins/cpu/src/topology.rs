//! Where each CPU is, from sysfs.

use wasdra_sdk::cpus::{CpuSet, NUMA_NODES};
use wasdra_sdk::prelude::*;
use wasdra_sdk::sysfs::SysDevice;

pub const CPUS: &str = "/sys/devices/system/cpu";

/// The scheduler takes devices in order, so threads of one core and cores of one cache stay together.
pub fn devices(cpus: &CpuSet) -> Result<Vec<Device>> {
    let numa_nodes = numa_nodes()?;
    let mut placed = Vec::new();
    for number in cpus.iter() {
        let cpu = SysDevice {
            path: format!("{CPUS}/cpu{number}"),
        };
        let has_it = |(_, cpus): &&(u32, CpuSet)| cpus.iter().any(|other| other == number);
        // A kernel that is built without NUMA has all in one node.
        let numa_node = numa_nodes.iter().find(has_it).map_or(0, |(id, _)| *id);
        let socket = cpu.number::<i32>("topology/physical_package_id")?;
        // The kernel's own IDs of cores and caches repeat on each socket, and their first CPUs do not.
        let core = first_of(&cpu, "topology/thread_siblings_list")?.unwrap_or(number);
        let cache = last_level_cache(&cpu)?;
        let device = Device::new(format!("cpu-{number}"))
            .attribute("cpu", number)
            .attribute("core", core)
            .optional_attribute("socket", socket.filter(|id| *id >= 0))
            .optional_attribute("cache", cache)
            .attribute("numaNode", numa_node)
            .attribute("resource.kubernetes.io/numaNode", numa_node)
            .numa_node(numa_node)
            .private(number.to_string());
        placed.push(((numa_node, cache, core, number), device));
    }
    placed.sort_by_key(|(place, _)| *place);
    Ok(placed.into_iter().map(|(_, device)| device).collect())
}

fn numa_nodes() -> Result<Vec<(u32, CpuSet)>> {
    let mut nodes = Vec::new();
    for entry in node::optional(node::list(NUMA_NODES))?.unwrap_or_default() {
        // The folder also holds files such as `online`.
        if let Some(Ok(id)) = entry.name.strip_prefix("node").map(str::parse) {
            nodes.push((id, CpuSet::read(&format!("{NUMA_NODES}/node{id}/cpulist"))?));
        }
    }
    Ok(nodes)
}

/// The first CPU that shares the outermost cache. The kernel numbers caches from the inside.
fn last_level_cache(cpu: &SysDevice) -> Result<Option<u32>> {
    let (mut outermost, mut index) = (None, 0);
    while let Some(first) = first_of(cpu, &format!("cache/index{index}/shared_cpu_list"))? {
        (outermost, index) = (Some(first), index + 1);
    }
    Ok(outermost)
}

fn first_of(cpu: &SysDevice, list: &str) -> Result<Option<u32>> {
    let cpus = CpuSet::parse(&cpu.text(list)?.unwrap_or_default());
    let cpus = cpus.map_err(|error| error.context(node::join(&cpu.path, list)))?;
    Ok(cpus.iter().next())
}
