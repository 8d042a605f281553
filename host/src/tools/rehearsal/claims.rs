//! Claims in memory, in place of the API server.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;

use futures::future::{BoxFuture, ready};
use serde_json::json;

use crate::model::{
    Allocation, Claim, ClaimRef, ClaimSource, ClaimUid, Consumer, DeviceId, DeviceStatus,
    DriverName, FetchError,
};
use crate::os::sync::lock;

/// A claim with a new UID in the namespace `default`, reserved for a pod of the same name.
/// The devices are allocated to one request, `device`.
pub fn claim(name: &str, devices: &[DeviceId]) -> Claim {
    let allocations = devices.iter().map(|device| Allocation {
        request: "device".into(),
        device: device.clone(),
        admin_access: false,
        share_id: None,
        result: [
            ("request", "device"),
            ("pool", &device.pool),
            ("device", &device.name),
        ]
        .into_iter()
        .map(|(field, value)| (field.to_owned(), json!(value)))
        .collect(),
    });
    Claim {
        id: ClaimRef {
            uid: new_uid().parse().expect("a UUID is a valid UID"),
            namespace: "default".into(),
            name: name.into(),
        },
        labels: BTreeMap::new(),
        annotations: BTreeMap::new(),
        consumers: vec![Consumer {
            api_group: String::new(),
            resource: "pods".into(),
            name: name.into(),
            uid: new_uid(),
        }],
        allocations: allocations.collect(),
        config: Vec::new(),
    }
}

/// Random, in the form of a UUID.
pub(super) fn new_uid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}

struct Stored {
    claim: Claim,
    statuses: Vec<DeviceStatus>,
}

/// Each claim belongs wholly to whichever driver asks for it.
#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<ClaimUid, Stored>>);

impl Claims {
    /// Adds the claim, or replaces the one with its UID.
    pub fn insert(&self, claim: Claim) -> ClaimRef {
        let id = claim.id.clone();
        lock(&self.0).insert(
            id.uid.clone(),
            Stored {
                claim,
                statuses: Vec::new(),
            },
        );
        id
    }

    pub fn remove(&self, claim: &ClaimRef) {
        lock(&self.0).remove(&claim.uid);
    }

    /// What the host last wrote to the claim's `status.devices`.
    pub fn statuses(&self, claim: &ClaimRef) -> Vec<DeviceStatus> {
        let claims = lock(&self.0);
        claims
            .get(&claim.uid)
            .map(|stored| stored.statuses.clone())
            .unwrap_or_default()
    }

    fn get(&self, driver: &DriverName, uid: &ClaimUid) -> Result<Claim, FetchError> {
        let mut claim = lock(&self.0)
            .get(uid)
            .ok_or(FetchError::Gone)?
            .claim
            .clone();
        if claim.allocations.is_empty() {
            return Err(FetchError::NotAllocated);
        }
        for allocation in &mut claim.allocations {
            allocation
                .result
                .insert("driver".into(), driver.as_str().into());
        }
        Ok(claim)
    }
}

impl ClaimSource for Claims {
    fn fetch<'a>(
        &'a self,
        driver: &'a DriverName,
        claim: &'a ClaimRef,
    ) -> BoxFuture<'a, Result<Claim, FetchError>> {
        Box::pin(ready(self.get(driver, &claim.uid)))
    }

    fn find<'a>(
        &'a self,
        driver: &'a DriverName,
        uids: &'a BTreeSet<ClaimUid>,
    ) -> BoxFuture<'a, Result<HashMap<ClaimUid, Claim>, FetchError>> {
        let found = uids
            .iter()
            .filter_map(|uid| Some((uid.clone(), self.get(driver, uid).ok()?)));
        Box::pin(ready(Ok(found.collect())))
    }

    fn write_status<'a>(
        &'a self,
        _: &'a DriverName,
        claim: &'a ClaimRef,
        statuses: &'a [DeviceStatus],
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        if let Some(stored) = lock(&self.0).get_mut(&claim.uid) {
            stored.statuses = statuses.to_vec();
        }
        Box::pin(ready(Ok(())))
    }
}
