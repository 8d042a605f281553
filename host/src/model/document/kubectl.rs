//! Unquoted values as kubectl reads them, which is by YAML 1.1.

use serde_json::{Number, Value};

/// The JSON that the API server would get for an unquoted scalar.
pub(super) fn plain_scalar(text: &str) -> String {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    }
    .to_string()
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| {
        // JSON has no infinity, so `-inf` stays text.
        let float: f64 = text.parse().ok().filter(|float: &f64| float.is_finite())?;
        match float.fract() == 0.0 {
            true => Number::from_i128(float as i128).or(Number::from_f64(float)),
            false => Number::from_f64(float),
        }
    })
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}
