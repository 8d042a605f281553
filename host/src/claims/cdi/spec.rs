//! The content of a claim's CDI file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::model::{AnsweredDevice, Claim, ClaimUid, DriverName, Edits, JsonObject, Prepared};

/// A claim's CDI devices: one for each device that gets edits, and one for the claim's own.
pub struct Spec {
    kind: String,
    entries: Vec<(String, Edits)>,
    answer: Vec<AnsweredDevice>,
}

/// A vendor must start with a letter, which a driver name need not.
pub(super) fn kind(driver: &DriverName) -> String {
    format!("wasdra.{driver}/claim")
}

impl Spec {
    /// The kubelet keeps the IDs in `promised` for as long as its pods live, so they stay
    /// resolvable even if the guest has no edits for them this time.
    pub fn new(
        driver: &DriverName,
        claim: &Claim,
        prepared: &Prepared,
        promised: &[String],
    ) -> Self {
        let (kind, uid) = (kind(driver), &claim.id.uid);
        let mut entries = Vec::new();
        let mut add = |name: String, edits: &Edits, needs_id: bool| {
            let id = format!("{kind}={name}");
            let mut edits = edits.clone();
            let vendor_ids = std::mem::take(&mut edits.cdi_devices);
            // An ID of ours goes with a vendor's, so that withholding this file stops a container.
            if edits.is_empty() && (needs_id || promised.contains(&id) || !vendor_ids.is_empty()) {
                edits.env.push(("WASDRA_CLAIM".into(), uid.to_string()));
            }
            let own = (!edits.is_empty()).then(|| {
                entries.push((name, edits));
                id
            });
            own.into_iter().chain(vendor_ids).collect::<Vec<_>>()
        };
        let shared = add(format!("{uid}-all"), &prepared.edits, false);
        // Pod status tells devices apart by their first ID, which thus cannot be one that they share.
        // A claim that was answered before gets no further ID, since the kubelet has stored the list.
        let needs_id = !shared.is_empty() && promised.is_empty();
        let count = claim.allocations.len();
        let answer = (claim.allocations.iter().zip(&prepared.devices).zip(1..))
            .map(|((allocation, device), position)| {
                let own = add(
                    format!("{uid}-{position}of{count}-{}", allocation.device.name),
                    &device.edits,
                    needs_id,
                );
                AnsweredDevice {
                    request: allocation.base_request().into(),
                    device: allocation.device.clone(),
                    share_id: allocation.share_id.clone(),
                    cdi_ids: own.into_iter().chain(shared.clone()).collect(),
                }
            })
            .collect();
        Self {
            kind,
            entries,
            answer,
        }
    }

    /// Every ID that the file defines.
    pub fn ids(&self) -> Vec<String> {
        self.entries
            .iter()
            .map(|(name, _)| format!("{}={name}", self.kind))
            .collect()
    }

    /// What the kubelet is told.
    pub fn into_answer(self) -> Vec<AnsweredDevice> {
        self.answer
    }

    /// `None` where there are no edits: a file without devices is invalid.
    pub(super) fn to_json(&self) -> Option<String> {
        let devices: Vec<_> = self
            .entries
            .iter()
            .map(|(name, edits)| json!({"name": name, "containerEdits": edits_json(edits)}))
            .collect();
        let version = self
            .entries
            .iter()
            .map(|(name, edits)| lowest_version(name, edits))
            .max()?;
        Some(format!(
            "{:#}\n",
            json!({"cdiVersion": version, "kind": self.kind, "devices": devices})
        ))
    }
}

/// The kubelet keeps the IDs of the first answer, and we cannot change what a vendor's ID means. So
/// if a repeat gave other ones, a container would get a device that is no longer its own.
pub fn require_same_vendor_ids(before: &Prepared, now: &Prepared) -> Result<()> {
    fn ids(prepared: &Prepared) -> impl Iterator<Item = BTreeSet<&String>> {
        let of_devices = prepared.devices.iter().map(|device| &device.edits);
        (of_devices.chain([&prepared.edits])).map(|edits| edits.cdi_devices.iter().collect())
    }
    for (before, now) in ids(before).zip(ids(now)) {
        ensure!(
            before == now,
            "the guest now gives the CDI devices {now:?}, but the kubelet keeps {before:?}; \
             delete the claim's pods, so that it is prepared anew"
        );
    }
    Ok(())
}

/// Older runtimes refuse a newer version, whatever the file holds.
fn lowest_version(name: &str, edits: &Edits) -> &'static str {
    let moves_a_node = edits
        .device_nodes
        .iter()
        .any(|node| node.path != node.container_path);
    if !edits.groups.is_empty() {
        "0.7.0"
    } else if moves_a_node || name.starts_with(|c: char| c.is_ascii_digit()) {
        "0.5.0"
    } else {
        "0.3.0"
    }
}

fn edits_json(edits: &Edits) -> JsonObject {
    let env = edits
        .env
        .iter()
        .map(|(key, value)| format!("{key}={value}").into());
    let nodes = edits.device_nodes.iter().map(|node| {
        let mut entry = json!({"path": node.container_path, "permissions": node.permissions});
        if node.path != node.container_path {
            entry["hostPath"] = node.path.as_str().into();
        }
        for (key, number) in [
            ("fileMode", node.mode),
            ("uid", node.uid),
            ("gid", node.gid),
        ] {
            if let Some(number) = number {
                entry[key] = number.into();
            }
        }
        entry
    });
    let mounts = edits.mounts.iter().map(|mount| {
        // Not `rbind`: a submount would come along writable, and ungranted.
        let options = [
            "bind",
            if mount.writable { "rw" } else { "ro" },
            "nosuid",
            "nodev",
        ];
        let more = mount.options.iter().map(String::as_str);
        let options: Vec<_> = options.into_iter().chain(more).collect();
        json!({"hostPath": mount.path, "containerPath": mount.container_path, "options": options})
    });
    let hooks = edits.hooks.iter().map(|hook| {
        let args: Vec<_> = std::iter::once(&hook.path).chain(&hook.args).collect();
        let mut entry = json!({"hookName": hook.stage, "path": hook.path, "args": args});
        if !hook.env.is_empty() {
            entry["env"] = hook
                .env
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect();
        }
        entry
    });
    let lists: [(&str, Vec<Value>); 5] = [
        ("env", env.collect()),
        ("deviceNodes", nodes.collect()),
        ("mounts", mounts.collect()),
        ("hooks", hooks.collect()),
        (
            "additionalGids",
            edits.groups.iter().copied().map(Value::from).collect(),
        ),
    ];
    lists
        .into_iter()
        .filter(|(_, list)| !list.is_empty())
        .map(|(key, list)| (key.into(), list.into()))
        .collect()
}

/// Reads device names back out of a file's entry names, if every device has an entry.
pub(super) fn device_names(uid: &ClaimUid, file: &[u8]) -> Option<Vec<String>> {
    let spec: Value = serde_json::from_slice(file).ok()?;
    let mut names = BTreeMap::new();
    let mut expected = None;
    for entry in spec["devices"].as_array()? {
        let rest = entry["name"]
            .as_str()?
            .strip_prefix(uid.as_str())?
            .strip_prefix('-')?;
        if let Some((place, name)) = rest.split_once('-') {
            let (position, count) = place.split_once("of")?;
            expected = Some(count.parse().ok()?);
            names.insert(position.parse::<usize>().ok()?, name.to_owned());
        }
    }
    (expected == Some(names.len())).then(|| names.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DeviceNode, PreparedDevice};

    fn spec(uid: &str, edits: [Edits; 2], promised: &[String]) -> Spec {
        let allocation = |name| json!({"request": "r/sub", "device": {"pool": "p", "name": name}, "adminAccess": false, "result": {}});
        let claim = json!({"uid": uid, "namespace": "n", "name": "c", "labels": {}, "annotations": {},
            "consumers": [], "config": [], "allocations": [allocation("gpu-0"), allocation("gpu-1")]});
        let devices = edits
            .map(|edits| PreparedDevice {
                edits,
                status: None,
            })
            .into();
        let prepared = Prepared {
            devices,
            ..Prepared::default()
        };
        Spec::new(
            &"3d.io".parse().unwrap(),
            &serde_json::from_value(claim).unwrap(),
            &prepared,
            promised,
        )
    }

    fn env(key: &str) -> Edits {
        Edits {
            env: vec![(key.into(), "1".into())],
            ..Edits::default()
        }
    }

    #[test]
    fn the_version_is_the_lowest_that_the_content_needs() {
        let node = |container_path: &str| {
            let (path, permissions) = ("/dev/a".into(), "rw".into());
            let node = DeviceNode {
                path,
                container_path: container_path.into(),
                permissions,
                mode: None,
                uid: Some(1),
                gid: None,
            };
            Edits {
                device_nodes: vec![node],
                ..Edits::default()
            }
        };
        for (uid, edits, version) in [
            ("a1", node("/dev/a"), "0.3.0"),
            ("1a", env("A"), "0.5.0"),
            ("a1", node("/dev/b"), "0.5.0"),
            (
                "a1",
                Edits {
                    groups: vec![20],
                    ..Edits::default()
                },
                "0.7.0",
            ),
        ] {
            let file: Value =
                serde_json::from_str(&spec(uid, [env("B"), edits], &[]).to_json().unwrap())
                    .unwrap();
            assert_eq!(file["cdiVersion"], version);
        }
    }

    #[test]
    fn a_device_without_edits_has_no_id_unless_one_was_promised() {
        let first = spec("u", [env("A"), Edits::default()], &[]);
        let promised = first.ids();
        assert_eq!(promised, ["wasdra.3d.io/claim=u-1of2-gpu-0"]);
        assert_eq!(spec("u", Default::default(), &[]).to_json(), None);
        assert_eq!(
            spec("u", Default::default(), &promised).into_answer(),
            first.into_answer()
        );
    }

    #[test]
    fn a_file_tells_its_devices_only_if_it_has_them_all() {
        let names = |edits| {
            device_names(
                &"u-1".parse().unwrap(),
                spec("u-1", edits, &[]).to_json().unwrap().as_bytes(),
            )
        };
        assert_eq!(
            names([env("A"), env("B")]),
            Some(vec!["gpu-0".into(), "gpu-1".into()])
        );
        assert_eq!(names([env("A"), Edits::default()]), None);
    }
}
