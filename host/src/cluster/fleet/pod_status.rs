//! The status that a kubelet would report for a pod. Nothing here does I/O.

use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};

use super::pods::{BoundPod, ContainerKind, PodContainer};

/// How far a pod has come.
#[derive(Debug, Clone, PartialEq)]
pub enum PodStage {
    /// Its claims are not yet prepared.
    Creating,
    /// The container runtime refuses its CDI devices, for this reason.
    Refused(String),
    Running {
        is_ready: bool,
        /// For each container, in the pod's order.
        health: Vec<Vec<ClaimHealth>>,
    },
    Ended(Ending),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Completed,
    /// It was deleted while it ran.
    Killed,
    NeverStarted,
}

/// An entry of a container's `allocatedResourcesStatus`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ClaimHealth {
    pub name: String,
    pub resources: Vec<DeviceHealth>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct DeviceHealth {
    #[serde(rename = "resourceID")]
    pub resource_id: String,
    pub health: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy)]
pub struct PodTimes {
    /// When the node first saw the pod.
    pub admitted: SystemTime,
    pub running: Option<SystemTime>,
}

/// The fields of `status` that a kubelet owns, for a strategic merge patch.
pub(super) fn status(pod: &BoundPod, stage: &PodStage, times: PodTimes) -> Value {
    let has_init =
        (pod.containers.iter()).any(|container| container.kind != ContainerKind::Regular);
    let (mut init, mut regular) = (Vec::new(), Vec::new());
    for (index, container) in pod.containers.iter().enumerate() {
        let mut status = container_status(pod, container, stage, times, has_init);
        match (container.kind, stage) {
            (ContainerKind::Regular, PodStage::Running { health, .. }) => {
                if let Some(health) = health.get(index).filter(|claims| !claims.is_empty()) {
                    status["allocatedResourcesStatus"] = json!(health);
                }
                regular.push(status);
            }
            (ContainerKind::Regular, _) => regular.push(status),
            _ => init.push(status),
        }
    }
    json!({
        "phase": match stage {
            PodStage::Creating | PodStage::Refused(_) => "Pending",
            PodStage::Running { .. } => "Running",
            PodStage::Ended(Ending::Completed) => "Succeeded",
            PodStage::Ended(_) => "Failed",
        },
        "startTime": stamp(times.admitted),
        "conditions": conditions(stage, times, has_init),
        "initContainerStatuses": init,
        "containerStatuses": regular,
    })
}

fn conditions(stage: &PodStage, times: PodTimes, has_init: bool) -> Value {
    let (runs, is_ready, why_not) = match stage {
        PodStage::Running { is_ready, .. } => (true, *is_ready, "ReadinessGatesNotReady"),
        PodStage::Ended(Ending::Completed) => (false, false, "PodCompleted"),
        PodStage::Ended(_) => (false, false, "PodFailed"),
        _ => (false, false, "ContainersNotReady"),
    };
    let started = times.running.unwrap_or(times.admitted);
    let changed = match stage {
        PodStage::Ended(_) => SystemTime::now(),
        _ => started,
    };
    let condition = |kind: &str, holds: bool, why_not: Option<&str>, since: SystemTime| {
        json!({
            "type": kind,
            "status": if holds { "True" } else { "False" },
            "reason": why_not.filter(|_| !holds),
            "lastTransitionTime": stamp(since),
        })
    };
    let has_sandbox = runs || matches!(stage, PodStage::Refused(_));
    let (is_initialized, initialized) = match has_init {
        true => (times.running.is_some(), started),
        false => (true, times.admitted),
    };
    json!([
        condition("PodReadyToStartContainers", has_sandbox, None, changed),
        condition(
            "Initialized",
            is_initialized,
            Some("ContainersNotInitialized"),
            initialized
        ),
        condition("ContainersReady", runs, Some(why_not), changed),
        condition("Ready", is_ready, Some(why_not), changed),
    ])
}

fn container_status(
    pod: &BoundPod,
    container: &PodContainer,
    stage: &PodStage,
    times: PodTimes,
    has_init: bool,
) -> Value {
    let started = times.running.map(stamp);
    let terminated = |code: u8, reason: &str, finished: Option<String>| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": finished}});
    let now = Some(stamp(SystemTime::now()));
    let is_done = container.kind == ContainerKind::Init && started.is_some();
    let state = match stage {
        _ if is_done => terminated(0, "Completed", started.clone()),
        PodStage::Refused(message) if !container.uses.is_empty() => {
            json!({"waiting": {"reason": "CreateContainerError", "message": message}})
        }
        PodStage::Creating | PodStage::Refused(_) => {
            json!({"waiting": {"reason": if has_init { "PodInitializing" } else { "ContainerCreating" }}})
        }
        PodStage::Running { .. } => json!({"running": {"startedAt": started}}),
        PodStage::Ended(Ending::Completed) => terminated(0, "Completed", now),
        // The status of a process that SIGTERM ended.
        PodStage::Ended(Ending::Killed) => terminated(143, "Error", now),
        PodStage::Ended(Ending::NeverStarted) => terminated(137, "ContainerStatusUnknown", None),
    };
    let runs = !state["running"].is_null();
    json!({
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "containerID": started.as_ref().map(|_| format!("wasdra://{}-{}", pod.uid, container.name)),
        "restartCount": 0,
        "started": runs,
        "ready": runs || is_done,
        "state": state,
    })
}

fn stamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
