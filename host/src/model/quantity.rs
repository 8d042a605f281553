//! Kubernetes quantities by value. The API server respells them: `1024Mi` comes back as `1Gi`.

use serde_json::Value;

use super::shared::quantity::{NANOS, parse_nanos};

/// The quantity in billionths, whether it is written as a string or as a number.
pub fn nanos(quantity: &Value) -> Option<i128> {
    match quantity {
        Value::String(text) => parse_nanos(text),
        Value::Number(number) => parse_nanos(&number.to_string()),
        _ => None,
    }
}

/// So many billionths as a quantity.
pub fn text(nanos: i128) -> String {
    match nanos % NANOS {
        0 => (nanos / NANOS).to_string(),
        _ => format!("{nanos}n"),
    }
}
