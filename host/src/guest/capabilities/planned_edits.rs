//! Judges at discovery the device nodes and mounts that a guest plans to give in `prepare`.
//!
//! A guest cannot foresee every refusal, since it sees neither the host's own files nor other
//! drivers' grants. A device that is offered and then refused would leave its pod stuck.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::Call;
use crate::guest::runtime::bindings::device_types as wit;
use crate::model::Pool;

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
        let judged = call.accept_edits(None, &edits(plan.device_nodes, plan.mounts));
        // Running out of time says nothing about the device.
        call.check_time()?;
        if let (Err(error), Some(first)) = (judged, plan.devices.first()) {
            notes.push(format!("{first} is left out: {error:#}"));
            refused.extend(plan.devices);
        }
    }
    pool.devices
        .retain(|device| !refused.contains(&device.name));
    Ok(notes)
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
