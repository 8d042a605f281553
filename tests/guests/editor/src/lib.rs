//! A driver for tests, which asks for whatever grants and edits its settings name.

use std::collections::BTreeMap;

use wasdra_sdk::cpus::{CpuSet, Pinning};
use wasdra_sdk::prelude::*;
use wasdra_sdk::{cdi, links};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Editor {
    grants: Wishes,
    edits: Wishes,
}

/// The grants and the edits have the same keys.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Wishes {
    /// As an edit, each of these files holds the ID of a CDI device.
    read: Vec<String>,
    cdi: Vec<String>,
    /// Only an edit: the variable `SPECS` gets what reading this kind gave.
    specs_of: Option<String>,
    devices: Vec<String>,
    uid: Option<u32>,
    gid: Option<u32>,
    groups_of: Vec<String>,
    mounts: Vec<Mount>,
    hooks: Vec<Hook>,
    /// CPUs that are shared with other containers.
    cpus: Option<CpuSet>,
    /// As an edit, it also keeps the devices from being offered while the node lacks this link.
    link: Option<String>,
}

#[derive(serde::Deserialize)]
struct Mount {
    path: String,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(serde::Deserialize)]
struct Hook {
    path: String,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

impl Hook {
    fn env(&self) -> Vec<(&str, &str)> {
        self.env
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect()
    }
}

impl Driver for Editor {
    fn describe(&self) -> Result<Description> {
        let asked = &self.grants;
        let mut grants = asked.read.iter().fold(Grants::new(), Grants::read);
        grants = asked.cdi.iter().fold(grants, Grants::cdi_kind);
        grants = asked.devices.iter().fold(grants, Grants::device);
        grants = asked.groups_of.iter().fold(grants, Grants::group_of);
        for mount in &asked.mounts {
            grants = grants.mount(&mount.path);
        }
        for hook in &asked.hooks {
            grants = grants.hook_with_env(&hook.path, &[], &hook.env());
        }
        grants = asked.cpus.iter().fold(grants, Grants::cpus);
        grants = asked
            .link
            .iter()
            .map(links::Grant::named)
            .fold(grants, Grants::link);
        Ok(Description::new().grants(grants))
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        if let Some(name) = &self.edits.link
            && links::obstacles(&[name])?[0].is_some()
        {
            return Ok(Inventory::of([]));
        }
        Ok(Inventory::of(["dev-0", "dev-1"].map(Device::new)))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        Prepared::each(claim, |_| self.edits.as_edits())
    }
}

impl Wishes {
    fn as_edits(&self) -> Result<Edits> {
        let mut edits = self.cdi.iter().fold(Edits::new(), Edits::cdi_device);
        edits = self.groups_of.iter().fold(edits, Edits::group_of);
        for path in &self.read {
            edits = edits.cdi_device(node::read_text(path)?);
        }
        if let Some(kind) = &self.specs_of {
            edits = edits.env("SPECS", format!("{:?}", cdi::specs(kind)));
        }
        for path in &self.devices {
            let node = self
                .uid
                .into_iter()
                .fold(DeviceNode::new(path), DeviceNode::uid);
            edits = edits.device_node(self.gid.into_iter().fold(node, DeviceNode::gid));
        }
        for Mount { path, options } in &self.mounts {
            let options: Vec<_> = options.iter().map(String::as_str).collect();
            edits = edits.mount_with_options(path, path, &options);
        }
        for hook in &self.hooks {
            edits = edits.hook_with_env("createRuntime", &hook.path, &[], &hook.env());
        }
        edits = self
            .cpus
            .clone()
            .map(Pinning::shared)
            .into_iter()
            .fold(edits, Edits::pin);
        if let Some(name) = self.link.clone() {
            let settings = Default::default();
            edits = edits.link(links::Link { name, settings });
        }
        Ok(edits)
    }
}

export!(Editor as Driver);
