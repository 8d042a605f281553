//! The config inside a file of values for the Helm chart.

use anyhow::{Result, anyhow, bail};
use serde_json::{Value, json};

use crate::model::document::{Document, closest};
use crate::model::parse_size;

/// The chart's own schema, reached through a link so that `cargo package` includes it.
const SCHEMA: &str = include_str!("../../../chart-values.schema.json");
/// The keys of a driver's entry that the chart leaves out of the config.
const CHART_ONLY: [&str; 3] = ["deviceClass", "deviceStatus", "kindClasses"];

/// What the chart makes of some values, as far as loading a driver depends on it.
pub struct ChartValues {
    /// The config file. Its errors point at lines of the values.
    pub config: Document,
    pub total_memory: Option<usize>,
    /// The PEM text of `verify.keys`, if it has any.
    pub verify_keys: Option<String>,
}

impl ChartValues {
    /// Whether the document has more than what a config file has.
    pub fn recognises(document: &Document) -> Result<bool> {
        Ok(is_for_chart(&document.deserialize()?))
    }

    pub fn from_document(document: &Document) -> Result<Self> {
        let mut values: Value = document.deserialize()?;
        let schema = serde_json::from_str(SCHEMA)?;
        if let Some((field, message)) = unknown_key(&schema, &schema, &values, "") {
            bail!(document.explain(Some(&field), &message));
        }
        let total_memory = match &values["limits"]["totalMemory"] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            other => Some(other.to_string()),
        };
        let total_memory = (total_memory.as_deref().map(parse_size).transpose())
            .map_err(|error| anyhow!(document.explain(Some("limits.totalMemory"), &error)))?;

        let keys = document.part("verify.keys", &values["verify"]["keys"].to_string());
        let keys = keys.deserialize::<Option<Vec<String>>>()?;
        let verify_keys = (keys.filter(|keys| !keys.is_empty())).map(|keys| keys.join("\n"));

        let mut drivers = (values.get_mut("drivers").map(Value::take))
            .unwrap_or_else(|| json!([{"module": "builtin:sim"}]));
        (drivers.as_array_mut().into_iter().flatten()).for_each(as_in_config);
        let policy = values.get("policy").filter(|policy| **policy != json!({}));
        let config = json!({"drivers": drivers, "policy": policy});
        Ok(Self {
            config: document.part("", &config.to_string()),
            total_memory,
            verify_keys,
        })
    }
}

fn is_for_chart(values: &Value) -> bool {
    let mut keys = values.as_object().into_iter().flat_map(|map| map.keys());
    let mut entries = values["drivers"].as_array().into_iter().flatten();
    keys.any(|key| key != "drivers" && key != "policy")
        || values["policy"] == json!({})
        || entries.any(|entry| CHART_ONLY.iter().any(|key| entry.get(key).is_some()))
}

/// Does to an entry what templates/_needs.tpl and templates/_entries.tpl do.
fn as_in_config(entry: &mut Value) {
    let module = entry["module"].as_str().unwrap_or_default();
    let name = match (module, entry["settings"].get("domain")) {
        ("builtin:hostdev", Some(domain)) => Some(domain.clone()),
        _ => (module.strip_prefix("builtin:")).map(|guest| format!("{guest}.wasdra.local").into()),
    };
    if let Some(entry) = entry.as_object_mut() {
        entry.retain(|key, _| !CHART_ONLY.contains(&key.as_str()));
        entry.entry("name").or_insert(name.unwrap_or_default());
    }
}

/// The first key at or below `at` that the schema forbids, with a message. Helm checks the types.
fn unknown_key(root: &Value, schema: &Value, value: &Value, at: &str) -> Option<(String, String)> {
    if let Some(reference) = schema["$ref"].as_str() {
        let referred = root.pointer(reference.trim_start_matches('#'))?;
        return unknown_key(root, referred, value, at);
    }
    if let Some((items, schema)) = value.as_array().zip(schema.get("items")) {
        return (items.iter().enumerate())
            .find_map(|(index, item)| unknown_key(root, schema, item, &format!("{at}[{index}]")));
    }
    let known = schema["properties"].as_object()?;
    value.as_object()?.iter().find_map(|(key, value)| {
        let at = format!("{at}.{key}");
        match known.get(key) {
            Some(schema) => unknown_key(root, schema, value, &at),
            None if schema["additionalProperties"] == false => {
                let mend = closest(key, known.keys().map(String::as_str))
                    .map_or("remove it".into(), |key| format!("did you mean `{key}`?"));
                Some((
                    at,
                    format!("neither a config nor the chart has this key; {mend}"),
                ))
            }
            None => None,
        }
    })
}
