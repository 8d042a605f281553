//! The `pci` import, under the `pci` grant. It needs no stand-in of its own, since all that it does
//! is write to the node's files.

use anyhow::{Result, anyhow};
use wasmtime::component::{Component, HasSelf, Linker};

use self::bindings::wasdra::pci::pci;
use super::files::{FileError, Files};
use super::{Capability, Grants};
use crate::guest::World;
use crate::guest::runtime::bindings::node;
use crate::guest::runtime::instance::InstanceState;
pub use crate::model::shared::pci::PciGrant;
use crate::model::shared::pci::{DEVICES, Operation, Sysfs};

mod bindings {
    wasmtime::component::bindgen!({
        path: ["wit", "wit/optional/pci.wit"],
        inline: "package wasdra:host; world host { import wasdra:pci/pci@1.0.0; }",
        with: { "wasdra:guest/node": crate::guest::runtime::bindings::node },
    });
}

#[derive(Default)]
pub struct Pci(Vec<PciGrant>);

impl Capability for Pci {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => pci::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Policy => Ok(()),
        }
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        (asked.pci).retain(|asked| !granted.pci.iter().any(|grant| grant.includes(asked)));
    }

    fn add_overlaps(asked: &Grants, granted: &Grants, within: &mut Grants) {
        for (one, other) in asked
            .pci
            .iter()
            .flat_map(|one| granted.pci.iter().map(move |other| (one, other)))
        {
            let mut common = PciGrant {
                vendor: one.vendor.clone().or(other.vendor.clone()),
                device: one.device.clone().or(other.device.clone()),
                address: one.address.clone().or(other.address.clone()),
                ..one.clone()
            };
            common
                .drivers
                .retain(|driver| other.drivers.contains(driver));
            if other.includes(&common) && !within.pci.iter().any(|known| known.includes(&common)) {
                within.pci.push(common);
            }
        }
    }

    fn new(grants: &Grants) -> Result<Self> {
        for (index, grant) in grants.pci.iter().enumerate() {
            (grant.check()).map_err(|cause| anyhow!("pci[{index}]: {cause}"))?;
        }
        Ok(Self(grants.pci.clone()))
    }

    fn has_effects(grants: &Grants) -> bool {
        !grants.pci.is_empty()
    }
}

impl Sysfs for Files<'_> {
    type Error = FileError;

    fn text(&self, path: &str) -> Result<Option<String>, FileError> {
        let content = optional(self.read_at(&self.walk(path, true)?))?;
        Ok(content.map(|content| String::from_utf8_lossy(&content).into()))
    }

    fn link(&self, path: &str) -> Result<Option<String>, FileError> {
        optional(self.walk(path, false)?.link_text())
    }
}

fn optional<T>(result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Err(FileError::NotFound) => Ok(None),
        result => result.map(Some),
    }
}

fn apply(files: &Files, address: &str, operation: Operation) -> Result<(), FileError> {
    let call = files.call;
    operation.check(address).map_err(FileError::Invalid)?;
    (operation.check_call(call.may_change, call.is_setup))
        .map_err(|cause| FileError::Denied(cause.into()))?;
    let needs = operation.needs(address, files)?;
    let allows = |grant: &PciGrant| needs.iter().any(|need| grant.includes(need));
    if !call.grants.pci.0.iter().any(allows) {
        return Err(FileError::Denied(operation.denial(address)));
    }
    call.mark_used(|grants| grants.pci.retain(|grant| !allows(grant)));

    let function = files.walk(&format!("{DEVICES}/{address}"), true)?;
    if optional(function.metadata())?.is_none() {
        let cause = "there is no such PCI function".into();
        return Err(FileError::Kernel {
            kind: "no-device",
            cause,
        });
    }

    let Some((path, content)) = operation.write(address, files)? else {
        return Ok(());
    };
    let file = files.walk(&path, true)?;
    files.refuse_if_in_use(&file, false)?;
    files.refuse_if_rebinding(&file, content.as_bytes())?;
    files.overwrite(&file, content.as_bytes())
}

impl InstanceState {
    fn on_pci(&self, address: &str, operation: Operation) -> Result<(), node::FileError> {
        self.on_file(operation.verb(), address, |files| {
            apply(&files, address, operation)
        })
    }
}

impl pci::Host for InstanceState {
    fn set_override(
        &mut self,
        address: String,
        driver: Option<String>,
    ) -> Result<(), node::FileError> {
        self.on_pci(&address, Operation::SetOverride(driver.as_deref()))
    }

    fn bind(&mut self, address: String, driver: String) -> Result<(), node::FileError> {
        self.on_pci(&address, Operation::Bind(&driver))
    }

    fn unbind(&mut self, address: String) -> Result<(), node::FileError> {
        self.on_pci(&address, Operation::Unbind)
    }

    fn probe(&mut self, address: String) -> Result<(), node::FileError> {
        self.on_pci(&address, Operation::Probe)
    }

    fn set_function_count(&mut self, address: String, count: u32) -> Result<(), node::FileError> {
        self.on_pci(&address, Operation::SetFunctionCount(count))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::guest::capabilities::{Grants, grants_within};

    #[test]
    fn a_partial_grant_of_one_card_narrows_a_request_for_all_of_its_kind() {
        let grants = |entry| serde_json::from_value::<Grants>(json!({"pci": [entry]})).unwrap();
        let asked =
            grants(json!({"vendor": "8086", "virtualFunctions": true, "drivers": ["vfio-pci"]}));
        let granted = grants(
            json!({"address": "0000:01:00.0", "virtualFunctions": true, "drivers": ["vfio-pci", "igbvf"]}),
        );
        let common = json!({"vendor": "8086", "address": "0000:01:00.0", "virtualFunctions": true, "drivers": ["vfio-pci"]});
        assert_eq!(grants_within(&asked, &granted).unwrap(), grants(common));
        for other in [
            json!({"vendor": "15b3", "virtualFunctions": true}),
            json!({"vendor": "8086"}),
        ] {
            assert!(grants_within(&asked, &grants(other)).unwrap().is_empty());
        }
    }
}
