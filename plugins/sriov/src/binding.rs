//! Moves a function to VFIO and back. Each step looks first, so either way can start from any point
//! at which an earlier attempt stopped.

use serde::{Deserialize, Serialize};
use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;

use crate::offer::Function;

/// How a function is bound. A claim's state is a list of these, as they were before it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    address: String,
    driver: Option<String>,
    driver_override: Option<String>,
}

impl Binding {
    fn read(address: &str) -> node::FileResult<Self> {
        let function = pci::device(address)?;
        Ok(Self {
            address: address.into(),
            driver: function.link_name("driver")?,
            driver_override: pci::driver_override(&function)?,
        })
    }

    /// How the function is bound now. It fails if the grant would not let us put that back.
    pub fn before(
        Function {
            address, driver, ..
        }: &Function,
    ) -> Result<Self> {
        let found = Self::read(address)?;
        if let Some(other) = &found.driver_override
            && other != driver
        {
            bail!("{address} is reserved for the driver {other}; clear its driver_override");
        }
        Ok(found)
    }

    pub fn restore(&self) -> Result<()> {
        let address = &self.address;
        // A function that is gone, as after a reboot, comes back unchanged.
        let Some(now) = node::optional(Self::read(address))? else {
            return Ok(());
        };
        if now.driver_override != self.driver_override {
            pci::set_override(address, self.driver_override.as_deref())?;
        }
        if now.driver == self.driver {
            return Ok(());
        }
        pci::unbind(address)?;
        if let Some(driver) = &self.driver {
            pci::probe(address)?;
            // The function is off VFIO, and failing would only keep its pod from ending.
            if Self::read(address)?.driver != self.driver {
                log::warn(format!("{driver} did not take {address} back"));
            }
        }
        Ok(())
    }
}

pub fn give_to_vfio(
    Function {
        address, driver, ..
    }: &Function,
) -> Result<()> {
    if Binding::read(address)?.driver.as_ref() == Some(driver) {
        return Ok(());
    }
    // The override comes first, so that no other driver takes the function in between.
    pci::set_override(address, Some(driver))?;
    pci::unbind(address)?;
    Ok(pci::bind(address, driver)?)
}
