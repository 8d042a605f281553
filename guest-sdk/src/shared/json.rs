//! Reads JSON into a type, and says which field is wrong if it does not fit.

use serde::de::{DeserializeOwned, IgnoredAny};

/// Why JSON does not fit a type.
#[derive(Debug)]
pub struct FieldError {
    /// A path such as `pools[0].count`, or nothing for the whole value.
    pub field: Option<String>,
    /// What is wrong there.
    pub message: String,
}

/// Reads JSON that was made from a file that the operator wrote.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, FieldError> {
    let mut reader = serde_json::Deserializer::from_str(json);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| FieldError {
        field: error.path().iter().next().map(|_| error.path().to_string()),
        message: explain(error.inner(), json),
    })?;
    reader.end().map_err(|error| FieldError {
        field: None,
        message: error.to_string(),
    })?;
    Ok(value)
}

fn explain(error: &serde_json::Error, json: &str) -> String {
    let message = without_position(error);
    // serde_json reports these two mismatches as bad syntax, even in well-formed JSON.
    let is_mismatch = error.is_syntax() && serde_json::from_str::<IgnoredAny>(json).is_ok();
    match message.as_str() {
        "expected value" if is_mismatch => "expected the name of one of its choices".into(),
        "trailing characters" if is_mismatch => "expected a mapping, or a shorter list".into(),
        message => in_plain_words(message),
    }
}

/// Rewords a message of serde's, which speaks of Rust's types, for someone who writes YAML.
/// Any other message stays as it is.
pub fn in_plain_words(message: &str) -> String {
    if let Some(rest) = message.strip_prefix("unknown variant ") {
        return format!("unknown value {rest}");
    }
    if message.starts_with("data did not match any variant") {
        return "the value has none of the forms that are allowed here".into();
    }
    let Some((complaint, wanted)) = message.rsplit_once(", expected ") else {
        return message.into();
    };
    let value = (complaint.strip_prefix("invalid type: "))
        .or_else(|| complaint.strip_prefix("invalid value: "));
    let found = match (value, complaint.strip_prefix("invalid length ")) {
        (Some(value), _) => found_value(value),
        (None, Some(length)) => format!("a list of {length}"),
        (None, None) => return message.into(),
    };
    format!("expected {}, but found {found}", wanted_value(wanted))
}

fn found_value(found: &str) -> String {
    match found.split_once(' ').unwrap_or((found, "")) {
        ("map", _) | (_, "variant") if found != "unit variant" => "a mapping".into(),
        ("sequence", _) => "a list".into(),
        ("null", _) | ("unit", "value") => "no value".into(),
        ("unit", _) => "only a name".into(),
        ("string", text) => format!("the string {text}"),
        ("boolean", value) => value.trim_matches('`').into(),
        ("integer" | "floating", number) => {
            let number = number.trim_start_matches("point ").trim_matches('`');
            format!("the number {number}")
        }
        _ => found.into(),
    }
}

fn wanted_value(wanted: &str) -> String {
    let length = (wanted.strip_prefix("a tuple of size "))
        .or_else(|| wanted.strip_prefix("an array of length "));
    if let Some(length) = length {
        return format!("a list of {length}");
    }
    let plain = match wanted {
        "a map" | "newtype variant" => "a mapping",
        "a sequence" => "a list",
        "a boolean" => "true or false",
        "a borrowed string" => "a string",
        "path string" => "a path",
        "unit" => "no value",
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "u128" | "usize" => "a whole number of 0 or more",
        "i8" => "a whole number from -128 to 127",
        "i16" => "a whole number from -32768 to 32767",
        "i32" => "a whole number from -2147483648 to 2147483647",
        "i64" | "i128" | "isize" => "a whole number",
        "f32" | "f64" => "a number",
        "variant identifier" | "string or map" => "the name of one of its choices",
        _ if wanted.starts_with("enum ") => "the name of one of its choices",
        _ if wanted.starts_with("a nonzero u") => "a whole number of 1 or more",
        _ if wanted.starts_with("tuple ") => "a list",
        _ if wanted.starts_with("struct ") => "a mapping",
        _ if wanted.contains("tagged enum ") => "a mapping",
        _ => wanted,
    };
    plain.into()
}

/// A position in the JSON would mislead, since it is no position in the operator's file.
fn without_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).to_owned()
}
