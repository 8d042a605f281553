//! The kubelet's pod-resources socket: which container has which CPUs, memory and devices.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use tonic::transport::Channel;

use super::client::{connect, failure, within};
use super::proto::pod_resources::{
    self as wire, pod_resources_lister_client::PodResourcesListerClient,
};
use crate::model::{DeviceId, PodRef, PodSource};

const CALL_TIME: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// A pod that the kubelet knows. Its ordinary init containers are never listed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub containers: Vec<Container>,
}

/// What one container was given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    pub resources: Resources,
    /// By default the kubelet lists these only from 1.34.
    pub claim_devices: Vec<ClaimDevice>,
}

/// What the kubelet's own managers hand out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resources {
    pub devices: Vec<PluginDevices>,
    /// Exclusive CPUs, where the CPU manager's policy is `static`.
    pub cpu_ids: Vec<i64>,
    pub memory: Vec<Memory>,
}

/// Devices of one device plugin resource. A device on several NUMA nodes is listed for each.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PluginDevices {
    /// See [`resource_name`](super::resource_name).
    pub resource: String,
    /// See [`plugin_device_ids`](super::plugin_device_ids).
    pub ids: Vec<String>,
    pub numa_nodes: Vec<i64>,
}

/// Memory or huge pages that the memory manager has pinned.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Memory {
    /// `memory`, `hugepages-2Mi` and so on.
    pub kind: String,
    pub bytes: u64,
    pub numa_nodes: Vec<i64>,
}

/// A device that a container has through a ResourceClaim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClaimDevice {
    pub claim_namespace: String,
    pub claim_name: String,
    pub driver: String,
    pub device: DeviceId,
}

/// A client of the socket. Each call connects anew, so a kubelet restart needs no care.
#[derive(Clone)]
pub struct PodResources {
    socket: PathBuf,
    /// Answers in place of the socket.
    simulated: Option<Arc<dyn Fn() -> Vec<Pod> + Send + Sync>>,
}

impl PodResources {
    pub fn new(kubelet_dir: &Path) -> Self {
        Self {
            socket: kubelet_dir.join("pod-resources/kubelet.sock"),
            simulated: None,
        }
    }

    /// Lists the pods of a simulated kubelet.
    pub fn simulated(pods: impl Fn() -> Vec<Pod> + Send + Sync + 'static) -> Self {
        Self {
            socket: PathBuf::new(),
            simulated: Some(Arc::new(pods)),
        }
    }

    /// The pods on the node.
    pub async fn list(&self) -> Result<Vec<Pod>> {
        if let Some(pods) = &self.simulated {
            return Ok(pods());
        }
        let list = within(CALL_TIME, async {
            let mut client = self.client().await?;
            client.list(wire::Empty {}).await.map_err(failure)
        })
        .await
        .context("cannot list the kubelet's pods")?;
        Ok(list.into_inner().pods.into_iter().map(pod).collect())
    }

    /// All that the kubelet can hand out, whether in use or not.
    pub async fn allocatable(&self) -> Result<Resources> {
        let all = within(CALL_TIME, async {
            let mut client = self.client().await?;
            let call = client.get_allocatable_resources(wire::Empty {});
            call.await.map_err(failure)
        })
        .await
        .context("cannot list the kubelet's allocatable resources")?
        .into_inner();
        Ok(resources(all.devices, all.cpu_ids, all.memory))
    }

    async fn client(&self) -> Result<PodResourcesListerClient<Channel>> {
        anyhow::ensure!(
            self.simulated.is_none(),
            "a simulated node has no CPUs or memory to hand out"
        );
        let client = PodResourcesListerClient::new(connect(&self.socket).await?);
        Ok(client.max_decoding_message_size(MAX_ANSWER_BYTES))
    }
}

impl PodSource for PodResources {
    fn pods(&self) -> BoxFuture<'_, Result<Vec<PodRef>>> {
        Box::pin(async {
            let pods = self.list().await?.into_iter();
            Ok(pods.map(pod_ref).collect())
        })
    }
}

fn pod_ref(pod: Pod) -> PodRef {
    let held = (pod.containers.into_iter()).flat_map(|container| container.claim_devices);
    PodRef {
        namespace: pod.namespace,
        name: pod.name,
        claim_devices: held.map(|held| (held.claim_name, held.device)).collect(),
    }
}

fn pod(pod: wire::Pod) -> Pod {
    let containers = pod.containers.into_iter().map(|container| Container {
        name: container.name,
        resources: resources(container.devices, container.cpu_ids, container.memory),
        claim_devices: container.claims.iter().flat_map(claim_devices).collect(),
    });
    Pod {
        namespace: pod.namespace,
        name: pod.name,
        containers: containers.collect(),
    }
}

fn claim_devices(claim: &wire::Claim) -> impl Iterator<Item = ClaimDevice> {
    claim.devices.iter().map(|device| ClaimDevice {
        claim_namespace: claim.namespace.clone(),
        claim_name: claim.name.clone(),
        driver: device.driver_name.clone(),
        device: DeviceId {
            pool: device.pool_name.clone(),
            name: device.device_name.clone(),
        },
    })
}

fn resources(
    devices: Vec<wire::Devices>,
    cpu_ids: Vec<i64>,
    memory: Vec<wire::Memory>,
) -> Resources {
    let devices = devices.into_iter().map(|devices| PluginDevices {
        resource: devices.resource_name,
        ids: devices.device_ids,
        numa_nodes: numa_nodes(devices.topology),
    });
    let memory = memory.into_iter().map(|memory| Memory {
        kind: memory.memory_type,
        bytes: memory.size,
        numa_nodes: numa_nodes(memory.topology),
    });
    Resources {
        devices: devices.collect(),
        cpu_ids,
        memory: memory.collect(),
    }
}

fn numa_nodes(topology: Option<wire::Topology>) -> Vec<i64> {
    let nodes = topology.unwrap_or_default().nodes;
    nodes.iter().map(|node| node.id).collect()
}
