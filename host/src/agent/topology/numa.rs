//! The node's NUMA layout, from sysfs.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use cap_std::fs::Dir;

use super::memory::{self, Capacities};
use crate::model::CpuSet;
use crate::os::folder::absent_as_none;

const SYSTEM: &str = "sys/devices/system";

pub struct NumaNode {
    pub id: i64,
    pub cpus: BTreeSet<i64>,
    /// To each node, in order of ID.
    pub distances: Vec<u32>,
    pub memory: Capacities,
}

/// The nodes in order of ID. A kernel built without NUMA has one.
pub fn read(host_root: &Path) -> Result<Vec<NumaNode>> {
    let system = host_root.join(SYSTEM);
    Dir::open_ambient_dir(host_root, cap_std::ambient_authority())
        .map_err(anyhow::Error::from)
        .and_then(|dir| read_nodes(&dir))
        .with_context(|| format!("cannot read the NUMA layout in {}", system.display()))
}

fn read_nodes(root: &Dir) -> Result<Vec<NumaNode>> {
    let system = root.open_dir(SYSTEM)?;
    let cpus_in = |path: &str| {
        let list = system.read_to_string(path).context(path.to_owned())?;
        let cpus = list.parse::<CpuSet>().ok();
        let cpus = cpus.with_context(|| format!("{path} is no list of CPUs"))?;
        anyhow::Ok(cpus.iter().map(i64::from).collect())
    };
    let entries = absent_as_none(system.read_dir("node")).context("node")?;
    let mut ids = BTreeSet::<i64>::new();
    for entry in entries.into_iter().flatten() {
        let name = entry.context("node")?.file_name();
        // The folder also holds files such as `online`.
        ids.extend((name.to_str()).and_then(|name| name.strip_prefix("node")?.parse::<i64>().ok()));
    }
    if ids.is_empty() {
        return Ok(vec![NumaNode {
            id: 0,
            cpus: cpus_in("cpu/online")?,
            distances: Vec::new(),
            memory: memory::read(root, "proc/meminfo", "sys/kernel/mm/hugepages")?,
        }]);
    }
    let node = |id| {
        let path = format!("node/node{id}/distance");
        let distances = absent_as_none(system.read_to_string(&path)).context(path.clone())?;
        let distances = distances.iter().flat_map(|list| list.split_whitespace());
        let distances: Result<_, _> = distances.map(str::parse).collect();
        Ok(NumaNode {
            id,
            cpus: cpus_in(&format!("node/node{id}/cpulist"))?,
            distances: distances.with_context(|| format!("{path} is no list of distances"))?,
            memory: memory::read(
                &system,
                &format!("node/node{id}/meminfo"),
                &format!("node/node{id}/hugepages"),
            )?,
        })
    };
    ids.into_iter().map(node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_that_cannot_be_read_is_an_error() {
        for (path, text, named) in [
            ("node", "a file where the folder belongs", "node"),
            ("node/node0/distance", "10 far", "node0/distance"),
            ("node/node0/distance/x", "", "node0/distance"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let write = |path: &str, text: &str| {
                let path = root.path().join("sys/devices/system").join(path);
                std::fs::create_dir_all(path.parent().unwrap())?;
                std::fs::write(path, text)
            };
            write("cpu/online", "0").unwrap();
            write(path, text).unwrap();
            write("node/node0/cpulist", "0").ok();
            let error = read(root.path()).err().expect(path);
            assert!(format!("{error:#}").contains(named), "{error:#}");
        }
    }

    #[test]
    fn a_kernel_without_numa_has_one_node() {
        let root = tempfile::tempdir().unwrap();
        let cpu = root.path().join("sys/devices/system/cpu");
        std::fs::create_dir_all(&cpu).unwrap();
        std::fs::write(cpu.join("online"), "0-3\n").unwrap();
        let nodes = read(root.path()).unwrap();
        assert_eq!((nodes.len(), nodes[0].cpus.len()), (1, 4));
    }
}
