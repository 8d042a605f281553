//! Calls a driver directly, with no host around it. That lets a check make the calls that a host
//! makes only after a crash or a failure.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::Value;

use crate::devices::LoadedGuest;
use crate::guest::{ClaimStore, GuestError, NoLedger};
use crate::model::{
    BoundClaim, ClaimConfig, ConfigSource, Device, DeviceId, Health, Inventory, RepeatReason,
};
use crate::os::sync::lock;
use crate::tools::rehearsal;

/// A device that a scheduler could allocate.
pub type OfferedDevice = (DeviceId, Arc<Device>);

pub async fn discover(version: &Arc<LoadedGuest>) -> Result<Inventory> {
    Ok(version
        .calls
        .discover(version.runner.turn().await?, Arc::new(NoLedger))
        .await?)
}

/// The devices that are not unhealthy.
pub fn offered(inventory: &Inventory) -> Vec<OfferedDevice> {
    let usable = inventory
        .devices()
        .filter(|(_, device)| device.health != Health::Unhealthy);
    usable.map(|(id, device)| (id, device.clone())).collect()
}

pub fn device_ids(inventory: &Inventory) -> BTreeSet<DeviceId> {
    inventory.devices().map(|(id, _)| id).collect()
}

/// A new claim of these devices, with the parameters as its own config.
pub fn claim(name: &str, devices: &[OfferedDevice], parameters: Option<&Value>) -> BoundClaim {
    let (ids, devices): (Vec<_>, Vec<_>) = devices.iter().cloned().unzip();
    let mut claim = rehearsal::claim(name, &ids);
    claim
        .config
        .extend(parameters.map(|parameters| ClaimConfig {
            source: ConfigSource::Claim,
            requests: Vec::new(),
            parameters: parameters.clone(),
        }));
    BoundClaim { claim, devices }
}

/// A claim that is prepared by calling the guest directly. Its state is kept in memory.
pub struct DirectClaim {
    version: Arc<LoadedGuest>,
    claim: Arc<BoundClaim>,
    state: Mutex<Option<String>>,
}

impl DirectClaim {
    pub fn new(version: &Arc<LoadedGuest>, claim: BoundClaim) -> Arc<Self> {
        Arc::new(Self {
            version: version.clone(),
            claim: Arc::new(claim),
            state: Mutex::default(),
        })
    }

    pub async fn prepare(self: &Arc<Self>, again: Option<RepeatReason>) -> Result<()> {
        let (turn, state) = (self.version.runner.turn().await?, lock(&self.state).clone());
        let repeat = again.map(|reason| (reason, state.as_deref()));
        let prepare = self
            .version
            .calls
            .prepare(turn, self.clone(), self.claim.clone(), repeat);
        if let (_, Some(state)) = prepare.await? {
            *lock(&self.state) = Some(state);
        }
        Ok(())
    }

    pub async fn unprepare(self: &Arc<Self>) -> Result<()> {
        let (turn, state) = (self.version.runner.turn().await?, lock(&self.state).clone());
        Ok(self
            .version
            .calls
            .unprepare(turn, self.clone(), self.claim.clone(), state)
            .await?)
    }
}

impl ClaimStore for DirectClaim {
    fn before_write(&self) -> Result<()> {
        Ok(())
    }

    fn save(&self, state: &str) -> Result<()> {
        *lock(&self.state) = Some(state.into());
        Ok(())
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        Vec::new()
    }
}

/// Counts an error that the guest returned as a success. A crash or a broken limit stays a failure.
pub fn allow_refusal(result: Result<()>) -> Result<()> {
    match result {
        Err(error)
            if error
                .downcast_ref::<GuestError>()
                .is_some_and(|error| !error.trapped) =>
        {
            Ok(())
        }
        other => other,
    }
}
