//! Device nodes in containers, under the `devices` grant.

use anyhow::{Context, Result, ensure};

use super::files::Files;
use super::mounts::{containers_can_write_within, resolve_source};
use super::paths::{PathSet, container_path};
use super::{Additions, Call, Capability, Grants};
use crate::guest::runtime::bindings::{device_types as wit, types};
use crate::model::text::quoted;
use crate::model::{DeviceNode, Edits};

#[derive(Default)]
pub struct DeviceNodes(PathSet);

impl Capability for DeviceNodes {
    fn read_request(answer: &types::Grants, asked: &mut Grants) {
        asked.devices.clone_from(&answer.devices);
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        let granted = PathSet::granted(&granted.devices);
        asked.devices.retain(|path| !granted.includes(path));
    }

    fn new(grants: &Grants) -> Result<Self> {
        PathSet::parse("devices", &grants.devices).map(Self)
    }

    fn accept_edits(
        &self,
        answer: &wit::Edits,
        more: &Additions,
        edits: &mut Edits,
        call: &Call,
    ) -> Result<()> {
        for (position, node) in (0..).zip(&answer.device_nodes) {
            let owner = more.owners.get(&position).copied().unwrap_or_default();
            let about = || format!("the device node {}", quoted(&node.path));
            edits
                .device_nodes
                .push(self.accept(node, owner, call).with_context(about)?);
        }
        Ok(())
    }
}

impl DeviceNodes {
    fn accept(
        &self,
        node: &wit::DeviceNode,
        (uid, gid): (Option<u32>, Option<u32>),
        call: &Call,
    ) -> Result<DeviceNode> {
        let source = resolve_source(&node.path, "`devices`", &self.0, call)?;
        if source.is_folder && call.keeps_paths() {
            // The runtime gives the container every device node below it.
            Files::new(call)?.refuse_if_protected_below(&source.place)?;
            ensure!(
                !containers_can_write_within(&source.place.path, call),
                "it is a folder with a writable mount at or below it, where a container could make \
                 device nodes of its own"
            );
        } else {
            ensure!(source.is_device, "it is not a device node");
        }
        let asked = node.permissions.as_deref().unwrap_or("rwm");
        ensure!(
            !asked.is_empty() && asked.chars().all(|letter| "rwm".contains(letter)),
            "its permissions {} are not letters from rwm",
            quoted(asked)
        );
        ensure!(
            node.mode.is_none_or(|mode| mode <= 0o777),
            "its mode has bits beyond 0777"
        );
        // To chown(2), the highest ID means "leave it as it is".
        ensure!(
            ![uid, gid].contains(&Some(u32::MAX)),
            "{} is not a valid ID for its owner",
            u32::MAX
        );
        call.mark_used(|grants| {
            grants
                .devices
                .retain(|grant| !source.place.is_named_by(grant))
        });
        Ok(DeviceNode {
            path: source.path_for_runtime(&node.path, call)?,
            container_path: container_path(node.container_path.as_ref().unwrap_or(&node.path))?,
            permissions: "rwm"
                .chars()
                .filter(|letter| asked.contains(*letter))
                .collect(),
            mode: node.mode,
            uid,
            gid,
        })
    }
}
