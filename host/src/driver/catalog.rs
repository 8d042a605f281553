//! What one version of a driver found on the node.

use std::collections::HashMap;
use std::sync::{Arc, TryLockError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio_util::task::TaskTracker;

use super::Version;
use super::attempt::Attempt;
use super::store::ReadOnly;
use crate::claims::ledger::Ledger;
use crate::cluster::check_inventory;
use crate::model::{Device, DeviceId, Inventory};

/// A version together with its valid inventory, so that the two are always swapped as one.
pub struct Catalog {
    pub version: Arc<Version>,
    pub inventory: Arc<Inventory>,
    devices: HashMap<DeviceId, Arc<Device>>,
}

impl Catalog {
    /// Calls `discover`, and checks the answer against the API's rules.
    pub async fn discover(
        version: Arc<Version>,
        ledger: Option<Arc<Ledger>>,
        call_time: Duration,
    ) -> Result<Arc<Self>> {
        let origin = version.origin.clone();
        let attempt = Attempt::new(
            Instant::now() + call_time + Duration::from_secs(60),
            call_time,
        );
        let work = move |attempt: &Attempt| {
            let inventory = {
                let alone = version.discovering.try_lock();
                if matches!(alone, Err(TryLockError::WouldBlock)) {
                    bail!("an earlier call is still blocked in a file operation");
                }
                attempt.call_guest(Arc::new(ReadOnly(ledger)), |env| {
                    version.guest().discover(env)
                })?
            };
            check_inventory(&inventory)?;
            Ok(Self::new(version, inventory))
        };
        attempt
            .run(&TaskTracker::new(), work)
            .await
            .with_context(|| format!("{origin} failed to discover its devices"))
    }

    pub fn new(version: Arc<Version>, inventory: Inventory) -> Arc<Self> {
        let devices = inventory
            .devices()
            .map(|(id, device)| (id, device.clone()))
            .collect();
        Arc::new(Self {
            version,
            inventory: Arc::new(inventory),
            devices,
        })
    }

    pub fn device(&self, id: &DeviceId) -> Result<Arc<Device>, UnknownDevice> {
        self.devices
            .get(id)
            .cloned()
            .ok_or_else(|| UnknownDevice(id.clone()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the device {0} is not on this node now")]
pub struct UnknownDevice(pub DeviceId);
