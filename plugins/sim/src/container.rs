//! What a container gets for a simulated device.

use std::collections::BTreeMap;

use wasdra_sdk::prelude::*;

use crate::settings::Kind;

/// The kind's `env` and `status` for one device, to be kept in it until `prepare`.
pub fn private(kind: &Kind, fill: &dyn Fn(Value) -> Value) -> String {
    if kind.env.is_empty() && kind.status.is_none() {
        return String::new();
    }
    let status = kind.status.as_ref().map(|status| {
        let conditions = status.conditions.clone().map(Value::from);
        let fields = [
            ("conditions", conditions.map(condition_statuses_as_text)),
            ("data", status.data.clone().map(Value::from)),
            ("networkData", status.network_data.clone().map(Value::from)),
        ];
        let given = fields
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)));
        given.collect::<Value>()
    });
    fill(json!({ "env": kind.env, "status": status })).to_string()
}

/// YAML makes a boolean of `status: True`.
fn condition_statuses_as_text(mut conditions: Value) -> Value {
    let each = conditions.as_array_mut().into_iter().flatten();
    for status in each.filter_map(|condition| condition.get_mut("status")) {
        if let Value::Bool(is_true) = *status {
            *status = if is_true { "True" } else { "False" }.into();
        }
    }
    conditions
}

pub fn prepare(claim: &Claim, api: Api) -> Result<Prepared> {
    let mut prepared = Prepared::new();
    for held in &claim.devices {
        let mut private: Value = wasdra_sdk::settings::parse(&held.device.private)?;
        let mut edits = variables(held, api)?;
        for (name, value) in private["env"].as_object().into_iter().flatten() {
            edits = edits.env(name, value.as_str().unwrap_or_default());
        }
        prepared = prepared.device(held, edits);
        if let (Api::Dra, Value::Object(fields)) = (api, private["status"].take()) {
            prepared = prepared.status(held, DeviceStatus { fields });
        }
    }
    Ok(prepared)
}

fn variables(held: &AllocatedDevice, api: Api) -> Result<Edits> {
    let variable = format!("SIM_DEVICE_{}", names::env_name(&held.device.name));
    let mut edits = Edits::new().env(&variable, &held.device.name);
    if api != Api::Dra {
        return Ok(edits);
    }
    edits = edits.env(format!("{variable}_REQUEST"), &held.request);
    if held.admin_access {
        edits = edits.env(format!("{variable}_ADMIN_ACCESS"), "true");
    }
    if let Some(share_id) = &held.share_id {
        edits = edits.env(format!("{variable}_SHARE_ID"), share_id);
    }
    let consumed = held.allocation["consumedCapacity"].as_object();
    for (capacity, amount) in consumed.into_iter().flatten() {
        let name = format!("{variable}_CONSUMED_{}", names::env_name(capacity));
        edits = edits.env(name, amount.as_str().unwrap_or_default());
    }
    for (source, prefix) in [
        (ConfigSource::Class, "admin"),
        (ConfigSource::Claim, "user"),
    ] {
        for (key, value) in held.config_from::<BTreeMap<String, Text>>(source)? {
            let key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            edits = edits.env(format!("{prefix}_{key}"), value);
        }
    }
    Ok(edits)
}
