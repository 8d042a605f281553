//! Moving PCI functions between kernel drivers, under a [`Grant`] that names the functions.
//!
//! wasdra makes the writes to sysfs. To look at a function, a guest needs `read` grants for
//! [`DEVICES`] and `/sys/devices`.
//!
//! ```
//! # use wasdra_sdk::{pci, prelude::*, testing::FakeNode};
//! let card = json!({ "address": "0000:3b:00.0", "vendor": "10de", "device": "20b5", "driver": "nouveau" });
//! FakeNode::new().effects(json!({ "pci": { "cards": [card] } }));
//!
//! pci::set_override("0000:3b:00.0", Some("vfio-pci"))?;
//! pci::unbind("0000:3b:00.0")?;
//! pci::probe("0000:3b:00.0")?;
//! assert_eq!(pci::device("0000:3b:00.0")?.link_name("driver")?.unwrap(), "vfio-pci");
//! assert!(node::exists("/dev/vfio/0")?);
//! # Ok::<(), Error>(())
//! ```

use crate::node::{self, FileResult};
use crate::platform::pci::apply;
pub use crate::shared::pci::{DEVICES, DRIVERS};
use crate::shared::pci::{Operation, PciGrant};
use crate::sysfs::SysDevice;
use crate::{Device, Error, Grants, Result, json};

/// Which functions a guest may unbind and probe, and to which drivers it may bind them. IDs are four
/// lower-case hex digits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant(pub(crate) PciGrant);

impl Grant {
    /// Every function with this vendor and device ID.
    pub fn ids(vendor: impl Into<String>, device: impl Into<String>) -> Self {
        Self(PciGrant {
            vendor: Some(vendor.into()),
            device: Some(device.into()),
            ..PciGrant::default()
        })
    }

    /// Whichever function has this address.
    pub fn address(address: impl Into<String>) -> Self {
        Self(PciGrant::default()).at(address)
    }

    /// Only the match at this address.
    pub fn at(mut self, address: impl Into<String>) -> Self {
        self.0.address = Some(address.into());
        self
    }

    /// The virtual functions of each match, and their number, instead of the match itself.
    pub fn virtual_functions(mut self) -> Self {
        self.0.virtual_functions = true;
        self
    }

    /// Adds a driver that the guest may choose.
    pub fn driver(mut self, name: impl Into<String>) -> Self {
        self.0.drivers.push(name.into());
        self
    }

    /// Fails if wasdra would refuse the grant as malformed. Call it on what comes from settings.
    pub fn check(&self) -> Result<()> {
        self.0.check().map_err(Error::new)
    }
}

impl Grants {
    /// Asks to move PCI functions between drivers.
    pub fn pci(self, grant: Grant) -> Self {
        self.ask("pci", json!(grant.0))
    }
}

/// The function at an address such as `0000:3b:00.0`.
pub fn device(address: &str) -> FileResult<SysDevice> {
    SysDevice::at(&node::join(DEVICES, address))
}

/// A function's `vendor` or `device` ID, as a [`Grant`] has it. It is empty if the function has just gone.
pub fn id(function: &SysDevice, name: &str) -> FileResult<String> {
    let id = function.hex(name)?;
    Ok(id.map(|id| format!("{id:04x}")).unwrap_or_default())
}

/// Gives a device the function's IDs as `vendor` and `model`, and Kubernetes' standard attributes
/// for its address, root complex and NUMA node, by which a claim can match it with other devices.
pub fn describe(device: Device, function: &SysDevice) -> Result<Device> {
    let numa_node = function.numa_node()?;
    let device = device
        .attribute("vendor", id(function, "vendor")?)
        .attribute("model", id(function, "device")?)
        .attribute("resource.kubernetes.io/pciBusID", function.name())
        .optional_attribute("resource.kubernetes.io/pcieRoot", function.pcie_root())
        .optional_attribute("numaNode", numa_node)
        .optional_attribute("resource.kubernetes.io/numaNode", numa_node);
    Ok(numa_node.into_iter().fold(device, Device::numa_node))
}

/// The only driver that may take the function, if one is set.
pub fn driver_override(function: &SysDevice) -> FileResult<Option<String>> {
    let text = function.text("driver_override")?;
    Ok(text.filter(|text| !matches!(text.as_str(), "" | "(null)")))
}

/// Names the only driver that may take the function, or lets any take it again. It binds nothing.
pub fn set_override(address: &str, driver: Option<&str>) -> FileResult<()> {
    apply(address, Operation::SetOverride(driver))
}

/// Gives a function that has no driver to this one.
pub fn bind(address: &str, driver: &str) -> FileResult<()> {
    apply(address, Operation::Bind(driver))
}

/// Takes the function from its driver. A function with no driver is a success.
pub fn unbind(address: &str) -> FileResult<()> {
    apply(address, Operation::Unbind)
}

/// Lets the kernel choose a driver. This succeeds even if none takes the function.
pub fn probe(address: &str) -> FileResult<()> {
    apply(address, Operation::Probe)
}

/// Sets how many virtual functions a card has, in [`setup`](crate::Setup) only. The kernel goes from
/// one number to another only by way of zero.
pub fn set_function_count(address: &str, count: u32) -> FileResult<()> {
    apply(address, Operation::SetFunctionCount(count))
}
