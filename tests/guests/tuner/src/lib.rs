//! Sets each claimed widget's mode, and binds a PCI function to VFIO if the widget names one.
//! With no `bug` in its settings it is sound.

use serde::{Deserialize, Serialize};
use wasdra_sdk::helper::Helper;
use wasdra_sdk::prelude::*;

const WIDGETS: &str = "/sys/class/widget";
const BUS: &str = "/sys/bus/pci";
const SOCKET: &str = "/run/tuner.sock";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Tuner {
    bug: Option<Bug>,
    /// `prepare` answers "not finished" until it has been called so often.
    #[serde(default)]
    takes_calls: u32,
    /// Whether a helper sets the modes.
    #[serde(default)]
    has_helper: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Bug {
    KeepsMode,
    KeepsDriver,
    KeepsOverride,
    RemovesLink,
    SavesLate,
    OnlyReturnsState,
    IgnoresFailedSave,
    ForgetsEarly,
    SavesAgain,
    SavesAgainAfterReboot,
    TunesForAdmin,
    ResetsForAdmin,
    NeverReady,
}

#[derive(Deserialize)]
struct Parameters {
    mode: Option<String>,
}

/// A widget as it was before `prepare`.
#[derive(Serialize, Deserialize)]
struct Original {
    name: String,
    mode: String,
    driver: Option<String>,
    /// How often `prepare` has run.
    calls: u32,
}

impl Driver for Tuner {
    fn describe(&self) -> Result<Description> {
        let grants = Grants::new().read("/etc/tuner");
        let grants = match self.has_helper {
            true => grants.read("/sys").helper(SOCKET, &[], &["set"]),
            false => grants.write("/sys"),
        };
        Ok(Description::new().grants(grants).needs_unprepare())
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        let widgets = node::list(WIDGETS)?.into_iter();
        Ok(Inventory::of(widgets.map(|entry| Device::new(entry.name))))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        if self.has(Bug::NeverReady) {
            return Err(Error::retry("the widget is warming up"));
        }
        let is_tuned = |held: &&AllocatedDevice| !held.admin_access || self.has(Bug::TunesForAdmin);
        let tuned: Vec<_> = claim.devices.iter().filter(is_tuned).collect();
        let saves_again = self.has(Bug::SavesAgain)
            || self.has(Bug::SavesAgainAfterReboot) && claim.repeat == Some(Repeat::Reboot);
        let mut originals: Vec<Original> = match claim.saved()? {
            Some(saved) if !saves_again => saved,
            _ => (tuned.iter().map(|held| original(&held.device.name))).collect::<Result<_>>()?,
        };
        originals.iter_mut().for_each(|widget| widget.calls += 1);
        match self.bug {
            Some(Bug::SavesLate | Bug::OnlyReturnsState) => {}
            Some(Bug::IgnoresFailedSave) => drop(ledger::save(&originals)),
            _ => ledger::save(&originals)?,
        }
        for held in tuned {
            self.tune(held)?;
        }
        if originals
            .iter()
            .any(|widget| widget.calls < self.takes_calls)
        {
            return Err(Error::not_finished("the widget is settling"));
        }
        if self.has(Bug::SavesLate) {
            ledger::save(&originals)?;
        }
        match self.has(Bug::OnlyReturnsState) {
            true => Prepared::new().state(&originals),
            false => Ok(Prepared::new()),
        }
    }

    fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
        for held in &claim.devices {
            if held.admin_access && self.has(Bug::ResetsForAdmin) {
                node::write(attribute(&held.device.name, "mode"), "slow")?;
            }
        }
        let originals: Vec<Original> = claim.saved()?.unwrap_or_default();
        if self.has(Bug::ForgetsEarly) {
            ledger::save(&json!([]))?;
        }
        for Original {
            name, mode, driver, ..
        } in originals
        {
            if !self.has(Bug::KeepsMode) {
                self.set_mode(&name, &mode)?;
            }
            let Some(function) = function(&name)? else {
                continue;
            };
            if !self.has(Bug::KeepsDriver) {
                bind(&function, driver.as_deref())?;
            }
            if !self.has(Bug::KeepsOverride) {
                node::write(format!("{BUS}/devices/{function}/driver_override"), "\n")?;
            }
        }
        Ok(())
    }
}

impl Tuner {
    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn set_mode(&self, widget: &str, mode: &str) -> Result<()> {
        match self.has_helper {
            true => Ok(Helper::at(SOCKET).call("set", &json!([widget, mode]))?),
            false => Ok(node::write(attribute(widget, "mode"), mode)?),
        }
    }

    fn tune(&self, held: &AllocatedDevice) -> Result<()> {
        let name = &held.device.name;
        let mode = held.config::<Parameters>()?.mode;
        let mode = mode.as_deref().unwrap_or("fast");
        self.set_mode(name, mode)?;
        // Only a capture that goes on past the first change, with the claim's parameters, holds this.
        node::read(format!("/etc/tuner/{mode}"))?;
        if self.has(Bug::RemovesLink) {
            node::remove(attribute(name, "peer"))?;
        }
        match function(name)? {
            Some(function) => bind(&function, Some("vfio-pci")),
            None => Ok(()),
        }
    }
}

fn attribute(widget: &str, name: &str) -> String {
    format!("{WIDGETS}/{widget}/{name}")
}

/// The address of the widget's PCI function, if it has one.
fn function(widget: &str) -> Result<Option<String>> {
    Ok(node::optional(sysfs::text(attribute(widget, "function")))?)
}

fn driver_of(function: &str) -> Result<Option<String>> {
    let device = sysfs::SysDevice::at(&format!("{BUS}/devices/{function}"))?;
    Ok(device.link_name("driver")?)
}

fn original(name: &str) -> Result<Original> {
    let driver = function(name)?.map(|function| driver_of(&function));
    Ok(Original {
        name: name.into(),
        mode: sysfs::text(attribute(name, "mode"))?,
        driver: driver.transpose()?.flatten(),
        calls: 0,
    })
}

fn bind(function: &str, driver: Option<&str>) -> Result<()> {
    let device = format!("{BUS}/devices/{function}");
    if driver_of(function)?.is_some() {
        node::write(format!("{device}/driver/unbind"), function)?;
    }
    if let Some(driver) = driver {
        node::write(format!("{device}/driver_override"), driver)?;
        node::write(format!("{BUS}/drivers_probe"), function)?;
    }
    Ok(())
}

export!(Tuner as Driver);
