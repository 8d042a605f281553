//! The device plugin API's calls. The kubelet owns exclusivity there, so nothing is recorded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::attempt::Attempt;
use super::store::Unrecorded;
use super::{Driver, OWN_DEADLINE};

use crate::model::{
    Allocation, BoundClaim, Claim, ClaimRef, DeviceId, Edits, JsonObject, Selection,
};

impl Driver {
    /// Has the guest choose positions in `selection.available`.
    pub async fn select(self: &Arc<Self>, selection: Selection) -> Result<Vec<u32>> {
        let version = self.version();
        Ok(version
            .guest()
            .select(version.runner.turn().await?, selection)
            .await?)
    }

    /// Has the guest prepare the devices of one container, and gives all its edits.
    pub async fn allocate(self: &Arc<Self>, devices: Vec<DeviceId>) -> Result<Edits> {
        let catalog = self.catalog();
        let found = devices
            .iter()
            .map(|id| catalog.device(id))
            .collect::<Result<Vec<_>, _>>()?;
        let allocations = devices
            .into_iter()
            .zip(&found)
            .map(|(device, found)| Allocation {
                request: found.group.clone(),
                device,
                admin_access: false,
                share_id: None,
                result: JsonObject::new(),
            });
        let uid = format!("{:032x}", fastrand::u128(..)).parse()?;
        let claim = Claim {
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
        };
        let (driver, bound) = (
            self.clone(),
            Arc::new(BoundClaim {
                claim,
                devices: found,
            }),
        );
        let work = move |attempt: &Attempt| {
            let version = &catalog.version;
            let _devices = driver.lock_devices(attempt, version, bound.claim.devices())?;
            let (prepared, _) = attempt.call_guest(&version.runner, async |turn| {
                version
                    .guest()
                    .prepare(turn, Arc::new(Unrecorded), bound.clone(), None)
                    .await
            })?;
            let mut edits = prepared.edits;
            prepared
                .devices
                .into_iter()
                .for_each(|device| edits.append(device.edits));

            Ok(edits)
        };
        self.attempt(Instant::now() + OWN_DEADLINE)
            .run_retrying(&self.jobs, work)
            .await
    }
}
