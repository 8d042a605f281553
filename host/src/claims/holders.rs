//! An exclusive device serves one claim.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::Claims;
use super::ledger::LockedDevices;
use crate::model::{Allocation, BoundClaim, Device, DeviceId, HeldDevices};

impl Claims {
    /// The held devices that consume counters.
    pub fn held_partitions(&self) -> HeldDevices {
        let records = self.ledger.all();
        (records.iter().flat_map(|record| uses(&record.bound)))
            .filter(|(_, device)| !device.published.field("consumesCounters").is_null())
            .map(|(allocation, device)| (allocation.device.clone(), device.clone()))
            .collect()
    }

    /// The devices that claims hold other than by admin access.
    pub fn used_devices(&self) -> BTreeSet<DeviceId> {
        let records = self.ledger.all();
        (records.iter().flat_map(|record| uses(&record.bound)))
            .map(|(allocation, _)| allocation.device.clone())
            .collect()
    }

    /// Refuses a claim that wants what another holds.
    pub(super) fn check_free(&self, locked: &LockedDevices, wanted: &BoundClaim) -> Result<()> {
        let uid = locked.claim.uid();
        for (allocation, device) in uses(wanted) {
            let id = &allocation.device;
            let shares = is_shared(allocation, device);
            for holder in self
                .ledger
                .holders(id)
                .iter()
                .filter(|holder| holder.uid() != uid)
            {
                if uses(&holder.bound).any(|(held, device)| {
                    held.device == *id && !(shares && is_shared(held, device))
                }) {
                    let name = &holder.bound.claim.id;
                    bail!(
                        "the device {id} is held by claim {name} (UID {}); if that claim's pod is gone, run `wasdra release {name}`",
                        name.uid
                    );
                }
            }
            if !shares {
                self.damage.check_free(uid, id)?;
            }
        }
        Ok(())
    }
}

/// Admin access neither needs a device to be free, nor keeps it from others.
fn uses(bound: &BoundClaim) -> impl Iterator<Item = (&Allocation, &Arc<Device>)> {
    let pairs = bound.claim.allocations.iter().zip(&bound.devices);
    pairs.filter(|(allocation, _)| !allocation.admin_access)
}

fn is_shared(allocation: &Allocation, device: &Device) -> bool {
    allocation.share_id.is_some() || device.allows_sharing()
}
