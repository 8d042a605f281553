//! The device plugin API's `Allocate`. The kubelet owns exclusivity there, so the ledger
//! records nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Claims;

use super::intent::Unrecorded;
use super::jobs::{Attempt, KUBELET_DEADLINE};
use crate::devices::LoadedGuest;
use crate::guest::repeats_at_each_start;
use crate::model::{BoundClaim, Claim, Device, DeviceId, Edits, RepeatReason};

/// What the guest gave one container.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Allocated {
    pub devices: Vec<(DeviceId, Arc<Device>)>,
    pub edits: Edits,
    /// The guest's state, if it asks for a repeat before each start of the container.
    pub state: Option<String>,
}

impl Claims {
    /// Has the guest prepare the devices of one container.
    pub async fn allocate(self: &Arc<Self>, ids: Vec<DeviceId>) -> Result<Allocated> {
        let catalog = self.devices.catalog();
        let devices = ids
            .into_iter()
            .map(|id| Ok((id.clone(), catalog.device(&id)?)));
        let devices = devices.collect::<Result<_>>()?;
        self.run_allocate(catalog.guest.clone(), devices, None)
            .await
    }

    /// Fails unless the guest, given its state, answers as it did. The kubelet has kept that answer.
    /// Returns the allocation with the state that the guest has now.
    pub async fn confirm(self: &Arc<Self>, kept: Allocated) -> Result<Allocated> {
        let now = (self.run_allocate(self.devices.guest(), kept.devices, kept.state)).await?;
        ensure!(
            now.state.is_some() && now.edits == kept.edits,
            "the driver now gives the container other paths than those that the kubelet has kept"
        );
        Ok(now)
    }

    async fn run_allocate(
        self: &Arc<Self>,
        guest: Arc<LoadedGuest>,
        devices: Vec<(DeviceId, Arc<Device>)>,
        state: Option<String>,
    ) -> Result<Allocated> {
        let requests = devices
            .iter()
            .map(|(id, device)| (device.group.clone(), id.clone()));
        let bound = Arc::new(BoundClaim {
            claim: Claim::nameless(format!("{:032x}", fastrand::u128(..)).parse()?, requests),
            devices: devices.iter().map(|(_, device)| device.clone()).collect(),
        });

        let attempt = Attempt::lasting(KUBELET_DEADLINE);
        let (claims, own) = (self.clone(), attempt.clone());
        let job = async move {
            let not_finished = AtomicBool::new(false);
            own.retrying(|| {
                claims.try_allocate(&own, &guest, &bound, state.as_deref(), &not_finished)
            })
            .await
        };
        let (edits, state) = self.jobs.run(&attempt, job).await?;
        Ok(Allocated {
            devices,
            edits,
            state: state.filter(|state| repeats_at_each_start(state)),
        })
    }

    async fn try_allocate(
        &self,
        attempt: &Attempt,
        guest: &LoadedGuest,
        bound: &Arc<BoundClaim>,
        state: Option<&str>,
        not_finished: &AtomicBool,
    ) -> Result<(Edits, Option<String>)> {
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
        let repeat = match not_finished.load(Ordering::Relaxed) {
            true => Some((RepeatReason::NotFinished, state)),
            false => state.map(|state| (RepeatReason::DeviceChanged, Some(state))),
        };
        let (prepared, state) = (guest
            .calls
            .prepare(turn, store, bound.clone(), repeat)
            .await)
            .inspect_err(|error| not_finished.store(error.not_finished, Ordering::Relaxed))?;
        let mut edits = prepared.edits;
        prepared
            .devices
            .into_iter()
            .for_each(|device| edits.append(device.edits));

        Ok((edits, state))
    }
}
