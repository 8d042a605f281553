//! A guest's answers, checked and turned into the host's types.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bindings::{device_types as wit, types};
use crate::guest::capabilities::claim_state::check_state;
use crate::guest::capabilities::mounts::repeats_at_each_start;
use crate::guest::capabilities::planned_edits::leave_out_refused;
use crate::guest::capabilities::{Call, CompiledGrants, Grants, PreparingClaim};
use crate::model::text::{clipped, one_line, quoted};
use crate::model::{
    Device, DeviceFields, Health, Inventory, JsonObject, Limits, Pool, Prepared, PreparedDevice,
    RuntimeEdits, Selection,
};

pub const MAX_NOTES: usize = 100;
const MAX_WATCHES: usize = 1000;
const MAX_TEXT_BYTES: usize = 1024;
/// Callers store these values inside JSON of their own, which must still parse when it is read back.
const MAX_JSON_DEPTH: usize = 32;
/// serde_json gives such a key a meaning if it comes first, as it may once the keys are sorted.
const RESERVED_KEYS: &str = "$serde_json::";
/// The longest wait for a rescan, so that no deadline overflows.
const MAX_RESCAN: Duration = Duration::from_secs(365 * 24 * 3600);

/// A guest's answer to `describe`. `wit/common.wit` explains the fields.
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

pub fn description(answer: types::Description) -> Result<Description> {
    // The first release ignored `extra`, so a guest may have put anything there.
    let extra: Value = serde_json::from_str(&answer.extra).unwrap_or_default();
    let optional = Option::<Grants>::deserialize(&extra["grants"])
        .context("it asks for a grant that this wasdra release does not know")?;
    let grants = Grants::requested(&answer.grants, optional.unwrap_or_default());
    CompiledGrants::new(&grants).context("it asks for a malformed grant")?;
    Ok(Description {
        name: text(&answer.name, 128),
        version: text(&answer.version, 128),
        driver_name: answer.driver_name.map(|name| text(&name, 256)),
        grants,
        needs_unprepare: answer.needs_unprepare,
        one_at_a_time: answer.one_at_a_time,
    })
}

pub fn inventory(
    mut answer: wit::Inventory,
    node_name: &str,
    call: &Call,
    limits: &Limits,
) -> Result<Inventory> {
    let mut json = JsonReader::new(limits);
    let (mut pools, mut left_out) = (Vec::new(), Vec::new());
    for pool in std::mem::take(&mut answer.pools) {
        let name = if pool.name.is_empty() {
            node_name.to_owned()
        } else {
            pool.name
        };
        let published = json
            .object(&pool.published)
            .with_context(|| format!("pool {}", quoted(&name)))?;
        let devices = pool
            .devices
            .into_iter()
            .map(|found| device(found, &mut json).map(Arc::new));
        let mut pool = Pool {
            name,
            published,
            devices: devices.collect::<Result<_>>()?,
        };
        left_out.extend(leave_out_refused(&mut pool, call)?);
        pools.push(pool);
    }

    ensure!(
        answer.watch.len() <= MAX_WATCHES,
        "it watches more than {MAX_WATCHES} paths"
    );
    let mut inventory = Inventory {
        pools,
        notes: (left_out.iter().chain(&answer.notes))
            .take(MAX_NOTES)
            .map(|note| text(note, MAX_TEXT_BYTES))
            .collect(),
        watch: std::mem::take(&mut answer.watch),
        rescan: answer
            .rescan_ms
            .map(|ms| Duration::from_millis(ms).min(MAX_RESCAN)),
        ..Inventory::default()
    };
    call.accept_inventory(&answer, &mut inventory)?;
    Ok(inventory)
}

fn device(device: wit::Device, json: &mut JsonReader) -> Result<Device> {
    let published = (json.object(&device.published))
        .with_context(|| format!("device {}", quoted(&device.name)))?;
    Ok(Device {
        published: DeviceFields::packed(published),
        name: device.name,
        health: match device.health {
            wit::Health::Healthy => Health::Healthy,
            wit::Health::Unhealthy => Health::Unhealthy,
            wit::Health::Unknown => Health::Unknown,
        },
        health_message: text(&device.health_message, MAX_TEXT_BYTES),
        group: device.group,
        replicas: device.replicas,
        numa_nodes: device.numa_nodes,
        hardware: device.hardware,
        fingerprint: device.fingerprint,
        private: device.private,
    })
}

pub fn chosen(positions: Vec<u32>, selection: &Selection) -> Result<Vec<u32>> {
    let distinct: BTreeSet<u32> = positions.iter().copied().collect();
    ensure!(
        positions.len() == selection.count as usize && distinct.len() == positions.len(),
        "it must hold {} different positions",
        selection.count
    );
    ensure!(
        distinct
            .iter()
            .all(|position| (*position as usize) < selection.available.len()),
        "it holds a position beyond the {} available devices",
        selection.available.len()
    );
    ensure!(
        selection
            .required
            .iter()
            .all(|position| distinct.contains(position)),
        "it leaves out a required device"
    );
    Ok(positions)
}

pub fn prepared(
    answer: wit::Prepared,
    claim: &PreparingClaim,
    call: &Call,
    limits: &Limits,
) -> Result<(Prepared, Option<String>)> {
    let mut json = JsonReader::new(limits);
    answer.state.as_deref().map_or(Ok(()), check_state)?;
    if answer.state.as_deref().is_some_and(repeats_at_each_start) {
        call.judge_at_each_start();
    }
    let device_count = claim.claim.allocations.len();
    let mut devices = vec![None; device_count];
    for wit::PreparedDevice {
        index,
        edits,
        status,
    } in answer.devices
    {
        let slot = devices.get_mut(index as usize).with_context(|| {
            format!("device {index} is not in the claim, which has {device_count}")
        })?;
        ensure!(slot.is_none(), "device {index} is answered twice");
        let status = status.map(|status| json.object(&status)).transpose();
        *slot = Some(PreparedDevice {
            edits: call.accept_edits(Some(index), &edits)?,
            status: status.with_context(|| format!("the status of device {index}"))?,
        });
    }

    let mut prepared = Prepared {
        devices: devices.into_iter().map(Option::unwrap_or_default).collect(),
        edits: call.accept_edits(None, &answer.edits)?,
        runtime: RuntimeEdits::default(),
    };
    call.accept_runtime_edits(claim, &mut prepared)?;
    call.check_no_additions_left()?;
    Ok((prepared, answer.state))
}

/// Parses the JSON parts of one answer. Parsed JSON can be a hundred times the size of its text.
struct JsonReader {
    bytes_left: usize,
    setting: &'static str,
}

impl JsonReader {
    fn new(limits: &Limits) -> Self {
        Self {
            bytes_left: limits.answer_size.saturating_mul(8),
            setting: limits.answer_size_setting(),
        }
    }

    fn object(&mut self, text: &str) -> Result<JsonObject> {
        if text.is_empty() {
            return Ok(JsonObject::new());
        }
        let parsed_size = text.bytes().map(|byte| match byte {
            b'{' => 640,
            b'[' | b',' => 64,
            _ => 1,
        });
        self.bytes_left = (self.bytes_left.checked_sub(parsed_size.sum())).with_context(|| {
            format!(
                "the answer holds too many JSON values; raise {}",
                self.setting
            )
        })?;
        let object: JsonObject = serde_json::from_str(text).context("not a JSON object")?;
        ensure!(
            object.values().all(|value| depth(value) < MAX_JSON_DEPTH),
            "its JSON nests deeper than {MAX_JSON_DEPTH} levels"
        );
        ensure!(
            !has_reserved_key(&object),
            "a key in its JSON starts with {RESERVED_KEYS}"
        );
        Ok(object)
    }
}

fn has_reserved_key(object: &JsonObject) -> bool {
    fn holds_one(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(holds_one),
            Value::Object(fields) => has_reserved_key(fields),
            _ => false,
        }
    }
    (object.iter()).any(|(key, value)| key.starts_with(RESERVED_KEYS) || holds_one(value))
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A guest's text as one short line. Escaping lengthens it, so it is clipped again afterwards.
fn text(text: &str, max_bytes: usize) -> String {
    clipped(&one_line(&clipped(text, max_bytes)), max_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_that_would_not_parse_once_it_is_stored_is_refused() {
        let read = |text| JsonReader::new(&Limits::default()).object(text);
        assert!(read(r#"{"x": [{"a": 1, "$b": 1}]}"#).is_ok());
        assert!(read(r#"{"x": [{"a": 1, "$serde_json::private::RawValue": 1}]}"#).is_err());
    }
}
