//! What one guest found on the node.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::LoadedGuest;

use crate::guest::ClaimStore;
use crate::model::{Device, DeviceId, Inventory, check_inventory};
use crate::os::sync::blocking;

/// A guest together with its valid inventory, so that the two are always swapped as one.
pub struct Catalog {
    pub guest: Arc<LoadedGuest>,
    pub inventory: Arc<Inventory>,
    devices: HashMap<DeviceId, Arc<Device>>,
}

impl Catalog {
    /// Calls `discover`, and checks the answer against the API's rules.
    pub async fn discover(
        guest: Arc<LoadedGuest>,
        claims: Arc<dyn ClaimStore>,
    ) -> Result<Arc<Self>> {
        let failed = format!("{} failed to discover its devices", guest.origin);
        let discover = async {
            let turn = guest.discovery_runner.turn().await?;
            let inventory = guest.calls.discover(turn, claims).await?;
            blocking(move || {
                check_inventory(&inventory)?;
                let devices = inventory.devices().map(|(id, device)| (id, device.clone()));
                Ok(Arc::new(Self {
                    guest,
                    devices: devices.collect(),
                    inventory: Arc::new(inventory),
                }))
            })
            .await
        };
        discover.await.context(failed)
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
