//! What a guest puts into containers. The fields are explained in `wit/driver.wit` and
//! `wit/optional/edits.wit`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{JsonObject, RuntimeEdits};

/// A device node, named by its path on the node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceNode {
    pub path: String,
    pub container_path: String,
    pub permissions: String,
    pub mode: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gid: Option<u32>,
}

/// A bind mount.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    pub path: String,
    pub container_path: String,
    pub writable: bool,
    /// Beyond those that every mount has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
}

/// A program that the container runtime runs on the node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub stage: String,
    pub path: String,
    /// Without the program's own name.
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
}

/// Changes to a container.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Edits {
    pub env: Vec<(String, String)>,
    pub device_nodes: Vec<DeviceNode>,
    pub mounts: Vec<Mount>,
    pub hooks: Vec<Hook>,
    pub groups: Vec<u32>,
    /// IDs that a vendor's own CDI spec defines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cdi_devices: Vec<String>,
}

impl Edits {
    /// Whether the container stays as it is.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds `other` after these edits.
    pub fn append(&mut self, other: Self) {
        self.env.extend(other.env);
        self.device_nodes.extend(other.device_nodes);
        self.mounts.extend(other.mounts);
        self.hooks.extend(other.hooks);
        self.groups.extend(other.groups);
        self.cdi_devices.extend(other.cdi_devices);
    }
}

/// What `prepare` gave for one device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PreparedDevice {
    pub edits: Edits,
    pub status: Option<JsonObject>,
}

/// A guest's answer to `prepare`, already checked against its grants.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prepared {
    /// One for each of the claim's allocations, in the same order.
    pub devices: Vec<PreparedDevice>,
    /// For containers that use any of the devices.
    pub edits: Edits,
    #[serde(skip_serializing_if = "RuntimeEdits::is_empty")]
    pub runtime: RuntimeEdits,
}
