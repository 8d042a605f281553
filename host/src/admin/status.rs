//! The answer to `wasdra status`: a host's drivers, devices, claims, faults and problems.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::adapters::pod_resources::Pod;
use crate::adapters::{Registration, plugin_offers};
use crate::agent::topology::{self, Zone};
use crate::agent::{Agent, RunningDriver};
use crate::calls::{CallFilter, CallRecord, Outcome, PolicyStatus};
use crate::claims::HeldClaim;
use crate::cluster::PublishStatus;
use crate::guest::Grants;
use crate::model::{Api, DeviceId, Digest, DriverName, Health, Inventory, NodeName};
use crate::observe::problems::Problem;

/// The state of a host.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub node: NodeName,
    pub version: String,
    pub drivers: Vec<DriverStatus>,
    pub faults_allowed: bool,
    pub policy: Option<PolicyStatus>,
    pub faults: Vec<Value>,
    pub in_flight: Vec<CallRecord>,
    pub last_errors: Vec<CallRecord>,
    pub problems: Vec<Problem>,
    /// Why the containers that hold devices are unknown.
    pub pod_resources_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Vec<Zone>>,
}

/// The state of a driver.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverStatus {
    pub name: DriverName,
    pub api: Api,
    pub module: String,
    pub digest: Digest,
    /// What the guest calls itself.
    pub guest_name: String,
    pub guest_version: String,
    pub changed_over_admin_socket: bool,
    /// Removed from the config, and serving only until its claims are unprepared.
    pub retiring: bool,
    /// A device plugin that waits for an older host to stop.
    #[serde(default)]
    pub standing_by: bool,
    pub registration: Option<Registration>,
    pub slices: Option<PublishStatus>,
    /// What the guest asked for and did not get in full.
    #[serde(default, skip_serializing_if = "Grants::is_empty")]
    pub withheld_grants: Grants,
    /// What the guest said while discovering.
    pub notes: Vec<String>,
    pub devices: Vec<DeviceState>,
    pub claims: Vec<HeldClaim>,
}

/// A device, after faults, and who has it.
#[derive(Serialize, Deserialize)]
pub struct DeviceState {
    pub pool: String,
    pub name: String,
    pub health: Health,
    pub message: String,
    /// False for a device that has vanished.
    pub offered: bool,
    /// Each as `namespace/name`.
    pub claims: Vec<String>,
    pub containers: BTreeSet<Holder>,
}

/// A container that has a device.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holder {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

pub(super) async fn gather(
    agent: &Agent,
    only: Option<&DriverName>,
    with_topology: bool,
) -> Result<Status> {
    let pods = match agent.is_publisher() {
        true => Ok(Default::default()),
        false => agent.pod_resources().list().await,
    };
    let topology = match with_topology {
        true => Some(topology::of_agent(agent).await?),
        false => None,
    };
    let faults = agent.faults();
    let policy = faults.list().await;
    let drivers = match only {
        Some(_) => vec![agent.driver(only)?],
        None => agent.drivers(),
    };
    let node = &agent.options().node_name;
    let holders = Holders::of(pods.as_deref().unwrap_or_default());
    let of_driver = CallFilter {
        driver: only.map(DriverName::to_string),
        ..CallFilter::default()
    };
    let in_flight = CallFilter {
        outcome: vec![Outcome::InFlight],
        ..of_driver.clone()
    };
    let mut problems = agent.problems().list();
    if let Some(only) = only {
        problems.retain(|problem| problem.driver.is_empty() || problem.driver == only.as_str());
    }
    Ok(Status {
        node: node.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        drivers: join_all(
            drivers
                .iter()
                .map(|driver| driver_status(driver, node, &holders)),
        )
        .await,
        faults_allowed: faults.is_allowed(),
        policy: policy.policy,
        faults: policy.faults,
        in_flight: faults.journal().read(&in_flight).calls,
        last_errors: faults.journal().last_errors(&of_driver),
        problems,
        pod_resources_error: pods.as_ref().err().map(|error| format!("{error:#}")),
        topology,
    })
}

async fn driver_status(
    driver: &RunningDriver,
    node: &NodeName,
    holders: &Holders<'_>,
) -> DriverStatus {
    let (guest, inventory) = (driver.devices().guest(), driver.offered());
    let claims = driver.held_claims().await;

    // The driver's own inventory still has the devices that a fault hides.
    let real = driver.devices().inventory().borrow().clone();
    let mut through_plugin = match guest.api {
        Api::DevicePlugin => holders.through_plugin(driver.name(), node, &real),
        Api::Dra => HashMap::new(),
    };
    let mut claims_of: HashMap<&DeviceId, Vec<String>> = HashMap::new();
    for held in &claims {
        for device in held.devices.iter().collect::<BTreeSet<_>>() {
            (claims_of.entry(device).or_default()).push(held.claim.to_string());
        }
    }
    let found = (inventory.devices())
        .map(|(id, device)| (id, device.health, device.health_message.as_str(), true));
    let missing = (inventory.missing.iter()).map(|id| {
        (
            id.clone(),
            Health::Unhealthy,
            "the device has vanished",
            false,
        )
    });
    let devices = found.chain(missing).map(|(id, health, message, offered)| {
        let through_claims = holders.through_claims.get(&(driver.name().as_str(), &id));
        let containers = through_claims.cloned().or(through_plugin.remove(&id));
        DeviceState {
            claims: claims_of.remove(&id).unwrap_or_default(),
            containers: containers.unwrap_or_default(),
            pool: id.pool,
            name: id.name,
            health,
            message: message.to_owned(),
            offered,
        }
    });
    let devices = devices.collect();
    DriverStatus {
        name: driver.name().clone(),
        api: guest.api,
        module: guest.origin.clone(),
        digest: guest.module.digest.clone(),
        guest_name: guest.description.name.clone(),
        guest_version: guest.description.version.clone(),
        changed_over_admin_socket: driver.is_swapped(),
        retiring: driver.devices().is_retiring(),
        standing_by: driver.is_standing_by(),
        registration: driver.registration(),
        slices: driver.publish_status(),
        withheld_grants: guest.withheld.clone(),
        notes: inventory.notes.clone(),
        devices,
        claims,
    }
}

/// The kubelet's list of containers, indexed by the devices that they hold.
#[derive(Default)]
struct Holders<'a> {
    through_claims: BTreeMap<(&'a str, &'a DeviceId), BTreeSet<Holder>>,
    by_resource_and_id: BTreeMap<(&'a str, &'a str), BTreeSet<Holder>>,
}

impl<'a> Holders<'a> {
    fn of(pods: &'a [Pod]) -> Self {
        let mut holders = Self::default();
        for pod in pods {
            for container in &pod.containers {
                let holder = Holder {
                    namespace: pod.namespace.clone(),
                    pod: pod.name.clone(),
                    container: container.name.clone(),
                };
                for held in &container.claim_devices {
                    let entry = holders.through_claims.entry((&held.driver, &held.device));
                    entry.or_default().insert(holder.clone());
                }
                for held in &container.resources.devices {
                    for id in &held.ids {
                        let entry = holders.by_resource_and_id.entry((&held.resource, id));
                        entry.or_default().insert(holder.clone());
                    }
                }
            }
        }
        holders
    }

    fn through_plugin(
        &self,
        driver: &DriverName,
        node: &NodeName,
        inventory: &Inventory,
    ) -> HashMap<DeviceId, BTreeSet<Holder>> {
        let mut holders = HashMap::<_, BTreeSet<_>>::new();
        for (resource, offer) in plugin_offers(driver, node, inventory).0 {
            for replica in offer.replicas() {
                let found = self.by_resource_and_id.get(&(&resource, &replica.id));
                (holders.entry(replica.device_id.clone()).or_default())
                    .extend(found.into_iter().flatten().cloned());
            }
        }
        holders
    }
}
