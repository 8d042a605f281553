use serde::de::DeserializeOwned;

use crate::{Device, Error, Object, Quantity, Result, Value, settings};

/// A ResourceClaim, cut down to this driver's part. Under the device plugin API it stands for one
/// container's request, and only `devices` is filled in.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Claim {
    /// Letters, digits and `-` only, so it is safe in a path.
    pub uid: String,
    /// The claim's namespace.
    pub namespace: String,
    /// The claim's name.
    pub name: String,
    /// The claim's labels.
    pub labels: Vec<(String, String)>,
    /// The claim's annotations.
    pub annotations: Vec<(String, String)>,
    /// What the claim is reserved for.
    pub consumers: Vec<Consumer>,
    /// The devices that the scheduler allocated from this driver.
    pub devices: Vec<AllocatedDevice>,
    /// Set in `prepare` if it has run for the claim before, and was not undone.
    pub repeat: Option<Repeat>,
    /// What an earlier call [saved](crate::ledger::save) or [returned](crate::Prepared::state).
    pub state: Option<String>,
}

impl Claim {
    /// The value of one of the claim's labels.
    pub fn label(&self, name: &str) -> Option<&str> {
        find(&self.labels, name)
    }

    /// The value of one of the claim's annotations.
    pub fn annotation(&self, name: &str) -> Option<&str> {
        find(&self.annotations, name)
    }

    /// Reads the state that [`ledger::save`](crate::ledger::save) or
    /// [`Prepared::state`](crate::Prepared::state) stored.
    pub fn saved<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let state = self.state.as_deref().map(serde_json::from_str).transpose();
        state.map_err(|error| Error::from(error).context("the claim's saved state"))
    }
}

pub(crate) fn find<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let pair = pairs.iter().rev().find(|(key, _)| key == name);
    pair.map(|(_, value)| value.as_str())
}

/// Why `prepare` runs again for a claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repeat {
    /// The node rebooted, so whatever `prepare` set up may be gone.
    Reboot,
    /// A held device's fingerprint changed.
    DeviceChanged,
    /// The last call answered [`Error::not_finished`]. The node has not rebooted since.
    NotFinished,
}

/// What a claim is reserved for, usually a pod.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Consumer {
    /// Empty for a pod.
    pub api_group: String,
    /// Such as `pods`.
    pub resource: String,
    /// The object's name, in the claim's namespace.
    pub name: String,
    /// The object's UID.
    pub uid: String,
}

/// Who wrote a config entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfigSource {
    /// The cluster's administrator, in a DeviceClass.
    Class,
    /// The claim's author. Distrust it.
    Claim,
}

/// Opaque parameters for this driver.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// Who wrote them.
    pub source: ConfigSource,
    /// Any JSON.
    pub parameters: Value,
}

/// One device of a claim.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct AllocatedDevice {
    /// The position in the claim's `devices`.
    pub index: usize,
    /// `request` or `request/subrequest`.
    pub request: String,
    /// The name of the device's pool.
    pub pool: String,
    /// As `discover` gave it.
    pub device: Device,
    /// Whether the claim only monitors a device that another claim may hold.
    pub admin_access: bool,
    /// Set where several claims share the device.
    pub share_id: Option<String>,
    /// The entries that apply to this device. A later one takes precedence.
    pub config: Vec<Config>,
    /// The scheduler's DeviceRequestAllocationResult, untouched.
    pub allocation: Value,
}

impl AllocatedDevice {
    /// Merges the class's and the claim's parameters, key by key with the claim's on top, and reads
    /// them as `T`. With no parameters `T` is read from `{}`. `apiVersion` and `kind` are left out.
    ///
    /// ```
    /// # use wasdra_sdk::prelude::*;
    /// #[derive(serde::Deserialize)]
    /// struct Line { baud: u32, parity: bool }
    ///
    /// let claim = Claim::of([Device::new("port-0")])
    ///     .with_config(ConfigSource::Class, json!({ "baud": 9600, "parity": true }))
    ///     .with_config(ConfigSource::Claim, json!({ "baud": 115200 }));
    /// let line: Line = claim.devices[0].config()?;
    /// assert_eq!((line.baud, line.parity), (115200, true));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        self.read_config(|_| true)
    }

    /// Like [`config`](Self::config()), from one source only. Read from [`ConfigSource::Class`]
    /// whatever a claim's author must not override.
    pub fn config_from<T: DeserializeOwned>(&self, source: ConfigSource) -> Result<T> {
        self.read_config(|entry| entry.source == source)
    }

    /// How much of a [shared capacity](Device::shared_capacity) the scheduler gave this claim.
    pub fn consumed(&self, capacity: &str) -> Option<Quantity> {
        let amount = self.allocation.get("consumedCapacity")?.get(capacity)?;
        amount.as_str()?.parse().ok()
    }

    /// Puts the field into the message, or wasdra would look for it in the settings.
    pub(crate) fn explain(&self, error: Error) -> Error {
        Error::new(format!("parameters of request {}: {error}", self.request))
    }

    pub(crate) fn read_config<T: DeserializeOwned>(
        &self,
        applies: impl Fn(&Config) -> bool,
    ) -> Result<T> {
        let explain = |error| self.explain(error);
        let mut merged = Object::new();
        for entry in &self.config {
            if applies(entry) {
                match &entry.parameters {
                    Value::Object(parameters) => merge(&mut merged, parameters),
                    _ => return Err(explain(Error::new("expected an object"))),
                }
            }
        }
        merged.remove("apiVersion");
        merged.remove("kind");
        settings::from_value(&merged.into()).map_err(explain)
    }
}

fn merge(base: &mut Object, top: &Object) {
    for (key, value) in top {
        match (base.get_mut(key), value) {
            (Some(Value::Object(base)), Value::Object(top)) => merge(base, top),
            _ => {
                base.insert(key.clone(), value.clone());
            }
        }
    }
}
