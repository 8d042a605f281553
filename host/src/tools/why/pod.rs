//! What the pod itself says: its phase, its conditions, its Events and its device plugins' resources.

use std::collections::BTreeMap;

use serde_json::Value;

use super::devices::{DeviceReport, State, tally};
use super::{Facts, Report};
use crate::cluster::{items, text};
use crate::model::{Api, Health};

const MAX_EVENTS: usize = 5;

pub fn phase(pod: &Value) -> &str {
    match pod["metadata"]["deletionTimestamp"].is_null() {
        true => pod["status"]["phase"].as_str().unwrap_or("Pending"),
        false => "Terminating",
    }
}

pub fn node_selector(pod: &Value) -> Option<String> {
    let labels = pod["spec"]["nodeSelector"].as_object()?.iter();
    let labels: Vec<_> = labels
        .map(|(key, value)| format!("{key}={}", text(value)))
        .collect();
    (!labels.is_empty()).then(|| labels.join(","))
}

/// The limits whose names have a domain, each with one container's quantity.
pub fn extended_resources(pod: &Value) -> BTreeMap<&str, &str> {
    let containers = ["initContainers", "containers"].map(|kind| items(&pod["spec"][kind]));
    let limits = (containers.into_iter().flatten())
        .filter_map(|container| container["resources"]["limits"].as_object());
    let limits = limits.flatten().filter(|(name, _)| name.contains('/'));
    limits.map(|(name, count)| (&**name, text(count))).collect()
}

/// The newest warnings, oldest first.
pub fn warnings(events: &[Value]) -> Vec<String> {
    let mut warnings: Vec<_> = (events.iter().filter(|event| event["type"] == "Warning")).collect();
    warnings.sort_by_key(|event| {
        let times = [
            &event["series"]["lastObservedTime"],
            &event["lastTimestamp"],
            &event["eventTime"],
        ];
        times.into_iter().find_map(Value::as_str)
    });
    let newest = &warnings[warnings.len().saturating_sub(MAX_EVENTS)..];
    newest
        .iter()
        .map(|event| reason_and_message(event))
        .collect()
}

/// Adds Kubernetes' own words, which are the least specific and so come last.
pub fn explain(facts: &Facts, report: &mut Report) {
    let (spec, status) = (&facts.pod["spec"], &facts.pod["status"]);
    if matches!(&*report.phase, "Pending" | "Failed") {
        explain_device_plugins(facts, report);
    }
    let reasons = &mut report.reasons;
    for gate in items(&spec["schedulingGates"]) {
        reasons.push(format!(
            "The scheduling gate {} holds the pod back.",
            text(&gate["name"])
        ));
    }
    if report.node.is_none() && facts.nodes.as_ref().is_some_and(|nodes| nodes.is_empty()) {
        let labels = node_selector(&facts.pod).unwrap_or_default();
        reasons.push(format!(
            "No node has the labels of the pod's nodeSelector, {labels}."
        ));
    }
    for condition in items(&status["conditions"]) {
        if condition["type"] == "PodScheduled" && condition["status"] == "False" {
            reasons.push(format!(
                "The scheduler says {}",
                reason_and_message(condition)
            ));
        }
    }
    if status["reason"].is_string() {
        reasons.push(format!("The kubelet says {}", reason_and_message(status)));
    }
    let containers = ["initContainerStatuses", "containerStatuses"].map(|key| items(&status[key]));
    for container in containers.into_iter().flatten() {
        let (name, waiting) = (text(&container["name"]), &container["state"]["waiting"]);
        if !matches!(
            text(&waiting["reason"]),
            "" | "ContainerCreating" | "PodInitializing"
        ) {
            reasons.push(format!(
                "The container {name} waits with {}",
                reason_and_message(waiting)
            ));
        }
    }
    if report.phase == "Terminating" {
        for finalizer in super::strings(&facts.pod["metadata"]["finalizers"]) {
            reasons.push(format!("The finalizer {finalizer} keeps the pod."));
        }
    }
    if reasons.is_empty() {
        reasons.push(match (&*report.phase, report.events.last()) {
            ("Running" | "Succeeded", _) => "The pod is not stuck.".into(),
            (_, Some(event)) => format!("Its last warning was {event}"),
            ("Pending", None) if report.node.is_none() => format!(
                "The scheduler {} has said nothing of the pod yet. Does it run?",
                text(&spec["schedulerName"])
            ),
            (_, None) => "Nothing was found wrong with the pod's devices.".into(),
        });
    }
}

/// Only the hosts know these devices. They do not say which of a driver's resources each belongs to.
fn explain_device_plugins(facts: &Facts, report: &mut Report) {
    for (resource, count) in extended_resources(&facts.pod) {
        let name = resource.split('/').next().unwrap_or_default();
        let mut devices = Vec::new();
        for status in facts.statuses() {
            let drivers = status.drivers.iter();
            let own =
                drivers.filter(|one| one.api == Api::DevicePlugin && one.name.as_str() == name);
            devices.extend(own.flat_map(|driver| &driver.devices).map(|device| {
                let holders = device.containers.iter();
                let holders: Vec<_> = holders
                    .map(|one| format!("{}/{}", one.namespace, one.pod))
                    .collect();
                let (state, detail) = match (device.offered, device.health, holders.is_empty()) {
                    (false, ..) => (State::Absent, device.message.clone()),
                    (_, Health::Unhealthy, _) => (State::Unhealthy, device.message.clone()),
                    (.., false) => (State::Held, format!("by pod {}", holders.join(", "))),
                    (.., true) => (State::Free, String::new()),
                };
                DeviceReport {
                    node: Some(status.node.to_string()),
                    driver: name.into(),
                    pool: device.pool.clone(),
                    name: device.name.clone(),
                    state,
                    detail,
                }
            }));
        }
        if devices.iter().any(|device| device.state != State::Free) {
            let tally = tally(&devices);
            (report.reasons).push(format!(
                "The pod needs {count} of {resource}. Its driver has {tally}."
            ));
        }
        report.devices.extend(devices);
    }
}

fn reason_and_message(object: &Value) -> String {
    let message = text(&object["message"]).split_whitespace();
    format!(
        "{}: {}",
        text(&object["reason"]),
        message.collect::<Vec<_>>().join(" ")
    )
}
