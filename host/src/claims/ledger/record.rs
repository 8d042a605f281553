//! One claim's record, and its form on disk. `docs/ledger.md` describes the format.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{BoundClaim, ClaimUid, Digest, DriverLimits, Prepared, RepeatReason};

/// Rises only for a change that an older host could not safely ignore.
pub(super) const FORMAT: u32 = 1;

/// How far a claim has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// The guest began to change the node and has not finished. The next call undoes it, unless it
    /// is a prepare that can resume.
    Preparing,
    Prepared,
    /// The undoing began. The next call finishes it.
    Unpreparing,
}

/// Says that a claim has device metadata files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceMetadata {
    /// The name of their folder.
    pub folder: String,
    /// Starts at 1, and rises with each repeat.
    pub generation: u64,
}

/// All that is needed to answer a claim again, or to undo it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub phase: Phase,
    /// The kept module and settings that prepared the claim.
    pub version: Digest,
    pub boot_id: String,
    /// Whether the guest's `unprepare` must run.
    pub needs_unprepare: bool,
    /// Set while a repeated prepare has changed the node and not finished.
    pub unfinished_repeat: Option<RepeatReason>,
    /// The guest's last answer to `prepare` was "not finished", and it has changed nothing since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub not_finished: bool,
    pub bound: Arc<BoundClaim>,
    pub prepared: Prepared,
    /// The IDs that the kubelet was given.
    pub cdi_ids: Vec<String>,
    pub state: Option<String>,
    /// The limits of the driver's entry at the time. Its version may need them to undo the claim.
    #[serde(default, skip_serializing_if = "DriverLimits::is_empty")]
    pub limits: DriverLimits,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_metadata: Option<DeviceMetadata>,
    /// What a later release wrote and this one does not know.
    #[serde(skip)]
    pub unknown: Option<Value>,
}

impl Record {
    /// A claim whose guest has not run yet.
    pub fn new(bound: BoundClaim, version: Digest, boot_id: String, needs_unprepare: bool) -> Self {
        Self {
            format: FORMAT,
            phase: Phase::Preparing,
            version,
            boot_id,
            needs_unprepare,
            unfinished_repeat: None,
            not_finished: false,
            bound: Arc::new(bound),
            prepared: Prepared::default(),
            cdi_ids: Vec::new(),
            state: None,
            limits: DriverLimits::default(),
            device_metadata: None,
            unknown: None,
        }
    }

    pub fn uid(&self) -> &ClaimUid {
        &self.bound.claim.id.uid
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let stored: Value = serde_json::from_slice(bytes)?;
        ensure!(
            stored["format"] == FORMAT,
            "its format is not {FORMAT}, the one that this release reads"
        );
        let mut record = Self::deserialize(&stored)?;
        let count = record.bound.claim.allocations.len();
        ensure!(
            record.bound.devices.len() == count
                && (record.phase != Phase::Prepared || record.prepared.devices.len() == count),
            "its lists of devices differ in length"
        );
        record.unknown = unknown_parts(stored, &serde_json::to_value(&record)?);
        Ok(record)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let Some(unknown) = &self.unknown else {
            return Ok(serde_json::to_vec(self)?);
        };
        let mut stored = serde_json::to_value(self)?;
        restore(&mut stored, unknown);
        Ok(serde_json::to_vec(&stored)?)
    }
}

/// The fields of `stored`, at any depth, that `known` lacks. Null holds the place of a list item.
fn unknown_parts(stored: Value, known: &Value) -> Option<Value> {
    match (stored, known) {
        (Value::Object(stored), Value::Object(known)) => {
            let parts = stored
                .into_iter()
                .filter_map(|(key, value)| match known.get(&key) {
                    Some(known) => Some((key, unknown_parts(value, known)?)),
                    None => Some((key, value)),
                });
            Some(parts.collect::<serde_json::Map<_, _>>())
                .filter(|parts| !parts.is_empty())
                .map(Value::Object)
        }
        (Value::Array(stored), Value::Array(known)) => {
            let parts: Vec<_> = stored
                .into_iter()
                .zip(known)
                .map(|(item, known)| unknown_parts(item, known))
                .collect();
            parts
                .iter()
                .any(Option::is_some)
                .then(|| parts.into_iter().map(Option::unwrap_or_default).collect())
        }
        _ => None,
    }
}

fn restore(known: &mut Value, unknown: &Value) {
    match (known, unknown) {
        (Value::Object(known), Value::Object(unknown)) => {
            for (key, part) in unknown {
                known
                    .entry(key)
                    .and_modify(|value| restore(value, part))
                    .or_insert_with(|| part.clone());
            }
        }
        (Value::Array(known), Value::Array(unknown)) => {
            known
                .iter_mut()
                .zip(unknown)
                .for_each(|(item, part)| restore(item, part));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("format-1.json");

    #[test]
    fn a_record_of_format_1_opens_whole() {
        let record = Record::decode(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(record.unknown, None);
        assert_eq!(record.state.as_deref(), Some("saved"));
        assert_eq!(
            serde_json::to_value(&record).unwrap(),
            FORMAT_1.parse::<Value>().unwrap()
        );
    }

    #[test]
    fn unknown_fields_at_any_depth_survive_a_rewrite() {
        let mut stored: Value = FORMAT_1.parse().unwrap();
        stored["later"] = serde_json::json!({"a": [1]});
        stored["bound"]["claim"]["later"] = 2.into();
        stored["prepared"]["devices"][0]["edits"]["later"] = 3.into();
        let mut record = Record::decode(stored.to_string().as_bytes()).unwrap();
        record.boot_id = "next".into();
        stored["bootId"] = "next".into();
        assert_eq!(
            serde_json::from_slice::<Value>(&record.encode().unwrap()).unwrap(),
            stored
        );
    }

    #[test]
    fn a_record_cut_anywhere_or_of_a_later_format_is_refused() {
        let whole = FORMAT_1.trim_end().as_bytes();
        assert!((0..whole.len()).all(|end| Record::decode(&whole[..end]).is_err()));
        assert!(
            Record::decode(
                FORMAT_1
                    .replace(r#""format": 1"#, r#""format": 2"#)
                    .as_bytes()
            )
            .is_err()
        );
    }
}
