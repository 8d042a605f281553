//! The requests that a kubelet makes for a pod.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};

use super::pod_status::{PodStage, PodTimes, status};
use super::pods::BoundPod;
use crate::cluster::api::{ApiError, Media, escaped, with_retries};
use crate::cluster::claims::results;
use crate::cluster::{Cluster, items, text, timestamp};
use crate::model::ClaimRef;

/// A ResourceClaim, as far as the kubelet reads it.
pub struct AllocatedClaim {
    pub id: ClaimRef,
    /// Empty while it is not allocated.
    pub drivers: BTreeSet<String>,
    pub is_reserved: bool,
}

/// A Warning Event about a pod. Sent again, it raises the count of the Event that it made before.
pub struct PodWarning {
    pub reason: &'static str,
    pub message: String,
    pub count: u32,
    pub sent_as: Option<String>,
}

impl Cluster {
    /// The claim of that name in the pod's namespace.
    pub async fn claim_of_pod(&self, pod: &BoundPod, name: &str) -> Result<AllocatedClaim> {
        let claim = self.get_claim(&pod.namespace, name).await?;
        // A consumer that is no pod, such as a pod group, may stand for this one.
        let covers_pod =
            |consumer: &Value| consumer["uid"] == pod.uid || consumer["resource"] != "pods";
        Ok(AllocatedClaim {
            id: ClaimRef {
                uid: text(&claim["metadata"]["uid"]).parse()?,
                namespace: pod.namespace.clone(),
                name: name.to_owned(),
            },
            drivers: (results(&claim).iter())
                .map(|result| text(&result["driver"]).to_owned())
                .collect(),
            is_reserved: items(&claim["status"]["reservedFor"])
                .iter()
                .any(covers_pod),
        })
    }

    /// Gives the pod's new resource version, or `None` if the pod is gone.
    pub async fn write_pod_status(
        &self,
        pod: &BoundPod,
        stage: &PodStage,
        times: PodTimes,
    ) -> Result<Option<u128>> {
        // With the UID, the server refuses the patch for a later pod of the same name.
        let patch = json!({"metadata": {"uid": pod.uid}, "status": status(pod, stage, times)});
        let path = format!("{}/status", pod_path(&pod.namespace, &pod.name));
        let send = || self.request_as(Media::STRATEGIC, Method::PATCH, &path, Some(&patch));
        match with_retries(send).await {
            Ok(stored) => Ok(Some(BoundPod::read(&stored).version)),
            Err(ApiError::NotFound(_)) => Ok(None),
            Err(error) => Err(error).context("cannot write the pod's status"),
        }
    }

    /// Removes the pod's object, as a kubelet does once the pod has stopped.
    pub async fn remove_pod(&self, pod: &BoundPod) -> Result<()> {
        let path = pod_path(&pod.namespace, &pod.name);
        (self.remove(&path, Some(&pod.uid)).await).context("cannot remove the pod")
    }

    pub async fn warn_of_pod(&self, pod: &BoundPod, warning: &mut PodWarning) -> Result<()> {
        let (events, now) = (
            format!("/api/v1/namespaces/{}/events", escaped(&pod.namespace)),
            timestamp(),
        );
        if let Some(name) = &warning.sent_as {
            let path = format!("{events}/{}", escaped(name));
            let patch = json!({"count": warning.count, "lastTimestamp": now});
            match self.request(Method::PATCH, &path, Some(&patch)).await {
                Err(ApiError::NotFound(_)) => {}
                result => return result.map(drop).context("cannot update an Event"),
            }
        }
        let name: String = pod.name.chars().take(200).collect();
        let name = format!(
            "{}.{:016x}",
            name.trim_end_matches(['.', '-']),
            fastrand::u64(..)
        );
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": pod.namespace},
            "involvedObject": {
                "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid,
            },
            "type": "Warning",
            "reason": warning.reason,
            "message": warning.message,
            "source": {"component": "kubelet", "host": pod.node},
            "reportingComponent": "kubelet",
            "reportingInstance": pod.node,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": warning.count,
        });
        let sent = self.request(Method::POST, &events, Some(&event)).await;
        sent.context("cannot send an Event")?;
        warning.sent_as = Some(name);
        Ok(())
    }
}

pub(super) fn pod_path(namespace: &str, name: &str) -> String {
    format!(
        "/api/v1/namespaces/{}/pods/{}",
        escaped(namespace),
        escaped(name)
    )
}
