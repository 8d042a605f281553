//! `builtin:cpu`: a device for each CPU, which its claim's containers have to themselves.

#[cfg(test)]
mod tests;
mod topology;

use std::time::Duration;

use serde::Deserialize;
use wasdra_sdk::Config;
use wasdra_sdk::cpus::{CpuSet, NUMA_NODES, ONLINE, Pinning};
use wasdra_sdk::prelude::*;

/// sysfs sends no events, and an administrator may take a CPU offline.
const RESCAN: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The CPUs that are never offered, so that the node's other containers always have them.
    reserved: Option<CpuSet>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct Parameters {
    /// Whether the containers get memory only from their CPUs' NUMA nodes.
    local_memory: bool,
}

impl Settings {
    fn reserved(&self) -> Result<&CpuSet> {
        let mend =
            "list the CPUs that stay with the node's other containers, as in reserved: \"0\"";
        (self.reserved.as_ref().filter(|cpus| !cpus.is_empty()))
            .ok_or_else(|| Error::setting("reserved", mend))
    }
}

impl Driver for Settings {
    fn describe(&self) -> Result<Description> {
        let grants = (Grants::new().read(topology::CPUS).read(NUMA_NODES))
            .cpus(&CpuSet::all().without(self.reserved()?));
        Ok(Description::new()
            .name("cpu")
            .driver_name("cpu.wasdra.local")
            .grants(grants))
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        let (online, reserved) = (CpuSet::read(ONLINE)?, self.reserved()?);
        let offered = online.without(reserved);
        let inventory = if offered == online {
            let note =
                format!("no CPU is offered, since `reserved` has none of the node's: {online}");
            Inventory::of([]).note(note)
        } else if offered.is_empty() {
            Inventory::of([]).note(format!(
                "no CPU is offered, since `reserved` has all of the node's: {online}"
            ))
        } else {
            Inventory::of(topology::devices(&offered)?)
        };
        Ok(inventory.rescan_after(RESCAN))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        Prepared::each(claim, |held| {
            let parameters: Parameters = held.config()?;
            // An admin claim only watches a CPU that another claim may hold.
            if held.admin_access {
                return Ok(Edits::new());
            }
            let mut pinning = Pinning::exclusive(CpuSet::parse(&held.device.private)?);
            if parameters.local_memory {
                let nodes = CpuSet::of(held.device.numa_nodes.iter().copied());
                pinning = pinning.with_memory_nodes(nodes.map_err(Error::new)?);
            }
            Ok(Edits::new().pin(pinning))
        })
    }
}

impl Validate for Settings {
    fn validate(&self, config: &Config) -> Result<()> {
        config.read_any_kind::<Parameters>().map(drop)
    }
}

export!(Settings as Driver);
export_validate!(Settings);
