//! Gives each claim a loop device of its own. The ioctls are made by `helper.py`.

use wasdra_sdk::helper::Helper;
use wasdra_sdk::{Config, prelude::*};

const SOCKET: &str = "/run/loop-helper/helper.sock";
const HELPER: Helper = Helper::at(SOCKET);
const MEBI: u64 = 1 << 20;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Loop {
    slots: Option<std::num::NonZeroU8>,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Disk {
    mebibytes: Option<u32>,
}

impl ConfigKind for Disk {
    const API_VERSION: &str = "loop.example.com/v1";
    const KIND: &str = "Disk";
}

impl Driver for Loop {
    fn describe(&self) -> Result<Description> {
        let grants = Grants::new().helper(SOCKET, &["space"], &["attach", "detach"]);
        let description = Description::new().driver_name("loop.example.com");
        Ok(description
            .grants(grants.device("/dev/loop[0-9]*"))
            .needs_unprepare())
    }

    /// Each slot stands for an equal share of the helper's disk.
    fn discover(&self, _: &Context) -> Result<Inventory> {
        let slots = self.slots.map_or(4, u8::from);
        let share = HELPER.call::<u64>("space", &json!({}))? / u64::from(slots);
        let slot = |n| {
            Device::new(format!("slot-{n}"))
                .capacity("size", share)
                .private(share.to_string())
        };
        Ok(Inventory::of((0..slots).map(slot)))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        self.validate_claim(claim)?;
        let Some(first) = slots(claim).next() else {
            return Ok(Prepared::new());
        };
        let bytes = u64::from(first.config_of::<Disk>()?.mebibytes.unwrap_or(16)) * MEBI;
        let shares = slots(claim).map(|held| held.device.private.parse::<u64>());
        let room = shares.sum::<Result<u64, _>>()?;
        if bytes > room {
            bail!("the claim's slots hold only {} mebibytes", room / MEBI);
        }
        // The helper knows a disk by its claim, so nothing needs saving, and a repeat does no harm.
        let path: String = HELPER.call("attach", &json!({ "name": claim.uid, "bytes": bytes }))?;
        Ok(Prepared::new().edits(Edits::new().device_node(DeviceNode::new(path).at("/dev/disk0"))))
    }

    fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
        if slots(claim).next().is_some() {
            HELPER.call::<()>("detach", &json!({ "name": claim.uid }))?;
        }
        Ok(())
    }
}

/// The slots that are the claim's own. Admin access only monitors a slot, and gets no disk.
fn slots(claim: &Claim) -> impl Iterator<Item = &AllocatedDevice> {
    claim.devices.iter().filter(|held| !held.admin_access)
}

impl Validate for Loop {
    fn validate(&self, config: &Config) -> Result<()> {
        match config.read::<Disk>()?.mebibytes {
            Some(0) => Err(Error::setting("mebibytes", "must be at least 1")),
            _ => Ok(()),
        }
    }
}

export!(Loop as Driver);
export_validate!(Loop);

#[cfg(test)]
mod tests;
