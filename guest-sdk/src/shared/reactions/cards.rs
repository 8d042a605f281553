//! How PCI functions come and go in the model: declared cards, and their virtual functions.

use super::super::pci::{DEVICES, DRIVERS, PROBE, check_address};
use super::bus::{Bus, GROUPS, NO_OVERRIDE, READ_ONLY, VFIO};
use super::declared::Card;
use super::{Entry, Errno, Result, refuse};

impl Bus<'_> {
    /// Loads the card's drivers and VFIO, and adds the card unless the tree has its address.
    pub fn plug(&mut self, card: &Card) -> Result<()> {
        let vendor = format!("0x{}", card.vendor);
        self.load_driver("vfio-pci")?;
        self.add_if_absent(&format!("{VFIO}/vfio"), &Entry::CharDevice(10, 196))?;
        self.add_if_absent(PROBE, &Entry::File(String::new()))?;
        for (device, driver) in card.models() {
            if let Some(driver) = driver {
                self.load_driver(driver)?;
                let ids = (vendor.clone(), format!("0x{device}"));
                self.hidden.drivers.insert(ids, driver.into());
            }
        }
        let address = &card.address;
        if self
            .tree
            .resolve(&format!("{DEVICES}/{address}"))?
            .is_some()
        {
            return Ok(());
        }

        let mut attributes = vec![
            ("vendor", vendor),
            ("device", format!("0x{}", card.device)),
            ("class", "0x020000".into()),
            ("numa_node", "-1".into()),
        ];
        if let Some(functions) = &card.functions {
            attributes.extend([
                ("sriov_totalvfs", functions.total.to_string()),
                ("sriov_numvfs", "0".into()),
                ("sriov_offset", "128".into()),
                ("sriov_stride", "2".into()),
                ("sriov_vf_device", functions.device.clone()),
                ("sriov_drivers_autoprobe", "1".into()),
            ]);
        }
        let folder = format!("/sys/devices/pci0000:00/{address}");
        self.add_function(&folder, address, &attributes, true)?;
        self.probe(address)
    }

    fn load_driver(&mut self, driver: &str) -> Result<()> {
        let empty = Entry::File(String::new());
        self.add_if_absent(&format!("{DRIVERS}/{driver}/bind"), &empty)?;
        self.add_if_absent(&format!("{DRIVERS}/{driver}/unbind"), &empty)
    }

    fn add_if_absent(&mut self, path: &str, entry: &Entry) -> Result<()> {
        match self.tree.resolve(path)? {
            Some(_) => Ok(()),
            None => self.tree.set(path, entry),
        }
    }

    /// Carries out a write to `sriov_numvfs`, with the kernel's checks in the kernel's order.
    pub fn set_function_count(&mut self, card: &str, content: &str) -> Result<()> {
        let Ok(count) = content.parse::<u16>() else {
            return refuse(Errno::Invalid);
        };
        let present = self.number(card, "sriov_numvfs")?;
        if count > self.number(card, "sriov_totalvfs")? {
            return refuse(Errno::OutOfRange);
        }
        if count == present {
            return Ok(());
        }
        if self.link_name(card, "driver")?.is_none() {
            return refuse(Errno::NotFound);
        }
        if count == 0 {
            return self.remove_functions(card);
        }
        if present != 0 {
            return refuse(Errno::Busy);
        }
        (0..count).try_for_each(|index| self.add_virtual_function(card, index))?;
        self.store_count(card, count)
    }

    fn add_virtual_function(&mut self, card: &str, index: u16) -> Result<()> {
        let offset = self.number(card, "sriov_offset")?.max(1);
        let stride = self.number(card, "sriov_stride")?.max(1);
        let distance = u32::from(offset) + u32::from(stride) * u32::from(index);
        let Some(address) = address_after(card, distance) else {
            return refuse(Errno::OutOfRange);
        };
        let device = format!("0x{:0>4}", self.attribute(card, "sriov_vf_device")?);
        let mut attributes = vec![("device", device)];
        for name in ["vendor", "class", "numa_node"] {
            attributes.push((name, self.attribute(card, name)?));
        }
        attributes.retain(|(_, value)| !value.is_empty());

        let card_folder = self.folder(card)?;
        let (parent, _) = card_folder.rsplit_once('/').unwrap_or_default();
        let folder = format!("{parent}/{address}");
        let has_iommu = self.link_name(card, "iommu_group")?.is_some();
        self.add_function(&folder, &address, &attributes, has_iommu)?;
        self.add_link(&format!("{folder}/physfn"), &card_folder)?;
        self.add_link(&format!("{card_folder}/virtfn{index}"), &folder)?;
        self.probe(&address)
    }

    fn add_function(
        &mut self,
        folder: &str,
        address: &str,
        attributes: &[(&str, String)],
        has_iommu: bool,
    ) -> Result<()> {
        self.hidden.null_overrides.remove(address);
        let no_override = ("driver_override", NO_OVERRIDE.into());
        for (name, value) in attributes.iter().chain([&no_override]) {
            let file = Entry::File(format!("{value}\n"));
            self.tree.set(&format!("{folder}/{name}"), &file)?;
        }
        let on_bus = format!("{DEVICES}/{address}");
        // A tree that was written by hand may hold the folders themselves there.
        if on_bus != folder {
            self.add_link(&on_bus, folder)?;
        }
        if has_iommu {
            let taken = self.tree.names(GROUPS)?;
            let free = (0..taken.len()).find(|number| !taken.contains(&number.to_string()));
            let group = format!("{GROUPS}/{}", free.unwrap_or(taken.len()));
            self.add_link(&format!("{group}/devices/{address}"), folder)?;
            self.add_link(&format!("{folder}/iommu_group"), &group)?;
        }
        Ok(())
    }

    /// Removes the virtual functions of a card, whatever drivers they have.
    pub fn remove_functions(&mut self, card: &str) -> Result<()> {
        let count = self.number(card, "sriov_numvfs")?;
        // A virtual function has none of its own, even if a malformed tree says so.
        if count == 0 || self.link_name(card, "physfn")?.is_some() {
            return Ok(());
        }
        self.store_count(card, 0)?;
        for link in (0..count).map(|index| format!("virtfn{index}")) {
            let Some(address) = self.link_name(card, &link)? else {
                continue;
            };
            self.unbind(&address)?;
            if let Some(group) = self.link_name(&address, "iommu_group")? {
                self.remove(&format!("{GROUPS}/{group}/devices/{address}"))?;
                if (self.tree.names(&format!("{GROUPS}/{group}/devices"))?).is_empty() {
                    self.remove(&format!("{GROUPS}/{group}"))?;
                }
            }
            let folder = self.folder(&address)?;
            self.remove(&format!("{DEVICES}/{card}/{link}"))?;
            self.remove(&format!("{DEVICES}/{address}"))?;
            self.remove(&folder)?;
        }
        Ok(())
    }

    /// Looks at the files that the model may need for this function, and changes nothing.
    pub fn look_at(&mut self, address: &str) -> Result<()> {
        let changing = ["driver_override", "sriov_numvfs", "sriov_drivers_autoprobe"];
        for name in READ_ONLY.iter().chain(&changing) {
            self.attribute(address, name)?;
        }
        let mut paths = vec![PROBE.to_owned(), format!("{VFIO}/vfio")];
        let driver = self.link_name(address, "driver")?;
        for driver in driver.as_deref().into_iter().chain(["vfio-pci"]) {
            let files = ["bind", "unbind", address];
            paths.extend(files.map(|name| format!("{DRIVERS}/{driver}/{name}")));
        }
        let files = ["physfn".into(), format!("iommu_group/devices/{address}")];
        paths.extend(files.map(|name| format!("{DEVICES}/{address}/{name}")));
        (paths.iter()).try_for_each(|path| self.tree.resolve(path).map(drop))
    }

    fn store_count(&mut self, card: &str, count: u16) -> Result<()> {
        let path = format!("{DEVICES}/{card}/sriov_numvfs");
        self.tree.set(&path, &Entry::File(format!("{count}\n")))
    }

    /// An attribute that the function lacks counts as zero.
    fn number(&mut self, address: &str, name: &str) -> Result<u16> {
        Ok(self.attribute(address, name)?.parse().unwrap_or(0))
    }
}

/// Bus, slot and function together are a number of 16 bits, from which virtual functions count on.
fn address_after(address: &str, distance: u32) -> Option<String> {
    check_address(address).ok()?;
    let mut parts = address.split([':', '.']);
    let domain = parts.next()?;
    let mut next = || u32::from_str_radix(parts.next()?, 16).ok();
    let number = (next()? << 8 | next()? << 3 | next()?).checked_add(distance)?;
    let (bus, slot, function) = (number >> 8, number >> 3 & 0x1f, number & 7);
    (bus <= 0xff).then(|| format!("{domain}:{bus:02x}:{slot:02x}.{function}"))
}
