//! The `setup` export, which may change the paths in the `setup` grant and no others.

mod in_use;

use anyhow::{Result, anyhow};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};

pub use in_use::HardwareInUse;

use self::bindings::wasdra::setup::holders;
use super::files::FileGrants;
use super::paths::PathSet;
use super::{Capability, Grants};
use crate::guest::World;
use crate::guest::runtime::arguments;
use crate::guest::runtime::bindings::device_types::HeldClaim;
use crate::guest::runtime::compiler::error_line;
use crate::guest::runtime::instance::InstanceState;

mod bindings {
    wasmtime::component::bindgen!({
        path: ["wit", "wit/optional/setup.wit"],
        inline: "
            package wasdra:host;
            world with-setup {
                import wasdra:setup/holders@1.0.0;
                export wasdra:setup/setup@1.0.0;
            }
        ",
        with: {
            "wasdra:guest/types": crate::guest::runtime::bindings::types,
            "wasdra:guest/device-types": crate::guest::runtime::bindings::device_types,
        },
    });
}

/// Makes instances whose `setup` can be called.
pub type SetupExport = bindings::WithSetupPre<InstanceState>;

#[derive(Default)]
pub struct Setup {
    /// What a call of `setup` has in place of the driver's usual file grants.
    pub(super) files: FileGrants,
}

impl Capability for Setup {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => holders::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Policy => Ok(()),
        }
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        let granted = PathSet::granted(&granted.setup);
        asked.setup.retain(|path| !granted.includes(path));
    }

    fn new(grants: &Grants) -> Result<Self> {
        // Parsed first, so that the error for a malformed path names the right key.
        PathSet::parse("setup", &grants.setup)?;
        let files = FileGrants::new(&Grants {
            read: [&grants.read[..], &grants.write].concat(),
            write: grants.setup.clone(),
            ..Grants::default()
        })?;
        Ok(Self { files })
    }

    fn has_effects(grants: &Grants) -> bool {
        !grants.setup.is_empty()
    }
}

/// The module's `setup`, if it exports one.
pub fn find_export(linked: &InstancePre<InstanceState>) -> Result<Option<SetupExport>> {
    let component = linked.component();
    let component_type = component.component_type();
    let mut exports = component_type.exports(component.engine());
    if !exports.any(|(name, _)| name.starts_with("wasdra:setup/")) {
        return Ok(None);
    }
    SetupExport::new(linked.clone()).map(Some).map_err(|error| {
        let cause = error_line(&error);
        anyhow!("its setup does not fit wasdra:setup@1.0.0 ({cause})")
    })
}

impl holders::Host for InstanceState {
    fn in_use(&mut self) -> Vec<HeldClaim> {
        (self.call.iter())
            .flat_map(|call| call.claims.claims_in_use())
            .map(|(claim, state)| HeldClaim {
                claim: arguments::claim(&claim),
                state,
            })
            .collect()
    }
}
