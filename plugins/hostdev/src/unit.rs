//! What one match gives a container, and how it is named.

use std::collections::BTreeMap;

use serde::Serialize;
use wasdra_sdk::node::Metadata;
use wasdra_sdk::{Attribute, json, names};

use crate::hardware::Hardware;

const MAX_ATTRIBUTE_BYTES: usize = 64;
/// Leaves room in a 63-byte device ID for the hash and a copy's or replica's number.
const MAX_NAME_PREFIX: usize = 40;

/// The nodes and mounts that go into a container together.
#[derive(Default)]
pub struct Unit {
    /// The same for the same hardware, whatever its paths are today.
    pub identity: String,
    pub members: Vec<Member>,
    pub attributes: Attributes,
    /// Under VFIO, the functions that the container must know by address.
    pub pci_addresses: Vec<String>,
}

/// One node or mount. What is serialized makes up the fingerprint, which hosts have stored: a change
/// to it would keep running pods' containers from restarting after an upgrade.
#[derive(Serialize)]
pub struct Member {
    pub identity: String,
    /// On the node, with links resolved.
    pub path: String,
    pub container_path: String,
    pub access: Access,
    /// Whether other units have this member too.
    pub shared: bool,
    #[serde(skip)]
    pub source: Source,
    #[serde(skip)]
    pub metadata: Metadata,
}

/// The match that a member comes from: the member itself, a link to it, or a folder above it.
pub struct Source {
    pub path: String,
    pub container_path: String,
    pub hardware: Hardware,
}

#[derive(Serialize)]
pub enum Access {
    Node {
        permissions: String,
        numbers: (u32, u32),
    },
    Mount {
        writable: bool,
    },
}

impl Unit {
    pub fn name(&self, kind: &str) -> String {
        let prefix = &kind[..kind.len().min(MAX_NAME_PREFIX)];
        // Held claims know a device by this name, so the hash can never change.
        let hash = names::hash(format!("{kind} {} ", self.identity));
        format!("{prefix}-{:010x}", (hash ^ (hash >> 40)) & 0xff_ffff_ffff)
    }

    pub fn fingerprint(&self) -> String {
        let given = json!([self.members, self.pci_addresses]);
        format!("{:016x}", names::hash(given.to_string()))
    }

    pub fn hardware(&self) -> Vec<Hardware> {
        let members = self.members.iter();
        let mut all: Vec<_> = members.map(|m| m.source.hardware.clone()).collect();
        all.dedup();
        all
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        (self.own_nodes()).any(|ours| other.own_nodes().any(|theirs| ours == theirs))
    }

    /// The device nodes that no other unit has.
    pub fn own_nodes(&self) -> impl Iterator<Item = &str> {
        let is_own = |m: &&Member| !m.shared && matches!(m.access, Access::Node { .. });
        self.members.iter().filter(is_own).map(|m| m.path.as_str())
    }
}

#[derive(Clone, Default)]
pub struct Attributes(pub BTreeMap<&'static str, Attribute>);

impl Attributes {
    /// Sets a text attribute, cut to what the API server takes, unless it is empty.
    pub fn text(&mut self, name: &'static str, text: &str) {
        if !text.is_empty() {
            let text = &text[..text.floor_char_boundary(MAX_ATTRIBUTE_BYTES)];
            self.0.insert(name, text.into());
        }
    }

    pub fn number(&mut self, name: &'static str, number: Option<u32>) {
        self.0.extend(number.map(|number| (name, number.into())));
    }

    pub fn numa_node(&self) -> Option<u32> {
        match self.0.get("numaNode")? {
            Attribute::Int(node) => (*node).try_into().ok(),
            _ => None,
        }
    }

    /// Keeps only what is true of `other` as well.
    pub fn keep_common(&mut self, other: &Self) {
        self.0
            .retain(|name, value| other.0.get(name) == Some(value));
    }
}
