//! Reads and counts the memory and huge pages of each zone, in bytes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cap_std::fs::Dir;

use super::numa::NumaNode;
use super::zones::Resource;
use crate::adapters::pod_resources::Memory;
use crate::os::folder::absent_as_none;

const MEMORY: &str = "memory";

/// The bytes of `memory`, which includes the huge pages, and of `hugepages-2Mi` and its like.
pub type Capacities = BTreeMap<String, u64>;

/// Takes the paths in `root` of a `meminfo` file, and of a folder with a subfolder for each page size.
pub fn read(root: &Dir, meminfo: &str, huge_pages: &str) -> Result<Capacities> {
    let mut capacities = Capacities::new();
    if let Some(text) = absent_as_none(root.read_to_string(meminfo)).context(meminfo.to_owned())? {
        let mut words = text
            .split_whitespace()
            .skip_while(|word| *word != "MemTotal:");
        let kibibytes = words.nth(1).and_then(|number| number.parse::<u64>().ok());
        let kibibytes = kibibytes.with_context(|| format!("{meminfo} has no MemTotal"))?;
        capacities.insert(MEMORY.into(), kibibytes.saturating_mul(1024));
    }
    let sizes = absent_as_none(root.read_dir(huge_pages)).context(huge_pages.to_owned())?;
    for entry in sizes.into_iter().flatten() {
        let name = entry.context(huge_pages.to_owned())?.file_name();
        let name = name.to_string_lossy();
        let size = (name.strip_prefix("hugepages-"))
            .and_then(|size| size.strip_suffix("kB")?.parse::<u64>().ok());
        let Some(kibibytes) = size else { continue };
        let path = format!("{huge_pages}/{name}/nr_hugepages");
        let pages = root.read_to_string(&path).context(path.clone())?;
        let pages: u64 = (pages.trim().parse()).with_context(|| format!("{path} is no number"))?;
        let bytes = pages.saturating_mul(kibibytes).saturating_mul(1024);
        capacities.insert(huge_page_resource(kibibytes), bytes);
    }
    Ok(capacities)
}

fn huge_page_resource(kibibytes: u64) -> String {
    match kibibytes.trailing_zeros() {
        20.. => format!("hugepages-{}Gi", kibibytes >> 20),
        10.. => format!("hugepages-{}Mi", kibibytes >> 10),
        _ => format!("hugepages-{kibibytes}Ki"),
    }
}

/// The resources of each of `nodes`, in their order. `pinned` is what containers were given.
pub fn count<'a>(
    nodes: &[NumaNode],
    allocatable: &[Memory],
    pinned: impl Iterator<Item = &'a Memory>,
) -> Vec<Vec<Resource>> {
    let mut zones: Vec<_> = nodes.iter().map(|node| unused(node, allocatable)).collect();
    for block in pinned {
        // The memory manager fills the nodes of a block in order of ID.
        let mut left = block.bytes;
        let spanned =
            (nodes.iter().zip(&mut zones)).filter(|(node, _)| block.numa_nodes.contains(&node.id));
        for resource in spanned
            .flat_map(|(_, zone)| zone)
            .filter(|r| r.name == block.kind)
        {
            let taken = left.min(resource.available);
            resource.available -= taken;
            left -= taken;
        }
    }
    zones
}

fn unused(node: &NumaNode, allocatable: &[Memory]) -> Vec<Resource> {
    let huge_pages = node.memory.iter().filter(|(name, _)| *name != MEMORY);
    let in_huge_pages = huge_pages
        .clone()
        .map(|(_, bytes)| *bytes)
        .fold(0, u64::saturating_add);
    let resource = |(name, &capacity): (&String, &u64)| {
        let is_here = |block: &&Memory| block.kind == *name && block.numa_nodes.contains(&node.id);
        // Without the static memory policy the kubelet lists none, and any pod may use any memory.
        let allocatable = match allocatable {
            [] if name == MEMORY => capacity.saturating_sub(in_huge_pages),
            [] => capacity,
            blocks => (blocks.iter().filter(is_here).map(|block| block.bytes))
                .fold(0, u64::saturating_add),
        };
        Resource {
            name: name.clone(),
            capacity,
            allocatable,
            available: allocatable,
        }
    };
    let memory = node.memory.get_key_value(MEMORY);
    memory.into_iter().chain(huge_pages).map(resource).collect()
}
