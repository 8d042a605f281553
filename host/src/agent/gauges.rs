//! What the metrics say of a running driver.

use super::RunningDriver;
use crate::model::{DeviceId, Health};
use crate::observe::{DriverGauges, MAX_NAMED_DEVICES, RunningModule};

impl RunningDriver {
    pub(super) fn gauges(&self) -> DriverGauges {
        let (guest, inventory) = (self.devices().guest(), self.offered());
        let pools = || inventory.pools.iter();
        let sick = pools().flat_map(|pool| {
            let devices = pool.devices.iter();
            let sick = devices.filter(|device| device.health == Health::Unhealthy);
            sick.map(|device| (&pool.name, &device.name))
        });
        let unhealthy = sick.chain(inventory.missing.iter().map(|id| (&id.pool, &id.name)));
        let named = unhealthy.clone().take(MAX_NAMED_DEVICES);
        let named = named.map(|(pool, name)| DeviceId {
            pool: pool.clone(),
            name: name.clone(),
        });
        DriverGauges {
            driver: self.name().to_string(),
            module: RunningModule {
                digest: guest.module.digest.to_string(),
                source: guest.origin.clone(),
                version: guest.description.version.clone(),
            },
            devices: pools().map(|pool| pool.devices.len()).sum(),
            unhealthy_devices: named.collect(),
            unhealthy: unhealthy.count(),
            prepared_claims: self.claim_count(),
            queue_depth: self.claims().map_or(0, |claims| claims.queue_depth()),
            // A device plugin that waits for an older host to stop is not meant to be registered.
            registered: (self.registration())
                .filter(|_| !self.is_standing_by())
                .map(|kubelet| kubelet.registered),
            published: self.publish_status().map(|slices| slices.published),
        }
    }
}
