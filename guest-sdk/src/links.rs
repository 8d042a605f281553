//! Moving the node's network links into pods. wasdra moves a link when the pod's sandbox starts,
//! and gives it back with its old name and settings when the pod ends.
//!
//! While a pod has a link, it is missing from [`LINKS`]. So `discover` must go on offering the
//! devices of the [ledger's claims](crate::ledger::other_claims).
//!
//! ```
//! use wasdra_sdk::links::{Grant, Link};
//! use wasdra_sdk::prelude::*;
//!
//! let grants = Grants::new().link(Grant::named("ens1f0v*").addresses(&["192.0.2.0/24".parse().unwrap()]));
//! let claim = Claim::of([Device::new("ens1f0v0")])
//!     .with_config(ConfigSource::Claim, json!({"interfaceName": "net1", "addresses": ["192.0.2.5/24"]}));
//! let held = &claim.devices[0];
//! let link = Link { name: "ens1f0v0".into(), settings: held.config()? };
//! let prepared = Prepared::new().link(held, link)?;
//! assert_eq!(prepared.all_edits().links()[0].interface_name(), "net1");
//! # Ok::<(), Error>(())
//! ```

use crate::more_edits::Attach;
pub use crate::shared::cidr::Cidr;
use crate::shared::links::{ALIAS_PREFIX, LinkGrant};
pub use crate::shared::links::{LINKS, Link, LinkSettings, Route};
use crate::sysfs::{self, SysDevice};
use crate::{
    AllocatedDevice, DeviceStatus, Edits, Error, Grants, Prepared, Result, json, node, pci,
    platform,
};

/// Which links a guest may move, and which addresses it may give them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant(LinkGrant);

impl Grant {
    /// The links whose names on the node match a [pattern](crate::glob).
    pub fn named(pattern: impl Into<String>) -> Self {
        Self(LinkGrant {
            name: Some(pattern.into()),
            ..LinkGrant::default()
        })
    }

    /// The links of these PCI functions.
    pub fn pci(functions: pci::Grant) -> Self {
        Self(LinkGrant {
            pci: Some(functions.0),
            ..LinkGrant::default()
        })
    }

    /// Adds ranges in which the links' addresses may lie. Without any, a link gets no address.
    pub fn addresses(mut self, ranges: &[Cidr]) -> Self {
        self.0.addresses.extend(ranges);
        self
    }

    /// Fails if wasdra would refuse the grant as malformed. Call it on what comes from settings.
    pub fn check(&self) -> Result<()> {
        self.0.check().map_err(Error::new)
    }
}

impl Grants {
    /// Asks to move links into pods.
    pub fn link(self, grant: Grant) -> Self {
        self.ask("links", json!(grant.0))
    }
}

impl LinkSettings {
    /// Fails, naming the setting, if wasdra would refuse these under a grant of `ranges`.
    pub fn validate(&self, ranges: &[Cidr]) -> Result<()> {
        self.check(ranges).map_err(Error::of_field)
    }
}

impl Edits {
    /// Moves a link into the container's pod. It needs [`Grants::link`], and the device plugin API
    /// cannot carry it. [`Prepared::link`] also reports the link in the claim's status.
    pub fn link(mut self, link: Link) -> Self {
        self.more.attach_links = Attach::LINKS;
        self.more.links.push(link);
        self
    }

    /// What was given to [`link`](Self::link).
    pub fn links(&self) -> &[Link] {
        &self.more.links
    }
}

impl Prepared {
    /// Moves a link into the pod that uses `device`, and reports it in the claim's `networkData`. To
    /// report the node's own hardware address, it needs `read` grants for [`LINKS`] and `/sys/devices`.
    pub fn link(self, device: &AllocatedDevice, link: Link) -> Result<Self> {
        let mut status = DeviceStatus::new().interface(link.interface_name());
        for address in &link.settings.addresses {
            status = status.ip(&address.to_string());
        }
        let own = || node::optional(sysfs::text(format!("{LINKS}/{}/address", link.name)));
        let given = link.settings.hardware_address.as_ref();
        if let Some(address) = given.map_or_else(own, |given| Ok(Some(given.to_lowercase())))? {
            status = status.hardware_address(&address);
        }
        Ok(self
            .device(device, Edits::new().link(link))
            .status(device, status))
    }
}

/// The links that are on the node now. It needs `read` grants for [`LINKS`] and `/sys/devices`.
///
/// A link that is on its way back from a pod is left out, since it may still have the pod's name.
pub fn on_node() -> Result<Vec<SysDevice>> {
    let mut links = Vec::new();
    for link in sysfs::devices(LINKS)? {
        match link.text("ifalias") {
            Ok(Some(alias)) if alias.starts_with(ALIAS_PREFIX) => {}
            // The kernel refuses the read while the link is leaving.
            Err(error) if error.cause.is_some() => {}
            alias => links.push(alias.map(|_| link)?),
        }
    }
    Ok(links)
}

/// The PCI function that a link belongs to, if it has one.
pub fn pci_function(link: &SysDevice) -> Option<SysDevice> {
    let address = crate::shared::links::pci_address(&link.path)?;
    std::iter::successors(link.parent(), SysDevice::parent).find(|above| above.name() == address)
}

/// For each name, why wasdra would refuse to move that link now, or `None` if it would not. Leave
/// such links out in `discover`, or their pods will be stuck.
pub fn obstacles(names: &[&str]) -> Result<Vec<Option<String>>> {
    platform::links::obstacles(names)
}
