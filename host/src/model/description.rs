//! What a guest is, and what it may do. The fields are explained in `wit/common.wit`.

use serde::{Deserialize, Serialize};

/// A node path, and all below it, that may be bound into containers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MountGrant {
    pub path: String,
    #[serde(default)]
    pub writable: bool,
}

/// A program that the runtime may run, with exactly these arguments.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookGrant {
    pub path: String,
    #[serde(default)]
    pub args: Vec<String>,
}

/// What a guest asks for, or what the operator allows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Grants {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<MountGrant>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookGrant>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}

impl Grants {
    /// Whether nothing at all is granted.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A guest's answer to `describe`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Description {
    pub name: String,
    pub version: String,
    pub driver_name: Option<String>,
    pub grants: Grants,
    pub needs_unprepare: bool,
    pub one_at_a_time: bool,
}
