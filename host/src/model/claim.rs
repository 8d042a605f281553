//! A claim, cut down to one driver's part.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::one_line;
use super::{ClaimUid, Device, DeviceId, DriverName, JsonObject};

/// A claim as the kubelet names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimRef {
    pub uid: ClaimUid,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ClaimRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() {
            return self.uid.fmt(f);
        }
        write!(f, "{}/{}", one_line(&self.namespace), one_line(&self.name))
    }
}

/// What a claim is reserved for, usually a pod.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Consumer {
    pub api_group: String,
    pub resource: String,
    pub name: String,
    pub uid: String,
}

/// Who wrote a config entry. The order is that of precedence: a claim beats its class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ConfigSource {
    Class,
    Claim,
}

/// Opaque parameters for the driver.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClaimConfig {
    pub source: ConfigSource,
    /// Empty means every request.
    pub requests: Vec<String>,
    pub parameters: Value,
}

/// One of the scheduler's allocation results.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    /// `request` or `request/subrequest`.
    pub request: String,
    pub device: DeviceId,
    pub admin_access: bool,
    pub share_id: Option<String>,
    /// The whole DeviceRequestAllocationResult.
    pub result: JsonObject,
}

impl Allocation {
    /// The request as a container names it, without the subrequest.
    pub fn base_request(&self) -> &str {
        self.request.split('/').next().unwrap_or_default()
    }

    /// Whether the device's slice told the kubelet not to call unprepare.
    pub fn skips_unprepare(&self) -> bool {
        let skipped = self.result.get("skipNodeOperations");
        (skipped.and_then(Value::as_array).into_iter().flatten())
            .any(|call| call == "NodeUnprepareResources" || call == "*")
    }
}

/// An allocated ResourceClaim, with only one driver's results and config.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    #[serde(flatten)]
    pub id: ClaimRef,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub consumers: Vec<Consumer>,
    pub allocations: Vec<Allocation>,
    /// A later entry takes precedence.
    pub config: Vec<ClaimConfig>,
}

impl Claim {
    /// A claim that the API server does not know, made of devices and the names of their requests.
    pub fn nameless(uid: ClaimUid, devices: impl IntoIterator<Item = (String, DeviceId)>) -> Self {
        let allocations = devices.into_iter().map(|(request, device)| Allocation {
            request,
            device,
            admin_access: false,
            share_id: None,
            result: JsonObject::new(),
        });
        Self {
            id: ClaimRef {
                uid,
                namespace: String::new(),
                name: String::new(),
            },
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            consumers: Vec::new(),
            allocations: allocations.collect(),
            config: Vec::new(),
        }
    }

    /// The allocated devices, in the order of the results.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceId> {
        self.allocations.iter().map(|allocation| &allocation.device)
    }

    /// Whether both ask the same of the driver. Labels and consumers change freely.
    pub fn same_allocation(&self, other: &Self) -> bool {
        fn essence(a: &Allocation) -> (&str, &DeviceId, bool, &Option<String>) {
            (&a.request, &a.device, a.admin_access, &a.share_id)
        }
        self.config == other.config
            && self
                .allocations
                .iter()
                .map(essence)
                .eq(other.allocations.iter().map(essence))
    }

    /// The config entries that apply to one result. A parent request covers its subrequests.
    pub fn config_for<'a>(
        &'a self,
        allocation: &'a Allocation,
    ) -> impl Iterator<Item = &'a ClaimConfig> {
        let names = [allocation.request.as_str(), allocation.base_request()];
        self.config.iter().filter(move |config| {
            config.requests.is_empty()
                || config.requests.iter().any(|r| names.contains(&r.as_str()))
        })
    }
}

/// A claim with its devices as discovered: what `prepare` and `unprepare` are given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BoundClaim {
    pub claim: Claim,
    /// One for each of the claim's allocations, in the same order.
    pub devices: Vec<Arc<Device>>,
}

/// Why `prepare` runs again for a claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RepeatReason {
    Reboot,
    DeviceChanged,
    /// Never stored, since an earlier release would take the record for damaged.
    #[serde(skip)]
    NotFinished,
}

/// One device in the answer to the kubelet's prepare.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AnsweredDevice {
    /// Without the subrequest.
    pub request: String,
    pub device: DeviceId,
    pub share_id: Option<String>,
    /// The device's own ID comes first, since the kubelet matches health by it.
    pub cdi_ids: Vec<String>,
}

/// One driver's entry for a device in a claim's `status.devices`.
#[derive(Debug, Clone, PartialEq)]
pub struct DeviceStatus {
    pub device: DeviceId,
    pub share_id: Option<String>,
    /// `conditions`, `data` and `networkData`.
    pub fields: JsonObject,
}

/// A write of device status that no retry can help.
#[derive(Debug, thiserror::Error)]
#[error(
    "the API server drops a claim's status.devices: turn on the feature gate DRAResourceClaimDeviceStatus"
)]
pub struct StatusDropped;

/// Why a claim could not be had.
#[derive(Debug, Clone, thiserror::Error)]
pub enum FetchError {
    /// A definite answer: the claim does not exist, or another now has its name.
    #[error("the claim no longer exists")]
    Gone,
    /// A definite answer: the claim has no allocation, or none for this driver.
    #[error("the claim is not allocated to this driver")]
    NotAllocated,
    /// No answer. Nothing may be concluded about the claim.
    #[error("cannot get the claim from the API server: {0}")]
    Unavailable(String),
}

/// Where claims live: the API server, or memory in a rehearsal.
pub trait ClaimSource: Send + Sync {
    /// Gets the claim afresh and checks its UID and allocation.
    fn fetch<'a>(
        &'a self,
        driver: &'a DriverName,
        claim: &'a ClaimRef,
    ) -> BoxFuture<'a, Result<Claim, FetchError>>;

    /// Searches all namespaces, and gives those of the claims that are allocated to the driver. It is
    /// costly, so it serves only claims whose records are damaged.
    fn find<'a>(
        &'a self,
        driver: &'a DriverName,
        uids: &'a BTreeSet<ClaimUid>,
    ) -> BoxFuture<'a, Result<HashMap<ClaimUid, Claim>, FetchError>>;

    /// Sets the driver's entries for these devices in the claim's status, and leaves all others.
    fn write_status<'a>(
        &'a self,
        driver: &'a DriverName,
        claim: &'a ClaimRef,
        statuses: &'a [DeviceStatus],
    ) -> BoxFuture<'a, anyhow::Result<()>>;
}

/// A pod that the kubelet still knows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    /// What its containers have through claims: each claim's name with a device.
    pub claim_devices: Vec<(String, DeviceId)>,
}

/// The kubelet's pod-resources socket.
pub trait PodSource: Send + Sync {
    /// The pods on the node. An error means that the kubelet did not answer.
    fn pods(&self) -> BoxFuture<'_, anyhow::Result<Vec<PodRef>>>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn config_applies_to_its_request_and_that_requests_subrequests() {
        let config = |requests: &[&str]| ClaimConfig {
            source: ConfigSource::Claim,
            requests: requests.iter().map(ToString::to_string).collect(),
            parameters: requests.join(",").into(),
        };
        let claim = Claim {
            id: ClaimRef {
                uid: "u".parse().unwrap(),
                namespace: "n".into(),
                name: "c".into(),
            },
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            consumers: vec![],
            allocations: vec![Allocation {
                request: "gpu/big".into(),
                device: DeviceId {
                    pool: "p".into(),
                    name: "d".into(),
                },
                admin_access: false,
                share_id: None,
                result: JsonObject::new(),
            }],
            config: [
                &[][..],
                &["gpu"],
                &["gpu/small"],
                &["nic", "gpu/big"],
                &["gp"],
            ]
            .map(config)
            .into(),
        };
        let applied: Vec<_> = claim
            .config_for(&claim.allocations[0])
            .map(|c| &c.parameters)
            .collect();
        assert_eq!(applied, ["", "gpu", "nic,gpu/big"]);
    }
}
