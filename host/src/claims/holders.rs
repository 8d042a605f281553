//! An exclusive device serves one claim.

use anyhow::{Result, bail};

use super::Claims;
use super::ledger::LockedDevices;
use crate::model::{Allocation, BoundClaim, Device};

impl Claims {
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
fn uses(bound: &BoundClaim) -> impl Iterator<Item = (&Allocation, &Device)> {
    let pairs = bound
        .claim
        .allocations
        .iter()
        .zip(bound.devices.iter().map(|device| &**device));
    pairs.filter(|(allocation, _)| !allocation.admin_access)
}

fn is_shared(allocation: &Allocation, device: &Device) -> bool {
    allocation.share_id.is_some() || device.allows_sharing()
}
