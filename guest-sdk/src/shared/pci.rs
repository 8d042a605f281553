//! The `pci` grant: which operations it allows, and which write to sysfs carries each one out.

use serde::{Deserialize, Serialize};

/// Holds a link to each PCI function, named by its address.
pub const DEVICES: &str = "/sys/bus/pci/devices";
/// Holds a folder for each PCI driver that is loaded.
pub const DRIVERS: &str = "/sys/bus/pci/drivers";
/// Takes the address of a function for which the kernel should find a driver.
pub const PROBE: &str = "/sys/bus/pci/drivers_probe";

/// One entry of the `pci` grant. A function must match every field that is set.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
pub struct PciGrant {
    /// The vendor's ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<String>,
    /// The device's ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// The function's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Whether the grant covers the virtual functions of a match, and not the match itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub virtual_functions: bool,
    /// The drivers that the guest may choose.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<String>,
}

impl PciGrant {
    /// Says what is wrong with the grant, if anything.
    pub fn check(&self) -> Result<(), String> {
        if self.vendor.is_none() && (self.address.is_none() || self.device.is_some()) {
            return Err("give `vendor` with or without `device`, or give `address`".into());
        }
        self.vendor.iter().try_for_each(|id| check_id(id))?;
        self.device.iter().try_for_each(|id| check_id(id))?;
        self.address.iter().try_for_each(|at| check_address(at))?;
        self.drivers.iter().try_for_each(|name| check_driver(name))
    }

    /// Whether this grant allows all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let covers = |ours: &Option<String>, theirs| ours.is_none() || ours == theirs;
        self.check().is_ok()
            && covers(&self.vendor, &other.vendor)
            && covers(&self.device, &other.device)
            && covers(&self.address, &other.address)
            && self.virtual_functions == other.virtual_functions
            && other.drivers.iter().all(|name| self.drivers.contains(name))
    }
}

/// What a guest can do to one PCI function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation<'a> {
    /// Names the only driver that may take the function, or lets any take it again.
    SetOverride(Option<&'a str>),
    /// Gives the function to this driver.
    Bind(&'a str),
    /// Takes the function from its driver.
    Unbind,
    /// Lets the kernel choose a driver.
    Probe,
    /// Sets how many virtual functions a card has.
    SetFunctionCount(u32),
}

/// Reads sysfs on wasdra's own behalf, whatever the guest may read. An absent file is `None`.
pub trait Sysfs {
    /// Why a file could not be read.
    type Error;
    /// A file's text.
    fn text(&self, path: &str) -> Result<Option<String>, Self::Error>;
    /// A symbolic link's text.
    fn link(&self, path: &str) -> Result<Option<String>, Self::Error>;
}

impl Operation<'_> {
    /// Refuses arguments that would lead anywhere but to the intended file.
    pub fn check(self, address: &str) -> Result<(), String> {
        check_address(address)?;
        self.driver().into_iter().try_for_each(check_driver)
    }

    /// Refuses the operation in a call that may not make it.
    pub fn check_call(self, may_change: bool, is_setup: bool) -> Result<(), &'static str> {
        match self {
            _ if !may_change => Err("the node may be changed only in prepare, unprepare and setup"),
            Self::SetFunctionCount(_) if !is_setup => Err("only setup may do that"),
            _ => Ok(()),
        }
    }

    /// The narrowest grants that allow the operation. Any one of them is enough.
    pub fn needs<S: Sysfs>(self, address: &str, sysfs: &S) -> Result<Vec<PciGrant>, S::Error> {
        let exactly = |address: &str, virtual_functions| {
            let id = |name| {
                let text = sysfs.text(&format!("{DEVICES}/{address}/{name}"))?;
                Ok(text.map(|text| text.trim().trim_start_matches("0x").to_owned()))
            };
            Ok(PciGrant {
                vendor: id("vendor")?,
                device: id("device")?,
                address: Some(address.into()),
                virtual_functions,
                drivers: self.driver().into_iter().map(String::from).collect(),
            })
        };
        if let Self::SetFunctionCount(_) = self {
            return Ok(vec![exactly(address, true)?]);
        }
        let mut grants = vec![exactly(address, false)?];
        if let Some(card) = sysfs.link(&format!("{DEVICES}/{address}/physfn"))? {
            grants.push(exactly(last_name(&card), true)?);
        }
        Ok(grants)
    }

    /// Why the operation is denied. It names no IDs, since the guest may be unable to read them.
    pub fn denial(self, address: &str) -> String {
        let rest = match (self, self.driver()) {
            (Self::SetFunctionCount(_), _) => ", virtualFunctions: true".into(),
            (_, Some(driver)) => format!(", drivers: [{driver}]"),
            (_, None) => String::new(),
        };
        format!("no `pci` grant allows it; this would: {{address: \"{address}\"{rest}}}")
    }

    /// The file to write and its content, or nothing if the function is unbound already.
    pub fn write<S: Sysfs>(
        self,
        address: &str,
        sysfs: &S,
    ) -> Result<Option<(String, String)>, S::Error> {
        let folder = format!("{DEVICES}/{address}");
        Ok(Some(match self {
            Self::SetOverride(driver) => (
                format!("{folder}/driver_override"),
                format!("{}\n", driver.unwrap_or_default()),
            ),
            Self::Bind(driver) => (format!("{DRIVERS}/{driver}/bind"), address.into()),
            Self::Unbind => match sysfs.link(&format!("{folder}/driver"))? {
                Some(link) => (
                    format!("{DRIVERS}/{}/unbind", last_name(&link)),
                    address.into(),
                ),
                None => return Ok(None),
            },
            Self::Probe => (PROBE.into(), address.into()),
            Self::SetFunctionCount(count) => (format!("{folder}/sriov_numvfs"), count.to_string()),
        }))
    }

    /// What the operation does, to stand between "cannot" and an address.
    pub fn verb(self) -> &'static str {
        match self {
            Self::SetOverride(_) => "set the driver override of",
            Self::Bind(_) => "bind",
            Self::Unbind => "unbind",
            Self::Probe => "probe",
            Self::SetFunctionCount(_) => "set the number of virtual functions of",
        }
    }

    fn driver(&self) -> Option<&str> {
        match *self {
            Self::SetOverride(driver) => driver,
            Self::Bind(driver) => Some(driver),
            _ => None,
        }
    }
}

/// The last component of a path.
pub fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_hex(text: &str, digits: std::ops::RangeInclusive<usize>) -> bool {
    digits.contains(&text.len()) && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

/// Accepts a vendor's or a device's ID.
pub fn check_id(id: &str) -> Result<(), String> {
    match is_hex(id, 4..=4) {
        true => Ok(()),
        false => Err("an ID is four lower-case hex digits, as in \"10c9\"".into()),
    }
}

/// Accepts an address as the kernel writes it.
pub fn check_address(address: &str) -> Result<(), String> {
    let is_valid = || {
        let (domain, rest) = address.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (slot, function) = rest.split_once('.')?;
        let is_hex = is_hex(domain, 4..=8) && is_hex(bus, 2..=2) && is_hex(slot, 2..=2);
        Some(is_hex && matches!(function.as_bytes(), [b'0'..=b'7']))
    };
    match is_valid() {
        Some(true) => Ok(()),
        _ => Err("an address is written in full and in lower case, as in \"0000:3b:00.0\"".into()),
    }
}

/// Accepts a driver's name.
pub fn check_driver(name: &str) -> Result<(), String> {
    let is_allowed = |b: u8| b.is_ascii_alphanumeric() || b"-_".contains(&b);
    match (1..=64).contains(&name.len()) && name.bytes().all(is_allowed) {
        true => Ok(()),
        false => Err("a driver's name is up to 64 letters, digits, - and _, as in vfio-pci".into()),
    }
}
