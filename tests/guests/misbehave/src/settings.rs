//! The settings, which mostly spell out the guest's answers.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::bindings::{device_types as wit, log, types};
use crate::script::{Call, Failure, Step};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Settings {
    pub describe: Vec<Step>,
    /// What these output becomes the inventory's notes.
    pub discover: Vec<Step>,
    pub select: Vec<Step>,
    /// What these output becomes the variables `OUTPUT_0` and so on.
    pub prepare: Vec<Step>,
    pub unprepare: Vec<Step>,

    pub grants: Grants,
    pub needs_unprepare: bool,
    pub one_at_a_time: bool,

    /// The names; `dev-0` and `dev-1` if absent.
    pub devices: Option<Vec<String>>,
    pub published: Option<Value>,
    /// Further fields of the slices' `spec`.
    pub pool: Option<Value>,
    pub fingerprint: String,
    pub labels: BTreeMap<String, String>,
    pub watch: Vec<String>,
    pub rescan_ms: Option<u64>,
    /// Makes the answers of `discover` and `prepare` larger by so many bytes.
    pub padding: usize,

    /// The answer to `select`; a valid one if absent.
    pub chosen: Option<Vec<u32>>,
    /// Given for each device of the claim.
    pub edits: Edits,
    /// The positions to answer for; the claim's own if absent.
    pub indexes: Option<Vec<u32>>,
    pub state: Option<String>,
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        std::panic::set_hook(Box::new(|panic| {
            log::log(log::Level::Error, &panic.to_string())
        }));
        serde_json::from_str(text).map_err(|error| error.to_string().into())
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Grants {
    read: Vec<String>,
    write: Vec<String>,
    devices: Vec<String>,
    mounts: Vec<Bind>,
    hooks: Vec<Hook>,
    groups: Vec<u32>,
    labels: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Edits {
    env: BTreeMap<String, String>,
    device_nodes: Vec<Bind>,
    mounts: Vec<Bind>,
    hooks: Vec<Hook>,
    groups: Vec<u32>,
}

/// A mount or a device node.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Bind {
    path: String,
    container_path: Option<String>,
    writable: bool,
    permissions: Option<String>,
    mode: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Hook {
    stage: Option<String>,
    path: String,
    args: Vec<String>,
}

impl From<Grants> for types::Grants {
    fn from(grants: Grants) -> Self {
        let mount = |Bind { path, writable, .. }| types::MountGrant { path, writable };
        let hook = |Hook { path, args, .. }| types::HookGrant { path, args };
        Self {
            read: grants.read,
            write: grants.write,
            devices: grants.devices,
            mounts: grants.mounts.into_iter().map(mount).collect(),
            hooks: grants.hooks.into_iter().map(hook).collect(),
            groups: grants.groups,
            labels: grants.labels,
        }
    }
}

impl Edits {
    pub fn filled(&self, call: &Call) -> wit::Edits {
        let device_node = |node: &Bind| wit::DeviceNode {
            path: call.fill(&node.path),
            container_path: node.container_path.clone(),
            permissions: node.permissions.clone(),
            mode: node.mode,
        };
        let mount = |mount: &Bind| wit::Mount {
            path: call.fill(&mount.path),
            container_path: mount.container_path.clone().unwrap_or("/mnt".into()),
            writable: mount.writable,
        };
        let hook = |hook: &Hook| wit::Hook {
            stage: hook.stage.clone().unwrap_or("createContainer".into()),
            path: hook.path.clone(),
            args: hook.args.clone(),
        };
        wit::Edits {
            env: self
                .env
                .iter()
                .map(|(name, value)| (name.clone(), call.fill(value)))
                .collect(),
            device_nodes: self.device_nodes.iter().map(device_node).collect(),
            mounts: self.mounts.iter().map(mount).collect(),
            hooks: self.hooks.iter().map(hook).collect(),
            groups: self.groups.clone(),
        }
    }
}
