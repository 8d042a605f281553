use serde::Serialize;

use crate::device::push;
use crate::{AllocatedDevice, Claim, Edits, Object, Result, Value, json};

/// The answer to `prepare`.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let claim = Claim::of([Device::new("nic-0")]);
/// let prepared = Prepared::each(&claim, |held| Ok(Edits::new().env("NIC", &held.device.name)))?
///     .status(&claim.devices[0], DeviceStatus::new().interface("net1").ip("192.0.2.5/24"))
///     .edits(Edits::new().env("CLAIM", &claim.name));
/// assert_eq!(prepared.all_edits().env_value("NIC"), Some("nic-0"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Prepared {
    /// The devices that have edits or a status.
    pub devices: Vec<PreparedDevice>,
    /// For containers that use any of the claim's devices.
    pub edits: Edits,
    /// Given back to `unprepare`. If absent, the state last saved stays.
    pub state: Option<String>,
}

/// What `prepare` gave for one device.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PreparedDevice {
    /// The device's position in the claim's `devices`.
    pub index: usize,
    /// For containers that use this device.
    pub edits: Edits,
    /// For the device's entry in the claim's status.
    pub status: Option<DeviceStatus>,
}

impl Prepared {
    /// No edits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks `prepare` for the edits of each of the claim's devices in turn.
    pub fn each(
        claim: &Claim,
        mut prepare: impl FnMut(&AllocatedDevice) -> Result<Edits>,
    ) -> Result<Self> {
        let mut devices = claim.devices.iter();
        devices.try_fold(
            Self::new(),
            |all, held| Ok(all.device(held, prepare(held)?)),
        )
    }

    /// Adds edits for the containers that use one device.
    pub fn device(mut self, device: &AllocatedDevice, edits: Edits) -> Self {
        self.entry(device.index).edits.append(edits);
        self
    }

    /// Has wasdra write a device's entry in the claim's status.
    pub fn status(mut self, device: &AllocatedDevice, status: DeviceStatus) -> Self {
        self.entry(device.index).status = Some(status);
        self
    }

    /// Adds edits for the containers that use any of the claim's devices.
    pub fn edits(mut self, edits: Edits) -> Self {
        self.edits.append(edits);
        self
    }

    /// Stores state with the answer, for [`Claim::saved`]. To store it before a step that might
    /// not finish, use [`ledger::save`](crate::ledger::save).
    pub fn state(mut self, state: &impl Serialize) -> Result<Self> {
        self.state = Some(serde_json::to_string(state)?);
        Ok(self)
    }

    /// What a container gets that uses the whole claim.
    pub fn all_edits(&self) -> Edits {
        let mut all = Edits::new();
        for device in &self.devices {
            all.append(device.edits.clone());
        }
        all.append(self.edits.clone());
        all
    }

    fn entry(&mut self, index: usize) -> &mut PreparedDevice {
        let known = self.devices.iter().position(|entry| entry.index == index);
        let position = known.unwrap_or_else(|| {
            self.devices.push(PreparedDevice {
                index,
                ..PreparedDevice::default()
            });
            self.devices.len() - 1
        });
        &mut self.devices[position]
    }
}

/// A device's entry in its claim's `status.devices`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeviceStatus {
    /// `conditions`, `data` and `networkData`.
    pub fields: Object,
}

impl DeviceStatus {
    /// An empty entry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a condition. `reason` is one word in CamelCase. wasdra adds the time.
    pub fn condition(mut self, kind: &str, is_true: bool, reason: &str, message: &str) -> Self {
        let status = if is_true { "True" } else { "False" };
        let condition =
            json!({ "type": kind, "status": status, "reason": reason, "message": message });
        push(&mut self.fields, "conditions", condition);
        self
    }

    /// Sets the driver's own data, an object of at most 10 KiB.
    pub fn data(mut self, data: Value) -> Self {
        self.fields.insert("data".into(), data);
        self
    }

    /// Names the device's network interface in the pod.
    pub fn interface(self, name: &str) -> Self {
        self.network(|data| drop(data.insert("interfaceName".into(), name.into())))
    }

    /// Adds an address of that interface, in CIDR notation.
    pub fn ip(self, address: &str) -> Self {
        self.network(|data| push(data, "ips", address.into()))
    }

    /// Sets that interface's MAC address.
    pub fn hardware_address(self, address: &str) -> Self {
        self.network(|data| drop(data.insert("hardwareAddress".into(), address.into())))
    }

    fn network(mut self, change: impl FnOnce(&mut Object)) -> Self {
        let mut data = match self.fields.remove("networkData") {
            Some(Value::Object(data)) => data,
            _ => Object::new(),
        };
        change(&mut data);
        self.fields.insert("networkData".into(), data.into());
        self
    }
}
