//! Judges at discovery the device nodes and mounts that a guest plans to give in `prepare`.
//!
//! A guest cannot foresee every refusal, since it sees neither the host's own files nor other
//! drivers' grants. A device that is offered and then refused would leave its pod stuck.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::Call;
use super::paths::{join_path, split_path};
use crate::guest::runtime::bindings::device_types as wit;
use crate::model::{Edits, Pool};

/// A field of a pool that is for the host, and is never published.
const FIELD: &str = "wasdraPlannedEdits";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Plan {
    /// The names of the devices for which `prepare` gives these edits.
    devices: Vec<String>,
    #[serde(default)]
    device_nodes: Vec<PlannedPath>,
    #[serde(default)]
    mounts: Vec<PlannedPath>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PlannedPath {
    path: String,
    container_path: Option<String>,
    #[serde(default)]
    writable: bool,
}

/// Removes the devices whose planned edits would be refused, and returns a note for each plan.
pub fn leave_out_refused(pool: &mut Pool, call: &Call) -> Result<Vec<String>> {
    let Some(plans) = pool.published.remove(FIELD) else {
        return Ok(Vec::new());
    };
    let plans: Vec<Plan> = serde_json::from_value(plans).context(FIELD)?;
    call.judge_at_each_start();
    let (mut notes, mut refused) = (Vec::new(), HashSet::new());
    for plan in plans {
        let planned = edits(plan.device_nodes, plan.mounts);
        let judged = call.accept_edits(None, &planned);
        // Running out of time says nothing about the device.
        call.check_time()?;
        match (judged, plan.devices.first()) {
            (Err(error), Some(first)) => {
                notes.push(format!("{first} is left out: {error:#}"));
                refused.extend(plan.devices);
            }
            (Ok(given), Some(first)) if call.keeps_paths() => {
                notes.extend(resolved_link(&planned, &given).map(|path| {
                    format!(
                        "{first}: {path} lies in a writable mount, so a container waits once that \
                         link leads to another node; set readOnly: true on the mount"
                    )
                }));
            }
            _ => {}
        }
    }
    pool.devices
        .retain(|device| !refused.contains(&device.name));
    Ok(notes)
}

/// A node's path that the runtime will not get as the guest wrote it.
fn resolved_link(planned: &wit::Edits, given: &Edits) -> Option<String> {
    let mut paths = (planned.device_nodes.iter()).map(|node| join_path(&split_path(&node.path)));
    paths.find(|path| !(given.device_nodes.iter()).any(|node| node.path.starts_with(path)))
}

fn edits(device_nodes: Vec<PlannedPath>, mounts: Vec<PlannedPath>) -> wit::Edits {
    let node = |planned: PlannedPath| wit::DeviceNode {
        path: planned.path,
        container_path: planned.container_path,
        permissions: None,
        mode: None,
    };
    let mount = |planned: PlannedPath| wit::Mount {
        container_path: (planned.container_path).unwrap_or_else(|| planned.path.clone()),
        path: planned.path,
        writable: planned.writable,
    };
    wit::Edits {
        env: Vec::new(),
        device_nodes: device_nodes.into_iter().map(node).collect(),
        mounts: mounts.into_iter().map(mount).collect(),
        hooks: Vec::new(),
        groups: Vec::new(),
    }
}
