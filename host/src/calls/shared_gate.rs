//! The way from `wasdra publish` to the API server: through the journal and the policy.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;

use super::{Call, Faults, devices};
use crate::devices::Devices;
use crate::guest::Scene;
use crate::model::{DriverName, Inventory};
use crate::os::tasks::Task;

/// A driver's shared pools as the API server sees them: with the faults applied.
pub struct SharedGate {
    driver: DriverName,
    faults: Arc<Faults>,
    inventory: watch::Receiver<Arc<Inventory>>,
    _device_faults: Task,
}

impl SharedGate {
    pub async fn new(real: &Devices, faults: Arc<Faults>) -> Arc<Self> {
        let driver = real.name().clone();
        let (inventory, task) =
            devices::follow(driver.clone(), None, real.inventory(), faults.clone()).await;
        Arc::new(Self {
            driver,
            faults,
            inventory,
            _device_faults: task,
        })
    }

    /// The driver's inventory after the `device` faults.
    pub fn inventory(&self) -> watch::Receiver<Arc<Inventory>> {
        self.inventory.clone()
    }

    /// The `publish` point: whether a round of writes to the slices may go ahead.
    pub async fn before_publish(&self, request: Value) -> Result<(), String> {
        let call = Call::publish(request);
        self.faults
            .serve(&self.driver, Scene::default(), call, async { Ok(()) })
            .await
    }
}
