//! The CPUs, memory and devices of each NUMA zone, for `wasdra status --topology` and for the node's
//! NodeResourceTopology.

mod fingerprint;
mod memory;
mod numa;
mod publisher;
mod zones;

use anyhow::Result;

pub use publisher::{TopologyArgs, publish};
pub use zones::Zone;

use crate::adapters::pod_resources::Pod;
use crate::adapters::{plugin_offers, resource_name};
use crate::agent::{Agent, RunningDriver};
use crate::model::{Api, Device, Health, NodeName};
use crate::os::sync::blocking;
use zones::CountedDevice;

/// The node's zones as they are now. It fails if the kubelet does not answer.
pub async fn of_agent(agent: &Agent) -> Result<Vec<Zone>> {
    Ok(with_pods(agent).await?.0)
}

/// The zones, and the very pods that they count.
async fn with_pods(agent: &Agent) -> Result<(Vec<Zone>, Vec<Pod>)> {
    let kubelet = agent.pod_resources();
    let (allocatable, pods) = tokio::try_join!(kubelet.allocatable(), kubelet.list())?;
    let host_root = agent.options().host_root.clone();
    let nodes = blocking(move || numa::read(&host_root)).await?;
    let node_name = &agent.options().node_name;
    let mut own = Vec::new();
    for driver in agent.drivers() {
        own.extend(slots(&driver, node_name));
    }
    Ok((zones::count(&nodes, &allocatable, &pods, own), pods))
}

/// A driver's devices. The kubelet's own list lacks those that are unhealthy or served by DRA.
fn slots(driver: &RunningDriver, node: &NodeName) -> Vec<CountedDevice> {
    let mut inventory = (*driver.offered()).clone();
    inventory.pools.retain(|pool| !pool.is_shared());
    let counted = |id: String, device: &Device, taken| CountedDevice {
        resource: resource_name(driver.name(), device),
        id,
        numa_nodes: device.numa_nodes.iter().map(|n| i64::from(*n)).collect(),
        allocatable: device.health != Health::Unhealthy,
        taken,
    };
    if driver.devices().api() == Api::DevicePlugin {
        let (offers, _) = plugin_offers(driver.name(), node, &inventory);
        let replicas = offers.values().flat_map(|offer| offer.replicas());
        return (replicas.map(|one| counted(one.id.clone(), &one.device, false))).collect();
    }
    let used = driver.used_devices();
    let devices = inventory.devices().map(|(id, device)| {
        counted(
            id.to_string(),
            device,
            used.contains(&id) && !device.allows_sharing(),
        )
    });
    devices.collect()
}
