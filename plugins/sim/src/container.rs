//! What a container gets for a simulated device.

use std::collections::BTreeMap;

use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::names::is_variable_name;

use crate::parameters;
use crate::placeholders::{Facts, Scope};
use crate::settings::Kind;

/// The kind's `env` and `status` for one device, to be kept in it until `prepare`.
pub fn private(kind: &Kind, facts: &Facts) -> Result<String> {
    if kind.env.is_empty() && kind.status.is_none() {
        return Ok(String::new());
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
    let scope = Scope::Kept(facts);
    let status = (scope.fill(&status.into())).map_err(|error| error.within("status"))?;
    let env = kind.env.iter().map(|(name, value)| (&**name, &**value));
    let env = fill_env(env, scope)?;
    // What a claim's placeholder adds to a name is always fit for one.
    let is_fit = |name: &str| {
        name.starts_with('{') || is_variable_name(name.split('{').next().unwrap_or_default())
    };
    if let Some(name) = env.keys().find(|name| !is_fit(name)) {
        let cause = format!("{name:?} cannot name a variable: use printable ASCII without =");
        return Err(Error::setting("env", cause));
    }
    Ok(json!({ "env": env, "status": status }).to_string())
}

/// Leaves out a variable that asks for something which the claim does not have.
fn fill_env<'a>(
    env: impl Iterator<Item = (&'a str, &'a str)>,
    scope: Scope,
) -> Result<BTreeMap<String, String>> {
    let mut filled = BTreeMap::new();
    for (name, value) in env {
        let within = |error: Error| match scope {
            Scope::Claim(..) => error,
            _ => error.within(&format!("env.{name}")),
        };
        let name = scope.variable_name(name).map_err(within)?;
        filled.extend(name.zip(scope.text(value).map_err(within)?));
    }
    Ok(filled)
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
        let private: Value = wasdra_sdk::settings::parse(&held.device.private)?;
        let scope = Scope::Claim(claim, held);
        let mut edits = variables(held, api)?;
        let env = private["env"].as_object().into_iter().flatten();
        let env = env.map(|(name, value)| (&**name, value.as_str().unwrap_or_default()));
        for (name, value) in fill_env(env, scope)? {
            edits = edits.env(name, value);
        }
        prepared = prepared.device(held, edits);
        if let (Api::Dra, Value::Object(fields)) = (api, scope.fill(&private["status"])?) {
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
    for source in [ConfigSource::Class, ConfigSource::Claim] {
        let variables =
            parameters::variables(parameters::prefix(source), &held.config_from(source)?);
        let of_request = |e: Error| e.context(format!("parameters of request {}", held.request));
        for (name, value) in variables.map_err(of_request)? {
            edits = edits.env(name, value);
        }
    }
    Ok(edits)
}
