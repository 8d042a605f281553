//! A model of how Linux binds PCI functions to drivers. The tree itself holds its state.
//!
//! tests/hardware runs one script on this model and on a real kernel, and compares the two.

use std::collections::{BTreeMap, BTreeSet};

use super::super::links::LINKS;
use super::super::pci::{DEVICES, DRIVERS, check_address, check_driver, last_name};
use super::{Entry, Errno, Result, Schedule, Tree, refuse};

pub const GROUPS: &str = "/sys/kernel/iommu_groups";
pub const VFIO: &str = "/dev/vfio";
/// What `driver_override` reads as while it is unset.
pub const NO_OVERRIDE: &str = "(null)";
/// The kernel picks this number at boot.
const VFIO_MAJOR: u32 = 243;

/// The attributes that the model reads and that no write changes.
pub const READ_ONLY: [&str; 7] = [
    "vendor",
    "device",
    "class",
    "sriov_totalvfs",
    "sriov_offset",
    "sriov_stride",
    "sriov_vf_device",
];

/// What the kernel knows and sysfs does not show.
#[derive(Default)]
pub struct Hidden {
    /// The driver that takes each pair of vendor and device ID, as bound or as declared.
    pub drivers: BTreeMap<(String, String), String>,
    /// The functions whose override is the very text `(null)`, which keeps every driver off.
    pub null_overrides: BTreeSet<String>,
}

pub struct Bus<'a> {
    pub tree: &'a mut dyn Tree,
    pub hidden: &'a mut Hidden,
    pub schedule: &'a mut Schedule,
    pub node_delay_ms: u64,
}

impl Bus<'_> {
    /// Carries out a write, and says whether the file was one of the bus's.
    pub fn write(&mut self, path: &str, content: &str) -> Result<bool> {
        // A tree that lists no functions has no bus, only files that are named like its files.
        if !path.starts_with("/sys/") || self.tree.resolve(DEVICES)?.is_none() {
            return Ok(false);
        }
        let line = content.strip_suffix('\n').unwrap_or(content);
        match path.split('/').collect::<Vec<_>>()[..] {
            ["", "sys", "bus", "pci", "drivers_probe"] => {
                self.folder(line)?;
                self.probe(line)?;
            }
            ["", "sys", "bus", "pci", "drivers", driver, "bind"] => self.bind(line, driver)?,
            ["", "sys", "bus", "pci", "drivers", driver, "unbind"] => {
                self.folder(line)?;
                if self.link_name(line, "driver")?.as_deref() != Some(driver) {
                    return refuse(Errno::NoDevice);
                }
                self.unbind(line)?;
            }
            ["", "sys", .., address, name] if check_address(address).is_ok() => match name {
                "driver_override" => {
                    let driver = content.split('\n').next().filter(|name| !name.is_empty());
                    match driver {
                        Some(NO_OVERRIDE) => self.hidden.null_overrides.insert(address.into()),
                        _ => self.hidden.null_overrides.remove(address),
                    };
                    let text = format!("{}\n", driver.unwrap_or(NO_OVERRIDE));
                    self.tree.set(path, &Entry::File(text))?;
                }
                "sriov_numvfs" => self.set_function_count(address, line)?,
                _ if READ_ONLY.contains(&name) => return refuse(Errno::NoAccess),
                _ => return Ok(false),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn bind(&mut self, address: &str, driver: &str) -> Result<()> {
        self.folder(address)?;
        if self.matching_driver(address)?.as_deref() != Some(driver) {
            return refuse(Errno::NoDevice);
        }
        if self.link_name(address, "driver")?.is_some() {
            return refuse(Errno::Busy);
        }
        if !self.may_probe(address)? {
            return refuse(Errno::NoDevice);
        }
        self.attach(address, driver)
    }

    /// Finding no driver is no error.
    pub fn probe(&mut self, address: &str) -> Result<()> {
        if self.link_name(address, "driver")?.is_none()
            && self.may_probe(address)?
            && let Some(driver) = self.matching_driver(address)?
            && self.tree.resolve(&format!("{DRIVERS}/{driver}"))?.is_some()
            && (!is_vfio(&driver) || self.link_name(address, "iommu_group")?.is_some())
        {
            self.attach(address, &driver)?;
        }
        Ok(())
    }

    /// A card can keep drivers off those of its virtual functions that have no override.
    fn may_probe(&mut self, address: &str) -> Result<bool> {
        let autoprobe = self.attribute(address, "physfn/sriov_drivers_autoprobe")?;
        Ok(autoprobe != "0" || self.driver_override(address)?.is_some())
    }

    fn matching_driver(&mut self, address: &str) -> Result<Option<String>> {
        if let Some(driver) = self.driver_override(address)? {
            return Ok(check_driver(&driver).is_ok().then_some(driver));
        }
        let ids = self.ids(address)?;
        if !self.hidden.drivers.contains_key(&ids) {
            for other in self.tree.names(DEVICES)? {
                if self.ids(&other)? == ids {
                    self.learn_driver(&other)?;
                }
            }
        }
        Ok(self.hidden.drivers.get(&ids).cloned())
    }

    /// An override may have chosen the driver, and may have been changed since. VFIO's drivers are
    /// the ones that are bound in that way, so they teach nothing.
    fn learn_driver(&mut self, address: &str) -> Result<()> {
        if let Some(driver) = self.link_name(address, "driver")?
            && !is_vfio(&driver)
            && self.driver_override(address)?.as_ref() != Some(&driver)
        {
            let ids = self.ids(address)?;
            self.hidden.drivers.entry(ids).or_insert(driver);
        }
        Ok(())
    }

    fn attach(&mut self, address: &str, driver: &str) -> Result<()> {
        let folder = self.folder(address)?;
        let group = self.link_name(address, "iommu_group")?;
        if is_vfio(driver) {
            let Some(group) = group else {
                return refuse(Errno::Invalid);
            };
            let node = Entry::CharDevice(VFIO_MAJOR, group.parse().unwrap_or_default());
            let path = format!("{VFIO}/{group}");
            (self.schedule).add(self.tree, self.node_delay_ms, path, node)?;
        } else if let Some(name) = self.network_link(address)? {
            let link = format!("{folder}/net/{name}");
            let hardware_address = Entry::File("02:00:00:00:00:01\n".into());
            (self.tree).set(&format!("{link}/address"), &hardware_address)?;
            self.add_link(&format!("{LINKS}/{name}"), &link)?;
        }
        self.add_link(&format!("{folder}/driver"), &format!("{DRIVERS}/{driver}"))?;
        self.add_link(&format!("{DRIVERS}/{driver}/{address}"), &folder)
    }

    pub fn unbind(&mut self, address: &str) -> Result<()> {
        let Some(driver) = self.link_name(address, "driver")? else {
            return Ok(());
        };
        self.learn_driver(address)?;
        self.remove_functions(address)?;
        if let Some(name) = self.network_link(address)? {
            self.remove(&format!("{LINKS}/{name}"))?;
            self.remove(&format!("{DEVICES}/{address}/net/{name}"))?;
        }
        self.remove(&format!("{DEVICES}/{address}/driver"))?;
        self.remove(&format!("{DRIVERS}/{driver}/{address}"))?;

        // A group's node lasts while VFIO has any of its functions.
        let Some(group) = self.link_name(address, "iommu_group")? else {
            return Ok(());
        };
        for member in self.tree.names(&format!("{GROUPS}/{group}/devices"))? {
            if (self.link_name(&member, "driver")?).is_some_and(|driver| is_vfio(&driver)) {
                return Ok(());
            }
        }
        let node = format!("{VFIO}/{group}");
        self.schedule.pending.retain(|(_, path, _)| *path != node);
        self.remove(&node)
    }

    /// The name of the link that a network card's virtual function has while its own driver has it.
    fn network_link(&mut self, address: &str) -> Result<Option<String>> {
        let has_link = self.link_name(address, "physfn")?.is_some()
            && self.attribute(address, "class")?.starts_with("0x02");
        Ok(has_link.then(|| format!("vf{}", address.replace([':', '.'], ""))))
    }

    /// The function's own folder. The kernel refuses an address that no function has.
    pub fn folder(&mut self, address: &str) -> Result<String> {
        if check_address(address).is_ok()
            && let Some(folder) = self.tree.resolve(&format!("{DEVICES}/{address}"))?
        {
            return Ok(folder);
        }
        refuse(Errno::NoDevice)
    }

    /// An attribute's value, which is empty if the function lacks it.
    pub fn attribute(&mut self, address: &str, name: &str) -> Result<String> {
        let text = self.tree.text(&format!("{DEVICES}/{address}/{name}"))?;
        Ok(text.unwrap_or_default().trim().into())
    }

    pub fn link_name(&mut self, address: &str, link: &str) -> Result<Option<String>> {
        let target = self.tree.link(&format!("{DEVICES}/{address}/{link}"))?;
        Ok(target.map(|target| last_name(&target).into()))
    }

    fn driver_override(&mut self, address: &str) -> Result<Option<String>> {
        let driver = self.attribute(address, "driver_override")?;
        let is_set = !matches!(&*driver, "" | NO_OVERRIDE);
        Ok((is_set || self.hidden.null_overrides.contains(address)).then_some(driver))
    }

    fn ids(&mut self, address: &str) -> Result<(String, String)> {
        let vendor = self.attribute(address, "vendor")?;
        Ok((vendor, self.attribute(address, "device")?))
    }

    pub fn remove(&mut self, path: &str) -> Result<()> {
        self.tree.set(path, &Entry::Absent)
    }

    /// Links in sysfs are relative, and end with the target's own name.
    pub fn add_link(&mut self, path: &str, target: &str) -> Result<()> {
        let from: Vec<_> = path.split('/').collect();
        let to: Vec<_> = target.split('/').collect();
        let folders = from[..from.len() - 1].iter().zip(&to[..to.len() - 1]);
        let common = folders.take_while(|(a, b)| a == b).count();
        let text = "../".repeat(from.len() - 1 - common) + &to[common..].join("/");
        self.tree.set(path, &Entry::Link(text))
    }
}

/// Vendors' variants have names such as `mlx5_vfio_pci`.
fn is_vfio(driver: &str) -> bool {
    driver.contains("vfio")
}
