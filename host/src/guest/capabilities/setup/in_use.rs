//! Refuses the changes of a `setup` that can be traced to the hardware of a claim in use.
//!
//! The host knows a device only by the `hardware` names that its guest gave it. This therefore
//! catches a driver's mistakes, and is no defence against a guest that hides what it touches.

use std::cell::OnceCell;

use crate::guest::capabilities::files::{FileError, Files, Place};
use crate::guest::capabilities::paths::split_path;
use crate::model::text::quoted;

/// The sysfs files that take a device's name and change its driver.
const BINDING_FILES: [&str; 3] = ["bind", "unbind", "drivers_probe"];

/// Looked up at the first change of a call.
#[derive(Default)]
pub struct HardwareInUse(OnceCell<Vec<Hardware>>);

struct Hardware {
    name: String,
    claim: String,
    /// The name as a path, where that leads, and the physical function if it is a virtual one.
    paths: Vec<Vec<String>>,
}

impl Files<'_> {
    /// Refuses a change in or to the hardware, or to a sysfs attribute of a device that it hangs on.
    /// With `removes`, it also refuses a folder that holds the hardware.
    pub(in crate::guest::capabilities) fn refuse_if_in_use(
        &self,
        place: &Place,
        removes: bool,
    ) -> Result<(), FileError> {
        let changed = &place.path[..];
        let attribute_of = (changed.split_last())
            .map(|(_, folder)| folder)
            .filter(|folder| folder.len() > 2 && folder[..2] == ["sys", "devices"]);
        self.refuse_if(|hardware| {
            hardware.paths.iter().any(|path| {
                changed.starts_with(path)
                    || removes && path.starts_with(changed)
                    || attribute_of.is_some_and(|device| path.starts_with(device))
            })
        })
    }

    /// Refuses a write that would bind or unbind the hardware, or a device that it hangs on.
    pub(in crate::guest::capabilities) fn refuse_if_rebinding(
        &self,
        place: &Place,
        content: &[u8],
    ) -> Result<(), FileError> {
        if !(place.path.last()).is_some_and(|file| BINDING_FILES.contains(&file.as_str())) {
            return Ok(());
        }
        self.refuse_if(|hardware| {
            let mut names = hardware.paths.iter().flatten().chain([&hardware.name]);
            names.any(|name| name.as_bytes() == content.trim_ascii())
        })
    }

    fn refuse_if(&self, is_disturbed: impl Fn(&Hardware) -> bool) -> Result<(), FileError> {
        if !self.call.is_setup {
            return Ok(());
        }
        let known = &self.call.state.setup.0;
        let in_use = match known.get() {
            Some(in_use) => in_use,
            None => {
                let found = self.find_hardware_in_use()?;
                known.get_or_init(|| found)
            }
        };
        match in_use.iter().find(|hardware| is_disturbed(hardware)) {
            Some(Hardware { name, claim, .. }) => Err(FileError::Denied(format!(
                "that would disturb {}, which the claim {claim} is using",
                quoted(name)
            ))),
            None => Ok(()),
        }
    }

    fn find_hardware_in_use(&self) -> Result<Vec<Hardware>, FileError> {
        let mut found = Vec::new();
        for (bound, _) in self.call.claims.claims_in_use() {
            for name in bound.devices.iter().flat_map(|device| &device.hardware) {
                let mut paths = Vec::new();
                if name.starts_with('/') {
                    paths.push(split_path(name));
                    paths.extend(self.locate(name)?);
                    paths.extend(self.locate(&format!("{name}/physfn"))?);
                }
                found.push(Hardware {
                    name: name.clone(),
                    claim: bound.claim.id.to_string(),
                    paths,
                });
            }
        }
        Ok(found)
    }

    /// Where the path leads, if it leads anywhere that a guest could reach.
    fn locate(&self, path: &str) -> Result<Option<Vec<String>>, FileError> {
        match self.walk(path, true) {
            Ok(place) => Ok(place.metadata().is_ok().then_some(place.path)),
            Err(FileError::NotFound | FileError::Denied(_) | FileError::Invalid(_)) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}
