//! A driver for tests, which asks for whatever grants and edits its settings name.

use std::collections::BTreeMap;

use wasdra_sdk::cdi;
use wasdra_sdk::prelude::*;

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
        Ok(Description::new().grants(grants))
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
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
        Ok(edits)
    }
}

export!(Editor as Driver);
