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
        let ids = (id(&folder, "vendor")?, id(&folder, "device")?);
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

/// An ID as the settings have it. It is empty if the function has just gone.
pub fn id(function: &SysDevice, name: &str) -> Result<String> {
    let id = function.hex(name)?;
    Ok(id.map(|id| format!("{id:04x}")).unwrap_or_default())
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

    /// Makes as many functions as the settings say. The kernel must first remove all that there are,
    /// so a card that is in use keeps its number, and the host tries again later.
    pub fn resize(&self, in_use: &[Claim]) -> Result<()> {
        let (address, wanted) = (self.folder.name(), self.settings.functions);
        let present = self.count()?;
        if present == wanted {
            return Ok(());
        }
        let most: u16 = self.folder.number("sriov_totalvfs")?.unwrap_or(0);
        if wanted > most {
            bail!(
                "{address} can have {most} virtual functions, not {wanted}; lower `functions`, or turn SR-IOV on in the firmware"
            );
        }
        if self.folder.link_name("driver")?.is_none() {
            bail!("{address} has no driver, so it cannot make virtual functions; load its driver");
        }
        if let Some(user) = self.user(in_use)? {
            bail!("{address} keeps its {present} virtual functions while {user}");
        }
        if present != 0 && wanted != 0 {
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
