//! A tree in which regular files may stand for device nodes. Making real ones takes root, and git
//! cannot hold them.
//!
//! This only changes what a guest is told. The container runtime looks at the real node for itself.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{DEVICES_FILE, KEEP_FILE, is_bookkeeping};
use crate::guest::capabilities::files::tree::{RealTree, Tree, describe};
use crate::guest::capabilities::paths::join_path;
use crate::guest::runtime::bindings::node::{FileKind, Metadata};
use crate::model::shared::reactions::Entry;
use crate::os::folder::absent_as_none;
use crate::os::sync::lock;

/// Any host root other than `/`. Without a list of devices, its files are taken as they are.
pub struct MadeUpTree {
    on_disk: RealTree,
    devices: Mutex<BTreeMap<String, FakeDevice>>,
}

impl MadeUpTree {
    pub fn open(on_disk: RealTree) -> Result<Self> {
        let path = on_disk.path.join(DEVICES_FILE);
        let read = || match absent_as_none(std::fs::read(&path))? {
            Some(list) => anyhow::Ok(serde_json::from_slice(&list)?),
            None => Ok(BTreeMap::new()),
        };
        let devices = read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            on_disk,
            devices: Mutex::new(devices),
        })
    }
}

impl Tree for MadeUpTree {
    fn on_disk(&self) -> &RealTree {
        &self.on_disk
    }

    fn describe(&self, path: &[String], found: &cap_std::fs::Metadata) -> Metadata {
        match lock(&self.devices).get(&join_path(path)) {
            Some(device) if found.is_file() => device.metadata(),
            _ => describe(found),
        }
    }

    fn add_device(&self, path: &[String], device: FakeDevice) -> io::Result<()> {
        let mut devices = lock(&self.devices);
        devices.insert(join_path(path), device);
        // The next host on this tree must find the node too.
        write_devices(&self.on_disk, &devices)
    }

    fn hides(&self, path: &[String]) -> bool {
        is_bookkeeping(path)
    }
}

/// Replaces the tree's list of device nodes in one step, since a host may be killed meanwhile.
pub fn write_devices(tree: &RealTree, devices: &BTreeMap<String, FakeDevice>) -> io::Result<()> {
    let staged = tree.path.join(KEEP_FILE);
    std::fs::write(&staged, serde_json::to_string_pretty(devices)? + "\n")?;
    std::fs::rename(staged, tree.path.join(DEVICES_FILE))
}

/// The device node that a regular file stands for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FakeDevice {
    kind: DeviceKind,
    major: u32,
    minor: u32,
    #[serde(default = "owner_only")]
    mode: u32,
    #[serde(default)]
    uid: u32,
    #[serde(default)]
    gid: u32,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DeviceKind {
    Char,
    Block,
}

fn owner_only() -> u32 {
    0o600
}

impl FakeDevice {
    /// A fake of the file, if the file is a device node.
    pub fn of(file: &Metadata) -> Option<Self> {
        let kind = match file.kind {
            FileKind::CharDevice => DeviceKind::Char,
            FileKind::BlockDevice => DeviceKind::Block,
            _ => return None,
        };
        Some(Self {
            kind,
            major: file.major,
            minor: file.minor,
            mode: file.mode & 0o777,
            uid: file.uid,
            gid: file.gid,
        })
    }

    /// A fake of what an effect makes, if that is a device node.
    pub fn declared(entry: &Entry) -> Option<Self> {
        let (kind, major, minor) = match *entry {
            Entry::CharDevice(major, minor) => (DeviceKind::Char, major, minor),
            Entry::BlockDevice(major, minor) => (DeviceKind::Block, major, minor),
            _ => return None,
        };
        Some(Self {
            kind,
            major,
            minor,
            mode: owner_only(),
            uid: 0,
            gid: 0,
        })
    }

    pub fn metadata(&self) -> Metadata {
        Metadata {
            kind: match self.kind {
                DeviceKind::Char => FileKind::CharDevice,
                DeviceKind::Block => FileKind::BlockDevice,
            },
            size: 0,
            mode: self.mode,
            uid: self.uid,
            gid: self.gid,
            major: self.major,
            minor: self.minor,
        }
    }
}
