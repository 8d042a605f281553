//! The cards that the settings match, and the number of their virtual functions.

use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;
use wasdra_sdk::sysfs::SysDevice;

use crate::offer::Function;
use crate::settings::{CardSettings, Settings};

pub struct Card<'a> {
    pub folder: SysDevice,
    /// The first entry that matches.
    pub settings: &'a CardSettings,
}

pub fn find(settings: &Settings) -> Result<Vec<Card<'_>>> {
    let mut cards = Vec::new();
    for folder in sysfs::devices(pci::DEVICES)? {
        let ids = (pci::id(&folder, "vendor")?, pci::id(&folder, "device")?);
        let found = settings.cards.iter().find(|card| {
            (&card.vendor.0, &card.device.0) == (&ids.0, &ids.1)
                && card.address.as_ref().is_none_or(|at| at == folder.name())
        });
        // Some cards give their virtual functions their own IDs.
        if let Some(settings) = found
            && folder.link_name("physfn")?.is_none()
        {
            cards.push(Card { folder, settings });
        }
    }
    Ok(cards)
}

/// Gives each card as many functions as the settings say. A card that cannot have them is passed over,
/// unless all are so. While a card that must change is in use, none changes, and the host tries again.
pub fn resize_all(cards: &[Card], in_use: &[Claim]) -> Result<()> {
    let (mut changing, mut obstacles) = (Vec::new(), Vec::new());
    for card in cards {
        let (address, present) = (card.folder.name(), card.count()?);
        if present == card.settings.functions {
            continue;
        }
        if let Some(obstacle) = card.obstacle()? {
            obstacles.push(obstacle);
        } else if let Some(user) = card.user(in_use)? {
            bail!("{address} keeps its {present} virtual functions while {user}");
        } else {
            changing.push(card);
        }
    }
    if !cards.is_empty() && obstacles.len() == cards.len() {
        bail!("{}", obstacles.join("; "));
    }
    obstacles.into_iter().for_each(log::warn);
    let results: Vec<_> = changing.iter().map(|card| card.resize()).collect();
    results.into_iter().collect()
}

impl Card<'_> {
    pub fn count(&self) -> Result<u16> {
        Ok(self.folder.number("sriov_numvfs")?.unwrap_or(0))
    }

    /// The virtual functions, each with its number on the card.
    pub fn functions(&self) -> Result<Vec<(u16, SysDevice)>> {
        let mut functions = Vec::new();
        for index in 0..self.count()? {
            let link = format!("{}/virtfn{index}", self.folder.path);
            functions.extend(node::optional(SysDevice::at(&link))?.map(|found| (index, found)));
        }
        Ok(functions)
    }

    /// Why the card cannot have as many functions as the settings say, if it cannot.
    fn obstacle(&self) -> Result<Option<String>> {
        let (address, wanted) = (self.folder.name(), self.settings.functions);
        let most: u16 = self.folder.number("sriov_totalvfs")?.unwrap_or(0);
        Ok(if wanted > most {
            Some(format!(
                "{address} can have {most} virtual functions, not {wanted}; lower `functions`, or turn SR-IOV on in the firmware"
            ))
        } else if self.folder.link_name("driver")?.is_none() {
            Some(format!(
                "{address} has no driver, so it cannot make virtual functions; load its driver"
            ))
        } else {
            None
        })
    }

    /// The kernel must first remove all the functions that there are.
    fn resize(&self) -> Result<()> {
        let (address, wanted) = (self.folder.name(), self.settings.functions);
        if self.count()? != 0 && wanted != 0 {
            pci::set_function_count(address, 0)?;
        }
        Ok(pci::set_function_count(address, wanted.into())?)
    }

    /// Says who uses one of the functions, if anyone does.
    fn user(&self, in_use: &[Claim]) -> Result<Option<String>> {
        for (_, function) in self.functions()? {
            let address = function.name();
            for claim in in_use {
                for held in &claim.devices {
                    if Function::of(&held.device)?.address == address {
                        let (namespace, name) = (&claim.namespace, &claim.name);
                        return Ok(Some(format!(
                            "the claim {namespace}/{name} holds {address}"
                        )));
                    }
                }
            }
            // Something other than a claim, such as a virtual machine, may have it open.
            if let Some(driver) = function.link_name("driver")?
                && driver.contains("vfio")
            {
                return Ok(Some(format!("{address} is bound to {driver}")));
            }
        }
        Ok(None)
    }
}
