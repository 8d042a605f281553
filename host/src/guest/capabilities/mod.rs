//! What a guest can do beyond computing.
//!
//! Each capability has a folder, which holds its grant, its import and its stand-in for `check`.
//! To add one, implement [`Capability`] in a new folder, add it to the list below, and extend the
//! WIT and the SDK.

mod call;
mod list;
mod paths;
mod pattern;
mod runtime_edits;

pub mod claim_state;
pub mod cluster;
pub mod cpus;
pub mod device_nodes;
pub mod env;
pub mod files;
pub mod groups;
pub mod helpers;
pub mod hooks;
pub mod labels;
pub mod links;
pub mod log;
pub mod more_edits;
pub mod mounts;
pub mod pci;
pub mod planned_edits;
pub mod resume;
pub mod scene;
pub mod setup;
mod validate;
pub mod vendor_cdi;
pub mod wait;
pub mod wasi;

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use wasmtime::component::{Component, Linker};

pub use call::{Call, Environment, Observer};
use more_edits::Additions;
use runtime_edits::Declared;
pub use runtime_edits::PreparingClaim;

use crate::guest::runtime::bindings::{device_types, types};
use crate::guest::runtime::instance::InstanceState;
use crate::guest::{SandboxOptions, World};
use crate::links::LinkMover;
use crate::model::{CpuSet, Edits, Inventory, Link, Pinning, Prepared};

// A `grant` is a key of `Grants`, with the type of its entries. Their order is part of the stored format.
// A `backend` is shared by all guests of a sandbox, and a `state` lasts for one call.
list::capabilities! {
    log: log::Log {}
    wasi: wasi::Wasi {}
    wait: wait::Wait {}
    scene: scene::SceneImport {}
    resume: resume::Resume { state: resume::NotFinished, }
    claim_state: claim_state::ClaimState {}
    files: files::FileGrants {
        grant read: String,
        grant write: String,
        backend: files::HostRoot,
        state: OnceCell<files::ProtectedPaths>,
    }
    env: env::Env {}
    device_nodes: device_nodes::DeviceNodes { grant devices: String, }
    mounts: mounts::Mounts { grant mounts: mounts::MountGrant, backend: mounts::WritableMounts, state: mounts::KeepsPaths, }
    hooks: hooks::Hooks { grant hooks: hooks::HookGrant, }
    groups: groups::Groups { grant groups: u32, }
    labels: labels::Labels { grant labels: String, }
    helpers: helpers::Helpers { grant helpers: helpers::HelperGrant, backend: helpers::HelperSockets, }
    cluster: cluster::ClusterFacts { grant node_labels: String, backend: Arc<dyn crate::model::FactSource>, }
    more_edits: more_edits::MoreEdits { state: RefCell<more_edits::Attached>, }
    node_groups: groups::NodeGroups { grant groups_of: String, }
    vendor_cdi: vendor_cdi::VendorCdi { grant cdi: String, state: RefCell<vendor_cdi::SpecsByKind>, }
    setup: setup::Setup { grant setup: String, state: setup::HardwareInUse, }
    pci: pci::Pci { grant pci: pci::PciGrant, }
    cpus: cpus::Cpus { grant cpus: CpuSet, state: Declared<Pinning>, }
    links: links::Links { grant links: links::LinkGrant, backend: Option<Arc<LinkMover>>, state: Declared<Link>, }
}

/// One thing that a guest can do. A value of the type holds what one driver is granted of it.
///
/// Every method has a default that does nothing, so a capability implements only those it needs.
pub trait Capability: Default {
    /// Adds the capability's imports to the linker. Called once for each module that is loaded.
    fn link(_: &mut Linker<InstanceState>, _: World, _: &Component) -> wasmtime::Result<()> {
        Ok(())
    }

    /// Copies what a guest asks for out of its answer to `describe`.
    fn read_request(_answer: &types::Grants, _asked: &mut Grants) {}

    /// Removes from `asked` what the operator has granted. The guest is refused if anything is left.
    fn remove_granted(_asked: &mut Grants, _granted: &Grants) {}

    /// Under partial grants, adds what an entry of `asked` and one of `granted` have in common although
    /// neither includes the other.
    fn add_overlaps(_asked: &Grants, _granted: &Grants, _within: &mut Grants) {}

    /// Parses the capability's grants, and refuses malformed ones. Called when a driver is loaded.
    fn new(_: &Grants) -> Result<Self> {
        Ok(Self::default())
    }

    /// Whether these grants let a guest act on the machine, so that `check` must use stand-ins.
    fn has_effects(_: &Grants) -> bool {
        false
    }

    /// Checks the capability's part of an answer to `discover`, and adds it to `inventory`.
    fn accept_inventory(
        &self,
        _answer: &device_types::Inventory,
        _inventory: &mut Inventory,
        _: &Call,
    ) -> Result<()> {
        Ok(())
    }

    /// Checks the capability's part of a guest's container edits, and adds it to `edits`.
    ///
    /// This is the only check that edits get. The container runtime obeys them as root, and drops a
    /// whole CDI file for one malformed entry.
    fn accept_edits(
        &self,
        _answer: &device_types::Edits,
        _: &Additions,
        _edits: &mut Edits,
        _: &Call,
    ) -> Result<()> {
        Ok(())
    }

    /// Checks what the guest has declared for the container runtime, and adds it to `prepared`.
    fn accept_runtime_edits(
        &self,
        _: &PreparingClaim,
        _prepared: &mut Prepared,
        _: &Call,
    ) -> Result<()> {
        Ok(())
    }
}

/// The part of the machine that a capability works on. Clones share it.
pub trait Backend: Clone {
    /// Opens the real thing. It may block, and must change nothing.
    fn open(options: &SandboxOptions) -> Result<Self>;

    /// A replacement through which no guest can change the machine. It keeps its files in `folder`.
    fn stand_in(&self, _folder: &Path) -> Result<Self> {
        Ok(self.clone())
    }

    /// A stand-in for `capture`, which keeps in `folder` what it learns of the machine.
    fn capturing(&self, folder: &Path) -> Result<Self> {
        self.stand_in(folder)
    }

    /// Completes a stand-in's files, so that a sandbox with its folder as the host root replays them.
    fn finish_capture(&self) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grants(value: serde_json::Value) -> Grants {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn grants_are_stored_with_their_keys_in_the_released_order() {
        let text = concat!(
            r#"{"read":["/a"],"write":["/b"],"devices":["/c"],"mounts":[{"path":"/d","writable":false}],"#,
            r#""hooks":[{"path":"/e","args":[]}],"groups":[1],"labels":["f.io"]}"#
        );
        let grants: Grants = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&grants).unwrap(), text);
    }

    #[test]
    fn narrowed_grants_lie_within_what_is_asked_and_what_is_granted() {
        let asked = grants(json!({
            "read": ["/sys/bus", "/etc", "/a/*/c"], "write": ["/run/a"], "devices": ["/dev/tty*"],
            "groups": [5, 6], "cdi": ["a.io/b"],
        }));
        let granted = grants(json!({
            "read": ["/sys", "/run/a", "/a/b"], "devices": ["/dev/ttyUSB0", "/dev/sda"], "groups": [6, 7],
        }));
        let within =
            json!({"read": ["/sys/bus", "/run/a"], "devices": ["/dev/ttyUSB0"], "groups": [6]});
        let within = grants(within);
        assert_eq!(grants_within(&asked, &granted).unwrap(), within);
        assert_eq!(grants_within(&asked, &within).unwrap(), within);
        assert!(grants_within(&asked, &grants(json!({"read": ["etc"]}))).is_err());
    }

    #[test]
    fn only_what_no_grant_covers_is_lacking() {
        let granted = grants(json!({
            "read": ["/sys"], "write": ["/run/a"], "devices": ["/dev/tty[A-Z]*"],
            "mounts": [{"path": "/opt"}], "hooks": [{"path": "/bin/h", "args": ["x"]}],
            "groups": [5], "labels": ["example.com"],
        }));
        let lacking = json!({
            "read": ["/system"], "write": ["/sys/x"], "devices": ["/dev/tty*"],
            "mounts": [{"path": "/opt/b", "writable": true}], "hooks": [{"path": "/bin/h"}],
            "groups": [0], "labels": ["example.com.org"],
        });
        let covered = json!({
            "read": ["/sys/bus/*", "/run/a/b"], "write": ["/run/a"], "devices": ["/dev/ttyUSB*"],
            "mounts": [{"path": "/opt/a"}], "hooks": [{"path": "/bin/h", "args": ["x"]}],
            "groups": [5], "labels": ["example.com", "example.com/gpu-"],
        });
        assert_eq!(
            grants_lacking(&grants(lacking.clone()), &granted),
            grants(lacking)
        );
        assert!(grants_lacking(&grants(covered), &granted).is_empty());
    }
}
