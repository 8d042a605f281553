//! What a driver offers. The fields are explained in `wit/driver.wit`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{DeviceFields, JsonObject};

/// The kubelet API through which a driver offers its devices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    /// Dynamic Resource Allocation
    #[default]
    Dra,
    /// The device plugin API
    DevicePlugin,
}

impl Api {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Dra => "dra",
            Self::DevicePlugin => "device-plugin",
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Whether a device works.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Healthy,
    Unhealthy,
    Unknown,
}

/// One device, as discovered.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Device {
    pub name: String,
    /// A `resource.k8s.io/v1` Device without its name.
    pub published: DeviceFields,
    pub health: Health,
    pub health_message: String,
    pub group: String,
    pub replicas: u32,
    pub numa_nodes: Vec<u32>,
    pub hardware: Vec<String>,
    pub fingerprint: String,
    pub private: String,
}

impl Device {
    /// Whether the guest declared that several claims may hold the device at once.
    pub fn allows_sharing(&self) -> bool {
        *self.published.field("allowMultipleAllocations") == true
    }
}

/// Names a device within one driver.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceId {
    pub pool: String,
    pub name: String,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pool, self.name)
    }
}

/// The devices that prepared claims hold, as they were at the time.
pub type HeldDevices = BTreeMap<DeviceId, Arc<Device>>;

/// Devices that are published together.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Pool {
    /// Never empty: the sandbox fills in the node's name.
    pub name: String,
    pub devices: Vec<Arc<Device>>,
    /// Further fields of a ResourceSlice's `spec`.
    pub published: JsonObject,
}

impl Pool {
    /// Whether several nodes reach the pool, so that no node's own host publishes it.
    pub fn is_shared(&self) -> bool {
        ["nodeSelector", "allNodes", "perDeviceNodeSelection"]
            .iter()
            .filter_map(|field| self.published.get(*field))
            .any(|value| !value.is_null() && *value != false)
    }
}

/// A guest's answer to `discover`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory {
    pub pools: Vec<Pool>,
    pub labels: BTreeMap<String, String>,
    pub notes: Vec<String>,
    pub watch: Vec<String>,
    pub rescan: Option<Duration>,
    /// Devices that a claim holds but that are no longer found. They are never published,
    /// only reported as unhealthy. The host fills this in.
    pub missing: Vec<DeviceId>,
}

impl Inventory {
    /// Every device with its ID, in order of preference.
    pub fn devices(&self) -> impl Iterator<Item = (DeviceId, &Arc<Device>)> {
        self.pools.iter().flat_map(|pool| {
            pool.devices.iter().map(|device| {
                let id = DeviceId {
                    pool: pool.name.clone(),
                    name: device.name.clone(),
                };
                (id, device)
            })
        })
    }
}

/// The kubelet's question of which devices a container should get.
#[derive(Debug, Clone)]
pub struct Selection {
    pub group: String,
    /// A device appears once for each free replica.
    pub available: Vec<Arc<Device>>,
    /// Positions in `available`.
    pub required: Vec<u32>,
    pub count: u32,
}
