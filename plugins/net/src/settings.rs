//! The operator's settings.

use serde::{Deserialize, Deserializer, de};
use wasdra_sdk::links::{self, Cidr, Grant};
use wasdra_sdk::prelude::*;
use wasdra_sdk::sysfs::SysDevice;
use wasdra_sdk::{glob, pci, settings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    links: Vec<Match>,
    /// The ranges from which a claim may give its link addresses.
    #[serde(default)]
    pub addresses: Vec<Cidr>,
}

enum Match {
    Name(String),
    Pci(PciMatch),
}

/// It has both IDs, or an address, or all three.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct PciMatch {
    #[serde(deserialize_with = "settings::given")]
    vendor: Option<Text>,
    #[serde(deserialize_with = "settings::given")]
    device: Option<Text>,
    #[serde(deserialize_with = "settings::given")]
    address: Option<String>,
}

const MATCH_FORMS: &str =
    "give a link's name, or a PCI function's `vendor` and `device`, or its `address`";

impl<'de> Deserialize<'de> for Match {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(pattern) => Ok(Self::Name(pattern)),
            fields @ Value::Object(_) => {
                (settings::from_value(&fields).map(Self::Pci)).map_err(de::Error::custom)
            }
            _ => Err(de::Error::custom(MATCH_FORMS)),
        }
    }
}

impl Settings {
    /// A grant for each entry of `links`. It fails on an entry that is malformed.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        if self.links.is_empty() {
            return Err(Error::setting("links", "name at least one link"));
        }
        let grant = |(index, entry): (usize, &Match)| {
            let grant = entry
                .grant()
                .and_then(|grant| grant.check().map(|()| grant));
            let grant = grant.map_err(|error| error.within(&format!("links[{index}]")))?;
            Ok(grant.addresses(&self.addresses))
        };
        self.links.iter().enumerate().map(grant).collect()
    }

    pub fn matches(&self, link: &SysDevice) -> Result<bool> {
        for entry in &self.links {
            if entry.matches(link)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Match {
    fn grant(&self) -> Result<Grant> {
        let wanted = match self {
            Self::Name(pattern) => return Ok(Grant::named(pattern)),
            Self::Pci(wanted) => wanted,
        };
        Ok(Grant::pci(
            match (&wanted.vendor, &wanted.device, &wanted.address) {
                (Some(vendor), Some(device), address) => {
                    (address.iter()).fold(pci::Grant::ids(&**vendor, &**device), pci::Grant::at)
                }
                (None, None, Some(address)) => pci::Grant::address(address),
                _ => return Err(Error::new(MATCH_FORMS)),
            },
        ))
    }

    fn matches(&self, link: &SysDevice) -> Result<bool> {
        let (wanted, function) = match (self, links::pci_function(link)) {
            (Self::Name(pattern), _) => return Ok(glob::matches(pattern, link.name())),
            (Self::Pci(wanted), Some(function)) => (wanted, function),
            (Self::Pci(_), None) => return Ok(false),
        };
        let (vendor, device) = (pci::id(&function, "vendor")?, pci::id(&function, "device")?);
        Ok(wanted.vendor.iter().all(|id| id.0 == vendor)
            && wanted.device.iter().all(|id| id.0 == device)
            && wanted.address.iter().all(|at| at == function.name()))
    }
}
