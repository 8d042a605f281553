//! Vendors' own CDI specs, under the `cdi` grant: a guest may read those of its kinds, and give
//! containers their devices.

mod read;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use wasmtime::component::{Component, HasSelf, Linker};

use self::bindings::wasdra::cdi::vendor_specs as wit;
use super::files::FileError;
use super::{Additions, Call, Capability, Grants};
use crate::guest::World;
use crate::guest::runtime::bindings::device_types;
use crate::guest::runtime::instance::InstanceState;
use crate::model::Edits;
use crate::model::shared::cdi::{SPEC_FOLDERS, Spec, Specs, check_kind};
use crate::model::text::{one_line, quoted};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/optional/cdi.wit", world: "cdi" });
}

/// The specs against which one answer's IDs are checked, so that each kind is read once.
pub type SpecsByKind = BTreeMap<String, Specs>;

/// The granted kinds.
#[derive(Default)]
pub struct VendorCdi(Vec<String>);

impl Capability for VendorCdi {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => wit::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Policy => Ok(()),
        }
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        asked.cdi.retain(|kind| !granted.cdi.contains(kind));
    }

    fn new(grants: &Grants) -> Result<Self> {
        for kind in &grants.cdi {
            check_kind(kind).map_err(|why| anyhow!("cdi: {} {why}", quoted(kind)))?;
        }
        Ok(Self(grants.cdi.clone()))
    }

    fn accept_edits(
        &self,
        _: &device_types::Edits,
        more: &Additions,
        edits: &mut Edits,
        call: &Call,
    ) -> Result<()> {
        for id in &more.cdi_devices {
            let about = || format!("the CDI device {}", quoted(id));
            self.accept(id, call).with_context(about)?;
        }
        edits.cdi_devices.clone_from(&more.cdi_devices);
        Ok(())
    }
}

impl VendorCdi {
    /// The container runtime would say only "unresolvable", so the ID is looked up here first.
    fn accept(&self, id: &str, call: &Call) -> Result<()> {
        call.check_time()?;
        let (kind, name) = id
            .split_once('=')
            .context("it is not a CDI ID, such as nvidia.com/gpu=0")?;
        self.use_kind(kind, call)?;
        let mut known = call.state.vendor_cdi.borrow_mut();
        let specs = match known.entry(kind.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(read::specs(kind, call)?),
        };
        let mut devices = specs.files.iter().flat_map(Spec::devices);
        let hint = "if the node has one, mount its folder into the wasdra pod under --host-root";
        ensure!(
            devices.any(|(defined, _)| defined == name),
            "no spec in {} defines it; {}",
            SPEC_FOLDERS.join(" or "),
            one_line(specs.notes.first().map_or(hint, String::as_str))
        );
        Ok(())
    }

    fn use_kind(&self, kind: &str, call: &Call) -> Result<()> {
        ensure!(
            self.0.iter().any(|granted| granted == kind),
            "no `cdi` grant names the kind {}",
            quoted(kind)
        );
        call.mark_used(|grants| grants.cdi.retain(|granted| granted != kind));
        Ok(())
    }
}

impl Call {
    /// Where this process has the specs, if the guest may read any. No guest can name these paths.
    pub fn cdi_folders_to_watch(&self) -> Result<Vec<PathBuf>, FileError> {
        if self.grants.vendor_cdi.0.is_empty() {
            return Ok(Vec::new());
        }
        let locate = |folder| self.environment.backends.files.locate(folder);
        SPEC_FOLDERS.into_iter().map(locate).collect()
    }
}

impl wit::Host for InstanceState {
    fn read(&mut self, kind: String) -> Result<wit::Listing, wit::ReadError> {
        let failure = |kind: &'static str| {
            move |error: anyhow::Error| wit::ReadError {
                kind: kind.into(),
                message: format!("{error:#}"),
            }
        };
        let call = (self.call.as_ref())
            .context("no spec is reachable in describe")
            .map_err(failure("denied"))?;
        (call.grants.vendor_cdi.use_kind(&kind, call)).map_err(failure("denied"))?;
        let Specs { files, notes } = read::specs(&kind, call).map_err(failure("other"))?;
        let specs = files.into_iter().map(|Spec { path, content }| wit::Spec {
            path,
            content: content.to_string(),
        });
        Ok(wit::Listing {
            specs: specs.collect(),
            notes,
        })
    }
}
