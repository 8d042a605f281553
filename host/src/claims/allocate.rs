//! The device plugin API's `Allocate`. The kubelet owns exclusivity there, so nothing is recorded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::Claims;

use super::intent::Unrecorded;
use super::jobs::{Attempt, KUBELET_DEADLINE};
use crate::devices::LoadedGuest;
use crate::model::{BoundClaim, Claim, DeviceId, Edits, RepeatReason};

impl Claims {
    /// Has the guest prepare the devices of one container, and gives all its edits.
    pub async fn allocate(self: &Arc<Self>, ids: Vec<DeviceId>) -> Result<Edits> {
        let catalog = self.devices.catalog();
        let devices = ids
            .iter()
            .map(|id| catalog.device(id))
            .collect::<Result<Vec<_>, _>>()?;
        let requests = devices.iter().map(|device| device.group.clone());
        let claim = Claim::nameless(
            format!("{:032x}", fastrand::u128(..)).parse()?,
            requests.zip(ids),
        );
        let bound = Arc::new(BoundClaim { claim, devices });

        let attempt = Attempt::lasting(KUBELET_DEADLINE);
        let (claims, own) = (self.clone(), attempt.clone());
        let job = async move {
            let not_finished = AtomicBool::new(false);
            own.retrying(|| claims.try_allocate(&own, &catalog.guest, &bound, &not_finished))
                .await
        };
        self.jobs.run(&attempt, job).await
    }

    async fn try_allocate(
        &self,
        attempt: &Attempt,
        guest: &LoadedGuest,
        bound: &Arc<BoundClaim>,
        not_finished: &AtomicBool,
    ) -> Result<Edits> {
        let held = attempt
            .wait(
                "its devices' locks",
                self.ledger.lock_devices(&bound.claim, guest),
            )
            .await?;
        let turn = attempt.wait("its turn", self.turn(guest)).await?;
        let store = Arc::new(Unrecorded {
            _devices: held,
            changes: self.devices.changes().of_one_call(),
        });
        let repeat =
            (not_finished.load(Ordering::Relaxed)).then_some((RepeatReason::NotFinished, None));
        let (prepared, _) = (guest
            .calls
            .prepare(turn, store, bound.clone(), repeat)
            .await)
            .inspect_err(|error| not_finished.store(error.not_finished, Ordering::Relaxed))?;
        let mut edits = prepared.edits;
        prepared
            .devices
            .into_iter()
            .for_each(|device| edits.append(device.edits));

        Ok(edits)
    }
}
