//! The operator's settings.

use serde::{Deserialize, Serialize};
use wasdra_sdk::links::{self, Cidr};
use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub cards: Vec<CardSettings>,
    /// The ranges from which a claim may give a link addresses.
    #[serde(default)]
    pub addresses: Vec<Cidr>,
}

/// How a pod gets a function.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// As a VFIO device node.
    #[default]
    Vfio,
    /// As the network link that the function's own driver makes.
    Link,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CardSettings {
    pub vendor: Text,
    pub device: Text,
    #[serde(default, deserialize_with = "wasdra_sdk::settings::given")]
    pub address: Option<String>,
    pub functions: u16,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default, deserialize_with = "wasdra_sdk::settings::given")]
    driver: Option<String>,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        if self.cards.is_empty() {
            return Err(Error::setting("cards", "name at least one card"));
        }
        if !self.addresses.is_empty() && self.cards.iter().all(|card| card.mode != Mode::Link) {
            return Err(Error::setting(
                "addresses",
                "only a card with `mode: link` uses these",
            ));
        }
        for (index, card) in self.cards.iter().enumerate() {
            (card.check(&self.cards[..index]))
                .map_err(|error| error.within(&format!("cards[{index}]")))?;
        }
        Ok(())
    }
}

impl CardSettings {
    fn check(&self, earlier: &[Self]) -> Result<()> {
        self.grant().check()?;
        if self.mode == Mode::Link && self.driver.is_some() {
            return Err(Error::setting(
                "driver",
                "a link keeps its own driver; leave this out",
            ));
        }
        if !self.driver().contains("vfio") {
            let cause = "give vfio-pci or a vendor's variant of it, such as mlx5_vfio_pci";
            return Err(Error::setting("driver", cause));
        }
        let hides_this = |other: &Self| {
            (&other.vendor, &other.device) == (&self.vendor, &self.device)
                && (other.address.is_none() || other.address == self.address)
        };
        if let Some(index) = earlier.iter().position(hides_this) {
            bail!("cards[{index}] matches these cards already; put the narrower entry first");
        }
        Ok(())
    }

    pub fn grant(&self) -> pci::Grant {
        let grant = pci::Grant::ids(&*self.vendor, &*self.device);
        let grant = self.address.iter().fold(grant, pci::Grant::at);
        match self.mode {
            Mode::Vfio => grant.virtual_functions().driver(self.driver()),
            Mode::Link => grant.virtual_functions(),
        }
    }

    pub fn link_grant(&self, ranges: &[Cidr]) -> links::Grant {
        links::Grant::pci(self.grant()).addresses(ranges)
    }

    /// The VFIO driver.
    pub fn driver(&self) -> &str {
        self.driver.as_deref().unwrap_or("vfio-pci")
    }

    pub fn driver_folder(&self) -> String {
        node::join(pci::DRIVERS, self.driver())
    }
}
