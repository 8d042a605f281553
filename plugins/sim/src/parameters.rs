//! A claim's opaque parameters as environment variables.

use std::collections::BTreeMap;

use wasdra_sdk::Config;
use wasdra_sdk::prelude::*;

/// Each variable repeats the keys above it, so long names could multiply the parameters' size.
const MAX_NAME_BYTES: usize = 256;

/// How the variables for parameters from this source begin.
pub fn prefix(source: ConfigSource) -> &'static str {
    match source {
        ConfigSource::Class => "admin",
        ConfigSource::Claim => "user",
    }
}

/// Refuses an entry that makes no variables, even before it is merged with any other.
pub fn check(config: &Config) -> Result<()> {
    let Value::Object(mut parameters) = config.parameters.clone() else {
        bail!("expected an object");
    };
    parameters.retain(|key, _| key != "apiVersion" && key != "kind");
    variables(prefix(config.source), &parameters).map(drop)
}

/// A variable for each value at any depth, named `prefix` and the keys that lead to it.
pub fn variables(prefix: &str, parameters: &Object) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (key, value) in parameters {
        flatten(prefix, key, value, &mut variables)?;
    }
    Ok(variables)
}

fn flatten(
    parent: &str,
    key: &str,
    value: &Value,
    variables: &mut BTreeMap<String, String>,
) -> Result<()> {
    let key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = format!("{parent}_{key}");
    if name.len() > MAX_NAME_BYTES {
        let start = &name[..40];
        bail!("the keys make a name of more than {MAX_NAME_BYTES} bytes, which begins {start}");
    }
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            (fields.iter()).try_for_each(|(key, value)| flatten(&name, key, value, variables))
        }
        Value::Array(items) if !items.is_empty() => (items.iter().enumerate())
            .try_for_each(|(at, item)| flatten(&name, &at.to_string(), item, variables)),
        leaf => match variables.insert(name.clone(), text(leaf)) {
            Some(_) => bail!("two keys would both become the variable {name}"),
            None => Ok(()),
        },
    }
}

/// The value at a path such as `sharing.strategy` or `links.0`, if there is one.
pub fn at(parameters: &Value, path: &str) -> Option<String> {
    let pointer = format!("/{}", path.replace('/', "~1").replace('.', "/"));
    let value = parameters.get(path).or(parameters.pointer(&pointer));
    value.filter(|value| !value.is_null()).map(text)
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
