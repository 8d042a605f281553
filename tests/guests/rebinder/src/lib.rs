//! A driver for tests of the `pci` grant and of trees that react. Its settings list each call's steps.
//!
//! ```json
//! {"pci": [{"address": "0000:01:00.0"}], "prepare": [{"try": {"unbind": "0000:01:00.0"}}]}
//! ```

use std::time::Duration;

use serde::Deserialize;
use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rebinder {
    pci: Vec<Asked>,
    read: Vec<String>,
    write: Vec<String>,
    /// The one device's hardware.
    hardware: Option<String>,
    setup: Vec<Step>,
    discover: Vec<Step>,
    prepare: Vec<Step>,
    unprepare: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Asked {
    vendor: String,
    device: String,
    address: Option<String>,
    virtual_functions: bool,
    drivers: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    SetOverride(String, Option<String>),
    Bind(String, String),
    Unbind(String),
    Probe(String),
    SetFunctionCount(String, u32),
    Write(String, String),
    /// Waits for a path for so many milliseconds.
    WaitFor(String, u64),
    /// Goes on after a failure, and puts out "ok" or the error with its kind and cause.
    Try(Box<Step>),
}

impl Step {
    fn run(&self, outputs: &mut Vec<String>) -> node::FileResult<()> {
        match self {
            Self::SetOverride(address, driver) => pci::set_override(address, driver.as_deref()),
            Self::Bind(address, driver) => pci::bind(address, driver),
            Self::Unbind(address) => pci::unbind(address),
            Self::Probe(address) => pci::probe(address),
            Self::SetFunctionCount(address, count) => pci::set_function_count(address, *count),
            Self::Write(path, text) => node::write(path, text),
            Self::WaitFor(path, ms) => wait::for_path(path, Duration::from_millis(*ms)),
            Self::Try(step) => {
                let output = match step.run(outputs) {
                    Ok(()) => "ok".into(),
                    Err(error) => format!("{:?} {:?} {error}", error.kind, error.cause),
                };
                outputs.push(output);
                Ok(())
            }
        }
    }
}

fn run(steps: &[Step]) -> Result<Vec<String>> {
    let mut outputs = Vec::new();
    steps.iter().try_for_each(|step| step.run(&mut outputs))?;
    Ok(outputs)
}

/// An admin claim changes nothing.
fn run_for(claim: &Claim, steps: &[Step]) -> Result<Vec<String>> {
    let is_admin = claim.devices.iter().any(|held| held.admin_access);
    run(if is_admin { &[] } else { steps })
}

impl Asked {
    fn grant(&self) -> pci::Grant {
        let mut grant = match &self.address {
            Some(address) => pci::Grant::address(address),
            None => pci::Grant::ids(&self.vendor, &self.device),
        };
        if self.virtual_functions {
            grant = grant.virtual_functions();
        }
        self.drivers.iter().fold(grant, pci::Grant::driver)
    }
}

impl Driver for Rebinder {
    fn describe(&self) -> Result<Description> {
        let grants = self.read.iter().fold(Grants::new(), Grants::read);
        let grants = self.write.iter().fold(grants, Grants::write);
        let grants = self.pci.iter().map(Asked::grant).fold(grants, Grants::pci);
        let description = Description::new().driver_name("rebinder.example.com");
        Ok(description.grants(grants).needs_unprepare())
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        let device = (self.hardware.iter()).fold(Device::new("dev-0"), Device::hardware);
        let outputs = run(&self.discover)?.into_iter();
        Ok(outputs.fold(Inventory::of([device]), Inventory::note))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        let outputs = run_for(claim, &self.prepare)?.join("|");
        Prepared::each(claim, |_| Ok(Edits::new().env("OUTPUTS", &outputs)))
    }

    fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
        run_for(claim, &self.unprepare).map(drop)
    }
}

impl Setup for Rebinder {
    fn setup(&self, _: &Context, _: &[Claim]) -> Result<()> {
        run(&self.setup).map(drop)
    }
}

export!(Rebinder as Driver);
export_setup!(Rebinder);
