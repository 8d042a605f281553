//! Reads JSON into a type, and says which field is wrong if it does not fit.

use serde::de::DeserializeOwned;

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
        message: without_position(error.inner()),
    })?;
    reader.end().map_err(|error| FieldError {
        field: None,
        message: error.to_string(),
    })?;
    Ok(value)
}

/// A position in the JSON would mislead, since it is no position in the operator's file.
fn without_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).to_owned()
}
