//! The pod-resources socket. It lists what it was told to, since the rehearsal runs no pods.

use std::sync::Arc;

use anyhow::Result;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::kubelet::Core;
use crate::adapters::pod_resources::{ClaimDevice, Container, Resources};
use crate::adapters::proto::pod_resources::pod_resources_lister_server::{
    PodResourcesLister, PodResourcesListerServer,
};
use crate::adapters::proto::pod_resources::{self as wire, Empty};

pub async fn start(core: &Arc<Core>) -> Result<()> {
    let lister = PodResourcesListerServer::new(Lister(core.clone()));
    core.serve("pod-resources", Routes::new(lister)).await
}

struct Lister(Arc<Core>);

#[tonic::async_trait]
impl PodResourcesLister for Lister {
    async fn list(&self, _: Request<Empty>) -> Result<Response<wire::PodList>, Status> {
        let state = self.0.state.borrow();
        let pods = state.pods.iter().map(|pod| wire::Pod {
            name: pod.name.clone(),
            namespace: pod.namespace.clone(),
            containers: pod.containers.iter().map(container).collect(),
        });
        Ok(Response::new(wire::PodList {
            pods: pods.collect(),
        }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<wire::Allocatable>, Status> {
        Ok(Response::new(resources(&self.0.state.borrow().allocatable)))
    }
}

fn container(container: &Container) -> wire::Container {
    let wire::Allocatable {
        devices,
        cpu_ids,
        memory,
    } = resources(&container.resources);
    wire::Container {
        name: container.name.clone(),
        devices,
        cpu_ids,
        memory,
        claims: container.claim_devices.iter().map(claim).collect(),
    }
}

fn claim(held: &ClaimDevice) -> wire::Claim {
    wire::Claim {
        name: held.claim_name.clone(),
        namespace: held.claim_namespace.clone(),
        devices: vec![wire::ClaimDevice {
            driver_name: held.driver.clone(),
            pool_name: held.device.pool.clone(),
            device_name: held.device.name.clone(),
            ..wire::ClaimDevice::default()
        }],
    }
}

fn resources(resources: &Resources) -> wire::Allocatable {
    let devices = resources.devices.iter().map(|devices| wire::Devices {
        resource_name: devices.resource.clone(),
        device_ids: devices.ids.clone(),
        topology: topology(&devices.numa_nodes),
    });
    let memory = resources.memory.iter().map(|memory| wire::Memory {
        memory_type: memory.kind.clone(),
        size: memory.bytes,
        topology: topology(&memory.numa_nodes),
    });
    wire::Allocatable {
        devices: devices.collect(),
        cpu_ids: resources.cpu_ids.clone(),
        memory: memory.collect(),
    }
}

fn topology(numa_nodes: &[i64]) -> Option<wire::Topology> {
    let nodes = numa_nodes.iter().map(|&id| wire::NumaNode { id }).collect();
    (!numa_nodes.is_empty()).then_some(wire::Topology { nodes })
}
