//! What one version of a driver found on the node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Version;

use super::store::ReadOnly;
use crate::claims::ledger::Ledger;
use crate::model::check_inventory;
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
        _call_time: Duration,
    ) -> Result<Arc<Self>> {
        let origin = version.origin.clone();
        let discover = async {
            let inventory = version
                .guest()
                .discover(
                    version.discovering.turn().await?,
                    Arc::new(ReadOnly(ledger)),
                )
                .await?;
            crate::os::sync::blocking(move || {
                check_inventory(&inventory)?;
                Ok(Self::new(version, inventory))
            })
            .await
        };
        discover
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
