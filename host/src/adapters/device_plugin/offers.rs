//! An inventory as the device plugin API sees it: resources, each with a flat list of IDs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::adapters::proto::device_plugin as wire;
use crate::adapters::{plugin_device_ids, resource_name};
use crate::model::text::quoted;
use crate::model::{Device, DeviceId, DriverName, Health, Inventory, NodeName};

/// Keeps the list within the 4 MiB that the kubelet takes in one message.
const MAX_IDS: usize = 32_768;
/// Each resource costs a socket, a task and an entry in the Node's status.
pub const MAX_RESOURCES: usize = 256;
const MAX_REASONS: usize = 10;

/// What the kubelet counts as one device.
#[derive(Debug, Clone)]
pub struct Replica {
    pub id: String,
    pub device_id: DeviceId,
    pub device: Arc<Device>,
}

/// The devices of one resource.
#[derive(Debug, Clone, Default)]
pub struct Offer {
    replicas: Vec<Replica>,
    positions: HashMap<String, usize>,
    /// IDs that containers may hold, but whose devices are no longer found.
    pub gone: BTreeSet<String>,
}

impl Offer {
    /// In order of preference.
    pub fn replicas(&self) -> &[Replica] {
        &self.replicas
    }

    pub fn find(&self, id: &str) -> Option<&Replica> {
        self.replicas.get(*self.positions.get(id)?)
    }

    /// The message for `ListAndWatch`. The API has no "unknown" health, so that counts as healthy.
    pub fn list(&self) -> wire::DeviceList {
        let present = self.replicas.iter().map(|Replica { id, device, .. }| {
            let nodes = device
                .numa_nodes
                .iter()
                .map(|&id| wire::NumaNode { id: id.into() });
            wire::Device {
                id: id.clone(),
                health: match device.health {
                    Health::Healthy | Health::Unknown => "Healthy".into(),
                    Health::Unhealthy => "Unhealthy".into(),
                },
                topology: (nodes.len() > 0).then(|| wire::Topology {
                    nodes: nodes.collect(),
                }),
            }
        });
        let gone = self.gone.iter().map(|id| wire::Device {
            id: id.clone(),
            health: "Unhealthy".into(),
            topology: None,
        });
        wire::DeviceList {
            devices: present.chain(gone).collect(),
        }
    }
}

/// The offers by resource name, and why any devices were left out.
pub fn plugin_offers(
    driver: &DriverName,
    node: &NodeName,
    inventory: &Inventory,
) -> (BTreeMap<String, Offer>, Vec<String>) {
    let mut offers = BTreeMap::<String, Offer>::new();
    let mut left_out = BTreeSet::new();
    for pool in &inventory.pools {
        for device in &pool.devices {
            let resource = resource_name(driver, device);
            let replicas = device.replicas.max(1) as usize;
            let offered = offers.get(&resource).map(|offer| offer.replicas.len());
            if pool.is_shared() {
                left_out.insert(format!(
                    "the pool {} is shared by several nodes, which only DRA can offer",
                    quoted(&pool.name)
                ));
            } else if !crate::model::is_label_value(&device.group) {
                left_out.insert(format!(
                    "the group {} cannot name a resource: use at most 63 letters, digits and inner '-', '_' and '.'",
                    quoted(&device.group)
                ));
            } else if offered.unwrap_or(0).saturating_add(replicas) > MAX_IDS {
                left_out.insert(format!(
                    "{resource} has more than {MAX_IDS} devices and replicas"
                ));
            } else if offered.is_none() && offers.len() == MAX_RESOURCES {
                left_out.insert(format!("there are more than {MAX_RESOURCES} groups"));
            } else {
                let offer = offers.entry(resource).or_default();
                let device_id = DeviceId {
                    pool: pool.name.clone(),
                    name: device.name.clone(),
                };
                for id in plugin_device_ids(node, &device_id, device) {
                    offer.positions.insert(id.clone(), offer.replicas.len());
                    offer.replicas.push(Replica {
                        id,
                        device_id: device_id.clone(),
                        device: device.clone(),
                    });
                }
            }
        }
    }
    (offers, left_out.into_iter().take(MAX_REASONS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Pool;

    fn device(name: &str, group: &str, replicas: u32) -> Arc<Device> {
        Arc::new(Device {
            name: name.into(),
            group: group.into(),
            replicas,
            ..Device::default()
        })
    }

    #[test]
    fn what_this_api_cannot_offer_is_left_out_with_the_reason() {
        let own = Pool {
            name: "node".into(),
            devices: vec![
                device("a", "gpu", 2),
                device("b", "../x", 1),
                device("c", "gpu", u32::MAX),
            ],
            ..Pool::default()
        };
        let shared = Pool {
            name: "rack".into(),
            devices: vec![device("d", "gpu", 1)],
            published: [("allNodes".to_owned(), true.into())].into_iter().collect(),
        };
        let inventory = Inventory {
            pools: vec![own, shared],
            ..Inventory::default()
        };

        let (offers, left_out) = plugin_offers(
            &"x.example".parse().unwrap(),
            &"node".parse().unwrap(),
            &inventory,
        );

        assert_eq!(offers.keys().collect::<Vec<_>>(), ["x.example/gpu"]);
        let listed = offers["x.example/gpu"].list().devices;
        assert_eq!(
            listed.iter().map(|device| &device.id).collect::<Vec<_>>(),
            ["a", "a.1"]
        );
        for reason in [
            "\"../x\" cannot name",
            "\"rack\" is shared",
            "more than 32768",
        ] {
            assert!(
                left_out.iter().any(|text| text.contains(reason)),
                "{left_out:?}"
            );
        }
    }
}
