//! Writes to a claim's `status.devices`, a list that other drivers and controllers share.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use serde_json::{Value, json};

use super::api::{ApiError, with_retries};
use super::claims::{claim_path, results};
use super::{Cluster, items, text, timestamp};
use crate::model::text::{one_line, quoted};
use crate::model::{ClaimRef, DeviceStatus, DriverName, JsonObject, StatusDropped};
use crate::os::backoff::Backoff;

const MAX_CONFLICTS: u32 = 8;
const MAX_CONDITIONS: usize = 8;
const MAX_DATA_BYTES: usize = 10 << 10;
const MAX_IPS: usize = 16;
/// The fields that identify an entry, and the allocation result that it is about.
const KEY: [&str; 4] = ["driver", "pool", "device", "shareID"];

/// A condition for a device's entry.
#[derive(Debug, serde::Serialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// The devices of a claim that get a condition. Without a driver or a device, these are the ones
/// that name it as a binding condition or a binding failure condition.
#[derive(Debug)]
pub struct ConditionTarget {
    pub namespace: String,
    pub claim: String,
    pub driver: Option<DriverName>,
    pub device: Option<String>,
}

impl Cluster {
    /// Sets a condition as a vendor's controller would, and names each device that now has it.
    pub async fn set_condition(
        &self,
        target: &ConditionTarget,
        condition: &Condition,
    ) -> Result<Vec<String>> {
        let fields = JsonObject::from_iter([("conditions".into(), json!([condition]))]);
        let mut devices = Vec::new();
        self.edit_status(&target.namespace, &target.claim, |claim, entries| {
            devices.clear();
            for result in chosen_results(claim, target, &condition.kind)? {
                merge(entries, result, &fields)?;
                let [driver, pool, device, _] = KEY.map(|field| text(&result[field]));
                devices.push(format!("{driver}/{pool}/{device}"));
            }
            Ok(())
        })
        .await?;
        Ok(devices)
    }

    pub(super) async fn write_device_statuses(
        &self,
        driver: &DriverName,
        claim: &ClaimRef,
        statuses: &[DeviceStatus],
    ) -> Result<()> {
        if statuses.is_empty() {
            return Ok(());
        }
        // A claim that was deleted, replaced or deallocated meanwhile has no use for the status.
        let written = self.edit_status(&claim.namespace, &claim.name, |object, entries| {
            if object["metadata"]["uid"] != claim.uid.as_str() {
                return Ok(());
            }
            for status in statuses {
                let key = json!({
                    "driver": driver,
                    "pool": status.device.pool,
                    "device": status.device.name,
                    "shareID": status.share_id,
                });
                if results(object).iter().any(|result| same_key(result, &key)) {
                    merge(entries, &key, &status.fields)
                        .with_context(|| format!("the status of device {}", status.device))?;
                }
            }
            Ok(())
        });
        written.await.or_else(|error| match error.downcast_ref() {
            Some(ApiError::NotFound(_)) => Ok(()),
            _ => Err(error),
        })
    }

    /// Reads, edits and writes back, starting over when somebody else wrote in between.
    async fn edit_status(
        &self,
        namespace: &str,
        name: &str,
        mut edit: impl FnMut(&Value, &mut Vec<Value>) -> Result<()>,
    ) -> Result<()> {
        let path = format!("{}/status", claim_path(namespace, name));
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
        loop {
            let mut claim = self.get_claim(namespace, name).await?;
            let before = items(&claim["status"]["devices"]);
            let mut entries = before.to_vec();
            edit(&claim, &mut entries)?;
            if entries == before {
                return Ok(());
            }
            claim["status"]["devices"] = entries.into();
            match with_retries(|| self.resource_request(Method::PUT, &path, Some(&claim))).await {
                Ok(stored) if items(&stored["status"]["devices"]).is_empty() => {
                    bail!(StatusDropped)
                }
                Ok(_) => return Ok(()),
                Err(error) if error.code() == Some(409) && backoff.failures() < MAX_CONFLICTS => {
                    tokio::time::sleep(backoff.next_wait()).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn chosen_results<'a>(
    claim: &'a Value,
    target: &ConditionTarget,
    kind: &str,
) -> Result<Vec<&'a Value>> {
    let all = results(claim);
    ensure!(
        !all.is_empty(),
        "the claim is not allocated yet: try again once its pod has been through the scheduler"
    );
    let by_name = target.driver.is_some() || target.device.is_some();
    let is_chosen = |result: &&Value| {
        let driver = target.driver.as_ref().map(DriverName::as_str);
        driver.is_none_or(|driver| result["driver"] == driver)
            && (target.device.as_deref()).is_none_or(|device| result["device"] == device)
            && (by_name || awaited(result).any(|awaited| awaited == kind))
    };
    let chosen: Vec<_> = all.iter().filter(is_chosen).collect();
    if chosen.is_empty() {
        let devices: Vec<_> = all.iter().map(describe).collect();
        let devices = one_line(&devices.join("; "));
        ensure!(!by_name, "the claim has no such device. It has: {devices}");
        bail!(
            "no device waits for {}; give --driver or --device to set it anyway. The claim has: {devices}",
            quoted(kind)
        );
    }
    Ok(chosen)
}

fn awaited(result: &Value) -> impl Iterator<Item = &str> {
    ["bindingConditions", "bindingFailureConditions"]
        .into_iter()
        .flat_map(|field| items(&result[field]))
        .map(text)
}

fn describe(result: &Value) -> String {
    let device = format!("{} of {}", text(&result["device"]), text(&result["driver"]));
    match awaited(result).collect::<Vec<_>>().join(", ").as_str() {
        "" => device,
        conditions => format!("{device}, with conditions {conditions}"),
    }
}

fn same_key(a: &Value, b: &Value) -> bool {
    KEY.iter().all(|field| a[field] == b[field])
}

/// Sets `fields` in the entry for `key`. Conditions merge by type, since a binding controller
/// writes to the same entry as the driver.
fn merge(entries: &mut Vec<Value>, key: &Value, fields: &JsonObject) -> Result<()> {
    let position = entries.iter().position(|entry| same_key(entry, key));
    let position = position.unwrap_or_else(|| {
        let present = KEY.into_iter().filter(|field| !key[field].is_null());
        entries.push(present.map(|field| (field, key[field].clone())).collect());
        entries.len() - 1
    });
    let entry = &mut entries[position];
    for (field, value) in fields {
        ensure!(
            !KEY.contains(&field.as_str()),
            "{field}: wasdra sets this field"
        );
        if value.is_null() {
            continue;
        }
        entry[field] = match field.as_str() {
            "conditions" => merged_conditions(items(&entry[field]), value)?,
            _ => value.clone(),
        };
    }
    check_entry(entry)
}

fn merged_conditions(old: &[Value], new: &Value) -> Result<Value> {
    let mut merged = old.to_vec();
    for given in new.as_array().context("conditions: give a list")? {
        ensure!(
            !text(&given["type"]).is_empty()
                && matches!(text(&given["status"]), "True" | "False" | "Unknown"),
            "conditions: give each a type, and a status of True, False or Unknown"
        );
        let position = merged.iter().position(|old| old["type"] == given["type"]);
        let since = position
            .map(|position| &merged[position])
            .filter(|old| old["status"] == given["status"])
            .map_or_else(
                || timestamp().into(),
                |old| old["lastTransitionTime"].clone(),
            );
        // The server requires these, and a guest need not care.
        let mut condition = given.clone();
        let defaults = [
            ("lastTransitionTime", since),
            ("reason", "Reported".into()),
            ("message", "".into()),
        ];
        for (field, default) in defaults {
            if text(&condition[field]).is_empty() {
                condition[field] = default;
            }
        }
        match position {
            Some(position) => merged[position] = condition,
            None => merged.push(condition),
        }
    }
    Ok(merged.into())
}

fn check_entry(entry: &Value) -> Result<()> {
    let network = &entry["networkData"];
    let length = |field| text(&network[field]).len();
    let (conditions, ips) = (items(&entry["conditions"]), items(&network["ips"]));
    let data_bytes = entry["data"].to_string().len();
    let sizes = [
        ("conditions", conditions.len(), MAX_CONDITIONS, "entries"),
        ("data", data_bytes, MAX_DATA_BYTES, "bytes"),
        ("networkData.ips", ips.len(), MAX_IPS, "entries"),
        (
            "networkData.interfaceName",
            length("interfaceName"),
            256,
            "bytes",
        ),
        (
            "networkData.hardwareAddress",
            length("hardwareAddress"),
            128,
            "bytes",
        ),
    ];
    for (field, size, limit, unit) in sizes {
        ensure!(
            size <= limit,
            "{field}: {size} {unit}, but the limit is {limit}"
        );
    }
    ensure!(
        entry["data"].is_null() || entry["data"].is_object(),
        "data: give an object"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(mut entries: Vec<Value>, fields: Value) -> Result<Vec<Value>> {
        let key = json!({"driver": "ours", "pool": "p", "device": "d"});
        merge(&mut entries, &key, fields.as_object().unwrap())?;
        Ok(entries)
    }

    #[test]
    fn other_drivers_entries_and_other_writers_conditions_stay() {
        let theirs = json!({"driver": "theirs", "pool": "p", "device": "d", "data": {"a": 1}});
        let bound = json!({"conditions": [{"type": "Bound", "status": "True"}]});
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}], "data": {"b": 2}});
        let entries = merged(merged(vec![theirs.clone()], bound).unwrap(), ready).unwrap();
        assert_eq!(entries[0], theirs);
        assert_eq!(items(&entries[1]["conditions"]).len(), 2);
        assert_eq!(entries[1]["data"]["b"], 2);
    }

    #[test]
    fn a_transition_time_moves_only_with_the_status() {
        let set = |status| json!({"conditions": [{"type": "Ready", "status": status}]});
        let mut entries = merged(vec![], set("True")).unwrap();
        entries[0]["conditions"][0]["lastTransitionTime"] = "long ago".into();
        assert_eq!(merged(entries.clone(), set("True")).unwrap(), entries);
        let flipped = merged(entries, set("False")).unwrap();
        assert_ne!(
            flipped[0]["conditions"][0]["lastTransitionTime"],
            "long ago"
        );
    }

    #[test]
    fn a_guest_cannot_write_in_another_drivers_name_or_beyond_the_limits() {
        for bad in [
            json!({"driver": "theirs"}),
            json!({"conditions": ["Ready"]}),
            json!({"data": {"a": "x".repeat(MAX_DATA_BYTES)}}),
            json!({"networkData": {"ips": vec!["10.0.0.1/8"; 17]}}),
        ] {
            assert!(merged(vec![], bad.clone()).is_err(), "{bad}");
        }
    }
}
