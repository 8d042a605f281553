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
use crate::adapters::{plugin_device_ids, resource_name};
use crate::agent::{Agent, RunningDriver};
use crate::model::{Api, Health, NodeName};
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
        own.extend(slots(&driver, node_name).await);
    }
    Ok((zones::count(&nodes, &allocatable, &pods, own), pods))
}

/// A driver's devices. The kubelet's own list lacks those that are unhealthy or served by DRA.
async fn slots(driver: &RunningDriver, node: &NodeName) -> Vec<CountedDevice> {
    let mut inventory = (*driver.offered()).clone();
    inventory.pools.retain(|pool| !pool.is_shared());
    let claims = driver.held_claims().await;
    let held: std::collections::HashSet<_> = claims.iter().flat_map(|c| &c.devices).collect();
    let mut slots = Vec::new();
    for (id, device) in inventory.devices() {
        let ids = match driver.devices().api() {
            Api::Dra => vec![id.to_string()],
            Api::DevicePlugin => plugin_device_ids(node, &id, device).collect(),
        };
        slots.extend(ids.into_iter().map(|slot_id| CountedDevice {
            resource: resource_name(driver.name(), device),
            id: slot_id,
            numa_nodes: device.numa_nodes.iter().map(|n| i64::from(*n)).collect(),
            allocatable: device.health != Health::Unhealthy,
            taken: held.contains(&id) && !device.allows_sharing(),
        }));
    }
    slots
}
