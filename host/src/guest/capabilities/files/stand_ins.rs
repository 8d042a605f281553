//! Device nodes in a made-up tree. Making real ones takes root, and git cannot hold them.
//!
//! A stand-in only changes what a guest is told. The runtime looks at the real node for itself.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::guest::runtime::bindings::node::{FileKind, Metadata};

/// A file at the top of a made-up tree that maps node paths to a [`StandIn`] each.
pub const STAND_INS_FILE: &str = ".wasdra-devices.json";

/// The kind of a device node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    Char,
    Block,
}

/// The device node that a regular file stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandIn {
    pub kind: DeviceKind,
    pub major: u32,
    pub minor: u32,
    #[serde(default = "owner_only")]
    pub mode: u32,
    #[serde(default)]
    pub uid: u32,
    #[serde(default)]
    pub gid: u32,
}

fn owner_only() -> u32 {
    0o600
}

impl StandIn {
    pub(super) fn metadata(&self) -> Metadata {
        let Self {
            kind,
            major,
            minor,
            mode,
            uid,
            gid,
        } = *self;
        let kind = match kind {
            DeviceKind::Char => FileKind::CharDevice,
            DeviceKind::Block => FileKind::BlockDevice,
        };
        Metadata {
            kind,
            size: 0,
            mode,
            uid,
            gid,
            major,
            minor,
        }
    }
}

pub fn read(root: &Path) -> Result<BTreeMap<String, StandIn>> {
    let path = root.join(STAND_INS_FILE);
    if root == Path::new("/") || !path.is_file() {
        return Ok(BTreeMap::new());
    }
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}
