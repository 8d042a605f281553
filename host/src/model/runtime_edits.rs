//! What CDI cannot carry, and so goes through the container runtime's NRI: CPUs and network links.
//!
//! NRI does not say which claims a container has. So each entry has an environment variable, which
//! the claim's CDI file sets in exactly the containers that use the entry's device.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use super::shared::cidr::Cidr;
pub use super::shared::cpus::{CpuSet, Pinning};
pub use super::shared::links::Link;
use super::{ClaimUid, Digest, DriverName};

/// The CPUs and links of one claim.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeEdits {
    pub cpus: Vec<PinnedCpus>,
    pub links: Vec<LentLink>,
}

impl RuntimeEdits {
    pub fn is_empty(&self) -> bool {
        self.cpus.is_empty() && self.links.is_empty()
    }

    pub fn pinnings(&self) -> impl Iterator<Item = &Pinning> {
        self.cpus.iter().map(|pinned| &pinned.pinning)
    }
}

/// Stands for one driver's part of a claim, in variables' names and in links' aliases.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClaimTag(String);

impl ClaimTag {
    pub fn new(driver: &DriverName, uid: &ClaimUid) -> Self {
        Self(Digest::of(format!("{driver}/{uid}")).short().to_uppercase())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// How the names of the claim's variables for CPUs begin. Their values list the CPUs.
    pub fn cpus_prefix(&self) -> String {
        format!("WASDRA_CPUS_{}_", self.0)
    }

    /// How the names of its variables for links begin. Their values list the names in the pod.
    pub fn links_prefix(&self) -> String {
        format!("WASDRA_LINKS_{}_", self.0)
    }
}

/// A pinning, for the containers that have `variable`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PinnedCpus {
    pub variable: String,
    pub pinning: Pinning,
}

/// A link, for the pod whose containers have `variable`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LentLink {
    pub variable: String,
    pub link: Link,
    /// Absent on a simulated node, where no link moves.
    pub original: Option<OriginalLink>,
}

/// A link as the node had it. The kernel forgets its addresses and routes when it leaves.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OriginalLink {
    pub name: String,
    pub hardware: LinkHardware,
    /// In hexadecimal.
    pub hardware_address: String,
    pub mtu: u32,
    pub is_up: bool,
    pub alias: String,
    pub addresses: Vec<NodeAddress>,
    pub routes: Vec<NodeRoute>,
}

/// What a pod cannot change about a link. What the kernel does not tell is empty.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkHardware {
    /// Such as `veth`. A physical link has none.
    pub kind: String,
    /// In hexadecimal.
    pub permanent_address: String,
    /// The device that it belongs to, such as a PCI address.
    pub parent: String,
}

/// An address of a link. The numbers are those of rtnetlink(7).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeAddress {
    pub address: Cidr,
    pub peer: Option<IpAddr>,
    pub broadcast: Option<IpAddr>,
    pub label: Option<String>,
    pub scope: u8,
    pub flags: u32,
}

/// A route by way of a link. The numbers are those of rtnetlink(7).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeRoute {
    pub destination: Cidr,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub metric: Option<u32>,
    pub table: u32,
    pub protocol: u8,
    pub scope: u8,
    pub flags: u32,
    pub tos: u8,
    /// The prefix length of the senders that it is limited to.
    pub from_prefix: u8,
    /// Its other attributes, such as an MTU, each with its number and its value in hexadecimal.
    pub attributes: Vec<(u16, String)>,
}
