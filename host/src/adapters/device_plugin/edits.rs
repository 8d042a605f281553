//! A guest's edits as the answer to `Allocate`. Only a vendor's IDs need CDI in the container runtime.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use crate::adapters::proto::device_plugin as wire;
use crate::model::Edits;
use crate::model::text::quoted;

/// Fails if any edit would be lost on the way to the container.
pub fn for_container(edits: Edits) -> Result<wire::ContainerEdits> {
    let Edits {
        env,
        device_nodes,
        mounts,
        hooks,
        groups,
        cdi_devices,
    } = edits;
    let cannot_carry = |what: String| {
        bail!(
            "the device plugin API cannot carry {what}: leave it out of the settings, or use --api dra"
        )
    };
    if let Some(hook) = hooks.first() {
        return cannot_carry(format!("the hook {}", quoted(&hook.path)));
    }
    if let Some(group) = groups.first() {
        return cannot_carry(format!("the additional group {group}"));
    }
    if let Some(node) = device_nodes.iter().find(|node| node.mode.is_some()) {
        return cannot_carry(format!(
            "the mode of the device node {}",
            quoted(&node.path)
        ));
    }

    if let Some(node) = device_nodes
        .iter()
        .find(|node| node.uid.or(node.gid).is_some())
    {
        return cannot_carry(format!(
            "the owner of the device node {}",
            quoted(&node.path)
        ));
    }
    if let Some(mount) = mounts.iter().find(|mount| !mount.options.is_empty()) {
        return cannot_carry(format!(
            "the options of the mount of {}",
            quoted(&mount.path)
        ));
    }

    let cdi_devices = BTreeSet::from_iter(cdi_devices).into_iter();
    let devices = device_nodes.into_iter().map(|node| wire::DeviceSpec {
        container_path: node.container_path,
        host_path: node.path,
        permissions: node.permissions,
    });
    let mounts = mounts.into_iter().map(|mount| wire::Mount {
        container_path: mount.container_path,
        host_path: mount.path,
        read_only: !mount.writable,
    });
    Ok(wire::ContainerEdits {
        envs: env.into_iter().collect(),
        devices: one_for_each_path(devices, |device| &device.container_path)?,
        mounts: one_for_each_path(mounts, |mount| &mount.container_path)?,
        cdi_devices: cdi_devices.map(|name| wire::CdiDevice { name }).collect(),
        ..wire::ContainerEdits::default()
    })
}

/// Of two entries for one container path, the kubelet keeps the first and tells only its log.
fn one_for_each_path<T: PartialEq>(
    entries: impl Iterator<Item = T>,
    path_of: fn(&T) -> &String,
) -> Result<Vec<T>> {
    let mut by_path = BTreeMap::new();
    for entry in entries {
        let path = path_of(&entry);
        ensure!(
            by_path.get(path).is_none_or(|earlier| *earlier == entry),
            "two of the container's devices need the path {}: ask for one, or give each its own path",
            quoted(path)
        );
        by_path.insert(path.clone(), entry);
    }
    Ok(by_path.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DeviceNode, Hook, Mount};

    fn node(path: &str, mode: Option<u32>) -> DeviceNode {
        DeviceNode {
            path: path.into(),
            container_path: "/dev/x".into(),
            permissions: "rw".into(),
            mode,
            uid: None,
            gid: None,
        }
    }

    #[test]
    fn carries_variables_device_nodes_and_mounts() {
        let answer = for_container(Edits {
            env: vec![("A".into(), "early".into()), ("A".into(), "late".into())],
            device_nodes: vec![node("/dev/a", None), node("/dev/a", None)],
            mounts: vec![Mount {
                path: "/opt/lib".into(),
                container_path: "/lib/x".into(),
                writable: false,
                options: vec![],
            }],
            ..Edits::default()
        })
        .unwrap();
        assert_eq!(
            serde_json::to_value(answer).unwrap(),
            serde_json::json!({
                "envs": {"A": "late"},
                "devices": [{"containerPath": "/dev/x", "hostPath": "/dev/a", "permissions": "rw"}],
                "mounts": [{"containerPath": "/lib/x", "hostPath": "/opt/lib", "readOnly": true}],
                "annotations": {},
                "cdiDevices": [],
            })
        );
    }

    #[test]
    fn an_edit_that_would_be_dropped_is_an_error() {
        let hook = Hook {
            stage: "createContainer".into(),
            path: "/bin/hook".into(),
            args: vec![],
            env: BTreeMap::new(),
        };
        let nodes = |device_nodes| Edits {
            device_nodes,
            ..Edits::default()
        };
        for (edits, words) in [
            (
                Edits {
                    hooks: vec![hook],
                    ..Edits::default()
                },
                "the hook \"/bin/hook\"",
            ),
            (
                Edits {
                    groups: vec![44],
                    ..Edits::default()
                },
                "group 44",
            ),
            (nodes(vec![node("/dev/a", Some(0o666))]), "the mode of"),
            (
                nodes(vec![node("/dev/a", None), node("/dev/b", None)]),
                "need the path \"/dev/x\"",
            ),
        ] {
            let error = for_container(edits).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
