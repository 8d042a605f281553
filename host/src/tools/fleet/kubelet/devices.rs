//! The devices that each container has: their CDI IDs, their health, and the pod-resources list.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::Kubelet;
use crate::adapters::pod_resources::{ClaimDevice, Container, Pod};
use crate::cluster::fleet::{BoundPod, ClaimHealth, ClaimUse, DeviceHealth};
use crate::model::{AnsweredDevice, Health};
use crate::os::folder::Folder;
use crate::os::sync::{blocking, lock};

/// The parts of a CDI file that name its devices.
#[derive(Deserialize)]
struct CdiSpec {
    kind: String,
    devices: Vec<CdiDevice>,
}

#[derive(Deserialize)]
struct CdiDevice {
    name: String,
}

impl Kubelet {
    /// Refuses, as a container runtime does, a CDI ID that no file in the node's CDI folder has. An ID
    /// from a vendor's own spec is taken on trust, since the node has no such folder.
    pub(super) async fn resolve_cdi_ids(&self, pod: &BoundPod) -> Result<(), String> {
        let uses = pod.containers.iter().flat_map(|container| &container.uses);
        let mut ids: BTreeSet<_> = (uses.flat_map(|used| self.devices_of(pod, used)))
            .flat_map(|(driver, device)| {
                let own = [format!("wasdra.{driver}/"), format!("{driver}/metadata=")];
                (device.cdi_ids.into_iter())
                    .filter(move |id| own.iter().any(|kind| id.starts_with(kind)))
            })
            .collect();
        if ids.is_empty() {
            return Ok(());
        }
        let uids: Vec<_> = {
            let claims = lock(&self.claims);
            let key = |name: &String| (pod.namespace.clone(), name.clone());
            let infos = pod
                .claims
                .iter()
                .flatten()
                .filter_map(|name| claims.get(&key(name)));
            infos.map(|info| info.id.uid.to_string()).collect()
        };
        let folder = self.cdi_dir.clone();
        let found = blocking(move || cdi_ids_of_claims(&folder, &uids)).await;
        let found = found.map_err(|error| format!("CDI device injection failed: {error:#}"))?;
        ids.retain(|id| !found.contains(id));
        match ids.is_empty() {
            true => Ok(()),
            false => Err(format!(
                "CDI device injection failed: unresolvable CDI devices {}",
                Vec::from_iter(ids).join(", ")
            )),
        }
    }

    /// Each container's `allocatedResourcesStatus`.
    pub(super) fn health_of(&self, pod: &BoundPod) -> Vec<Vec<ClaimHealth>> {
        let of_claim = |used: &ClaimUse| {
            let mut resources = Vec::<DeviceHealth>::new();
            for (driver, answered) in self.devices_of(pod, used) {
                let health = self.health_of_device(&driver, &answered);
                if resources
                    .iter()
                    .all(|known| known.resource_id != health.resource_id)
                {
                    resources.push(health);
                }
            }
            let name = used.status_name.clone().filter(|_| !resources.is_empty())?;
            Some(ClaimHealth { name, resources })
        };
        (pod.containers.iter())
            .map(|container| container.uses.iter().filter_map(of_claim).collect())
            .collect()
    }

    /// What the kubelet's pod-resources socket would list.
    pub fn pod_resources(&self) -> Vec<Pod> {
        let active: Vec<_> = lock(&self.active).values().cloned().collect();
        let listed = active.iter().map(|pod| {
            let claim_devices = |used: &ClaimUse| {
                let devices = self.devices_of(pod, used).into_iter();
                let devices = devices.map(|(driver, answered)| ClaimDevice {
                    claim_namespace: pod.namespace.clone(),
                    claim_name: used.claim.clone(),
                    driver,
                    device: answered.device,
                });
                devices.collect::<Vec<_>>()
            };
            let containers = pod.containers.iter().map(|container| Container {
                name: container.name.clone(),
                claim_devices: container.uses.iter().flat_map(claim_devices).collect(),
                ..Container::default()
            });
            Pod {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                containers: containers.collect(),
            }
        });
        listed.collect()
    }

    fn health_of_device(&self, driver: &str, answered: &AnsweredDevice) -> DeviceHealth {
        let (health, message) = match self.plugin(driver) {
            Ok(plugin) => plugin.health(&answered.device),
            Err(_) => (Health::Unknown, String::new()),
        };
        DeviceHealth {
            resource_id: (answered.cdi_ids.first().cloned())
                .unwrap_or_else(|| format!("{driver}/{}", answered.device)),
            health: match health {
                Health::Healthy => "Healthy",
                Health::Unhealthy => "Unhealthy",
                Health::Unknown => "Unknown",
            },
            message,
        }
    }

    fn devices_of(&self, pod: &BoundPod, used: &ClaimUse) -> Vec<(String, AnsweredDevice)> {
        // The driver's answer names no subrequests.
        let request = used.request.split('/').next().unwrap_or_default();
        let claims = lock(&self.claims);
        let info = claims.get(&(pod.namespace.clone(), used.claim.clone()));
        (info.iter().flat_map(|info| &info.devices))
            .filter(|(_, device)| request.is_empty() || device.request == request)
            .cloned()
            .collect()
    }
}

/// The IDs in the files of these claims, whose names hold their UIDs. It blocks.
fn cdi_ids_of_claims(path: &Path, uids: &[String]) -> Result<BTreeSet<String>> {
    let (folder, mut ids) = (Folder::public(path), BTreeSet::new());
    for name in folder.names()? {
        if uids.iter().any(|uid| name.contains(uid))
            && let Some(content) = folder.read(&name)?
        {
            let CdiSpec { kind, devices } = serde_json::from_slice(&content)?;
            ids.extend(
                devices
                    .iter()
                    .map(|device| format!("{kind}={}", device.name)),
            );
        }
    }
    Ok(ids)
}
