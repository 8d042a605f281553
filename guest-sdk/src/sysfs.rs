//! Reading sysfs. Entries of `/sys/class` and `/sys/bus` are links into `/sys/devices`, so a
//! guest needs a read grant for both ends.
//!
//! ```
//! # use wasdra_sdk::{prelude::*, testing::FakeNode};
//! let card = "/sys/devices/pci0000:00/0000:00:02.0";
//! FakeNode::new()
//!     .file(format!("{card}/vendor"), "0x8086\n")
//!     .file(format!("{card}/numa_node"), "-1\n")
//!     .symlink(format!("{card}/driver"), "../../../bus/pci/drivers/i915")
//!     .symlink("/sys/bus/pci/devices/0000:00:02.0", card);
//!
//! let found = sysfs::devices("/sys/bus/pci/devices")?;
//! assert_eq!(found[0].name(), "0000:00:02.0");
//! assert_eq!(found[0].hex("vendor")?, Some(0x8086));
//! assert_eq!(found[0].link_name("driver")?.as_deref(), Some("i915"));
//! assert_eq!(found[0].numa_node()?, None);
//! # Ok::<(), Error>(())
//! ```

use std::str::FromStr;

use crate::node::{self, ErrorKind, FileError, FileKind, FileResult};

/// Reads a file without the white space around its value.
pub fn text(path: impl AsRef<str>) -> FileResult<String> {
    Ok(node::read_text(path)?.trim().into())
}

/// The devices in a folder such as `/sys/class/net`, with their links resolved. A missing folder
/// has none, and a device that is unplugged meanwhile is left out.
pub fn devices(folder: &str) -> FileResult<Vec<SysDevice>> {
    let mut devices = Vec::new();
    for entry in node::optional(node::list(folder))?.unwrap_or_default() {
        if matches!(entry.kind, FileKind::Symlink | FileKind::Directory) {
            let path = node::join(folder, &entry.name);
            devices.extend(node::optional(SysDevice::at(&path))?);
        }
    }
    Ok(devices)
}

/// A device's folder. An attribute that it lacks reads as `None`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SysDevice {
    /// The folder, with no link in it.
    pub path: String,
}

impl SysDevice {
    /// The device that `path` leads to.
    pub fn at(path: &str) -> FileResult<Self> {
        node::resolve(path).map(|path| Self { path })
    }

    /// The kernel's name for the device.
    pub fn name(&self) -> &str {
        node::file_name(&self.path)
    }

    /// The folder above, up to but without `/sys/devices`.
    pub fn parent(&self) -> Option<Self> {
        let path = node::parent(&self.path).filter(|path| path.starts_with("/sys/devices/"))?;
        Some(Self { path: path.into() })
    }

    /// An attribute as text.
    pub fn text(&self, attribute: &str) -> FileResult<Option<String>> {
        node::optional(text(node::join(&self.path, attribute)))
    }

    /// An attribute as a decimal number.
    pub fn number<T: FromStr>(&self, attribute: &str) -> FileResult<Option<T>> {
        self.parse(attribute, |text| text.parse().ok())
    }

    /// An attribute as a hexadecimal number, with or without `0x`.
    pub fn hex(&self, attribute: &str) -> FileResult<Option<u32>> {
        self.parse(attribute, |text| {
            u32::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
        })
    }

    /// The name that a link such as `driver`, `subsystem` or `iommu_group` points to.
    pub fn link_name(&self, link: &str) -> FileResult<Option<String>> {
        let target = node::optional(node::read_link(node::join(&self.path, link)))?;
        Ok(target.map(|target| node::file_name(&target).into()))
    }

    /// One value of the `uevent` file, such as `DEVNAME`.
    pub fn uevent(&self, key: &str) -> FileResult<Option<String>> {
        let uevent = self.text("uevent")?.unwrap_or_default();
        let mut lines = uevent.lines();
        Ok(lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.into())))
    }

    /// The NUMA node of the device or of its nearest parent that has one.
    pub fn numa_node(&self) -> FileResult<Option<u32>> {
        for device in std::iter::successors(Some(self.clone()), Self::parent) {
            if let Some(node) = device.number::<i32>("numa_node")? {
                // The kernel writes -1 where it does not know.
                return Ok(node.try_into().ok());
            }
        }
        Ok(None)
    }

    /// The PCIe root complex above the device, such as `pci0000:00`, if there is one.
    pub fn pcie_root(&self) -> Option<&str> {
        (self.path.split('/')).find(|name| name.starts_with("pci") && name.contains(':'))
    }

    fn parse<T>(&self, attribute: &str, parse: fn(&str) -> Option<T>) -> FileResult<Option<T>> {
        let Some(text) = self.text(attribute)? else {
            return Ok(None);
        };
        parse(&text).map(Some).ok_or_else(|| {
            let path = node::join(&self.path, attribute);
            FileError::new(
                ErrorKind::Other,
                &path,
                &format!("`{text}` is not a number"),
            )
        })
    }
}
