//! The operator's settings.

use serde::Deserialize;
use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub cards: Vec<CardSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CardSettings {
    pub vendor: Text,
    pub device: Text,
    #[serde(default, deserialize_with = "wasdra_sdk::settings::given")]
    pub address: Option<String>,
    pub functions: u16,
    #[serde(default = "vfio_pci")]
    pub driver: String,
}

fn vfio_pci() -> String {
    "vfio-pci".into()
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        if self.cards.is_empty() {
            return Err(Error::setting("cards", "name at least one card"));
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
        if !self.driver.contains("vfio") {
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
        grant.virtual_functions().driver(&self.driver)
    }

    pub fn driver_folder(&self) -> String {
        node::join(pci::DRIVERS, &self.driver)
    }
}
