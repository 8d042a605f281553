//! What a pool offers on one server. That is less than the guest said where a gate is off.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::gates::{PER_DEVICE_NODES, TAINTS};
use super::layout::{OfferedDevice, PoolContents};
use super::limits::SliceLimits;
use super::plan::{DesiredState, Plan};
use crate::cluster::{items, text};
use crate::model::text::{clipped, quoted};
use crate::model::{Device, Health, JsonObject, Pool, quantity};

const UNHEALTHY_TAINT: &str = "wasdra.local/unhealthy";
const SKIP_PREPARE: &str = "NodePrepareResources";
const SKIP_UNPREPARE: &str = "NodeUnprepareResources";

/// Gives the fields that the pool's slices have in common, and what is to be spread over them.
pub fn offer(wanted: &DesiredState, pool: &Pool, plan: &mut Plan) -> Result<(Value, PoolContents)> {
    let mut common = Value::Object(pool.published.clone());
    common["driver"] = wanted.driver.as_str().into();
    common["pool"] = json!({"name": pool.name});
    common["nodeName"] = json!(wanted.scope.node());
    wanted.support.strip(&mut common, "");
    plan.warnings.extend(insist_on_unprepare(pool, &mut common));

    let counter_sets = (common.as_object_mut()).and_then(|map| map.remove("sharedCounters"));
    let mut contents = PoolContents {
        devices: Vec::with_capacity(pool.devices.len()),
        counter_sets: items(&counter_sets.unwrap_or_default()).to_vec(),
        node_selections: Vec::new(),
    };
    let selects_by_slice = wanted.support.drops(PER_DEVICE_NODES)
        && pool.published.get(PER_DEVICE_NODES) == Some(&true.into());
    let mut withdrawn = Vec::new();
    for device in &pool.devices {
        let Some(json) = offered_device(wanted, device)? else {
            withdrawn.push(&**device);
            continue;
        };
        contents.devices.push(OfferedDevice::new(&json));
        (contents.node_selections).extend(selects_by_slice.then(|| node_selection(device)));
    }
    if selects_by_slice {
        plan.warnings
            .extend(group_by_nodes(wanted, pool, &mut contents));
        if contents.devices.is_empty() {
            // Even a slice without devices must select nodes.
            common["allNodes"] = true.into();
        }
    }
    let lacks_devices = !withdrawn.is_empty() || !wanted.inventory.missing.is_empty();
    if lacks_devices && !contents.counter_sets.is_empty() {
        plan.depends_on_held_devices = true;
        keep_counters(wanted, pool, withdrawn, &mut contents);
    }
    Ok((common, contents))
}

/// Taints an unhealthy device, or withdraws it where a taint cannot be had.
fn offered_device(wanted: &DesiredState, device: &Device) -> Result<Option<Value>> {
    let limits = SliceLimits {
        minor: wanted.minor,
    };
    let mut json = Value::Object(device.published.read().into_owned());
    json["name"] = device.name.as_str().into();
    wanted.support.strip(&mut json, "devices");
    (limits.check_device(&json)).with_context(|| format!("device {}", quoted(&device.name)))?;
    if device.health == Health::Unhealthy {
        let mut taints = items(&json["taints"]).to_vec();
        if wanted.support.drops(TAINTS) || taints.len() >= limits.taints_per_device() {
            return Ok(None);
        }
        taints.push(json!({"key": UNHEALTHY_TAINT, "effect": "NoSchedule"}));
        json["taints"] = taints.into();
    }
    Ok(Some(json))
}

/// Each prepare leaves a record that holds the claim's devices, and only an unprepare removes it.
fn insist_on_unprepare(pool: &Pool, spec: &mut Value) -> Option<String> {
    let skipped = spec.get_mut("skipNodeOperations")?.as_array_mut()?;
    if skipped
        .iter()
        .any(|call| call == SKIP_PREPARE || call == "*")
    {
        return None;
    }
    skipped.remove(skipped.iter().position(|call| call == SKIP_UNPREPARE)?);
    Some(format!(
        "pool {}: skipNodeOperations is published without {SKIP_UNPREPARE}, since a device that \
         is prepared stays held until it is unprepared; skip both calls or neither",
        quoted(&pool.name)
    ))
}

/// The scheduler counts only what the devices in the slices consume. So what a held device consumes
/// is taken off its counter sets once it has left the slices, or it would be handed out again.
fn keep_counters(
    wanted: &DesiredState,
    pool: &Pool,
    withdrawn: Vec<&Device>,
    contents: &mut PoolContents,
) {
    let offered: HashSet<_> = (contents.devices.iter())
        .map(|device| device.name.as_str())
        .collect();
    let absent = match wanted.held {
        Some(held) => (held.iter())
            .filter(|(id, _)| id.pool == pool.name && !offered.contains(id.name.as_str()))
            .map(|(_, device)| &**device)
            .collect(),
        // Any of them may be held.
        None => withdrawn,
    };
    let mut consumed = HashMap::<_, i128>::new();
    for device in absent {
        let consumptions = device.published.get("consumesCounters");
        for consumption in consumptions.map_or(&[][..], items) {
            for (name, counter) in consumption["counters"].as_object().into_iter().flatten() {
                let key = (text(&consumption["counterSet"]), name.as_str());
                let sum = consumed.entry(key).or_default();
                *sum = sum.saturating_add(quantity::nanos(&counter["value"]).unwrap_or(0));
            }
        }
    }
    for ((set_name, name), amount) in consumed {
        let set = (contents.counter_sets.iter_mut()).find(|set| set["name"] == set_name);
        if let Some(counter) = set.and_then(|set| set["counters"].get_mut(name)) {
            let total = quantity::nanos(&counter["value"]).unwrap_or(0);
            counter["value"] = quantity::text(total.saturating_sub(amount).max(0)).into();
        }
    }
}

/// The fields of a slice that select the same nodes as the device's own do. `nodeName` is not among
/// them, since it would make the slice that node's, for its kubelet to delete.
fn node_selection(device: &Device) -> JsonObject {
    let published = device.published.read();
    let field = |name| published.get(name).filter(|value| !value.is_null());
    let (key, value) = match (field("nodeName"), field("nodeSelector")) {
        (Some(node), _) => {
            let is_node = json!({"key": "metadata.name", "operator": "In", "values": [node]});
            let selector = json!({"nodeSelectorTerms": [{"matchFields": [is_node]}]});
            ("nodeSelector", selector)
        }
        (None, Some(selector)) => ("nodeSelector", selector.clone()),
        (None, None) => ("allNodes", true.into()),
    };
    JsonObject::from_iter([(key.into(), value)])
}

/// Brings together the devices that the same nodes reach, so that they can share slices.
///
/// Before 1.35 the scheduler takes a pool for incomplete on a node that does not reach all its
/// slices, and then refuses every claim for all devices there, whatever its driver. So on such a
/// server only the largest group stays, and the result is a warning that names the other devices.
fn group_by_nodes(
    wanted: &DesiredState,
    pool: &Pool,
    contents: &mut PoolContents,
) -> Option<String> {
    let (mut groups, mut positions) = (Vec::<Vec<_>>::new(), HashMap::new());
    for (device, nodes) in (contents.devices.drain(..)).zip(contents.node_selections.drain(..)) {
        let position = *positions.entry(nodes.clone()).or_insert(groups.len());
        groups.resize_with(positions.len(), Vec::new);
        groups[position].push((device, nodes));
    }
    let mut left_out = Vec::new();
    if wanted.minor < 35 && groups.len() > 1 {
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        left_out = groups.split_off(1);
    }
    (contents.devices, contents.node_selections) = groups.into_iter().flatten().unzip();
    let names = left_out.iter().flatten();
    let names: Vec<_> = names.map(|(device, _)| device.name.as_str()).collect();
    (!names.is_empty()).then(|| {
        format!(
            "pool {}: without {PER_DEVICE_NODES}, the same nodes must reach all its devices, so \
             these are left out: {}",
            quoted(&pool.name),
            clipped(&names.join(", "), 300)
        )
    })
}
