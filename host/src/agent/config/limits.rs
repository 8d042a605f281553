//! A driver's `limits`, which are written like the values of the `--max-*` flags.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::model::{DriverLimits, parse_call_count, parse_size, parse_time};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a mapping such as {callTime: 30s, memory: 64Mi}")]
pub(super) struct FileLimits {
    #[serde(deserialize_with = "time")]
    call_time: Option<Duration>,
    #[serde(deserialize_with = "size")]
    memory: Option<usize>,
    #[serde(deserialize_with = "size")]
    answer_size: Option<usize>,
    #[serde(deserialize_with = "call_count")]
    concurrent_calls: Option<usize>,
}

impl From<FileLimits> for DriverLimits {
    fn from(limits: FileLimits) -> Self {
        Self {
            call_time: limits.call_time,
            memory: limits.memory,
            answer_size: limits.answer_size,
            concurrent_calls: limits.concurrent_calls,
        }
    }
}

fn time<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Duration>, D::Error> {
    parse_field(field, parse_time)
}

fn size<'de, D: Deserializer<'de>>(field: D) -> Result<Option<usize>, D::Error> {
    parse_field(field, parse_size)
}

fn call_count<'de, D: Deserializer<'de>>(field: D) -> Result<Option<usize>, D::Error> {
    parse_field(field, parse_call_count)
}

/// YAML makes a number of `4096` and a string of `64Mi`. The flag's parser takes both as text.
fn parse_field<'de, D: Deserializer<'de>, T>(
    field: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let text = match Value::deserialize(field)? {
        Value::Null => return Ok(None),
        Value::String(text) => text,
        other => other.to_string(),
    };
    parse(&text).map(Some).map_err(D::Error::custom)
}
