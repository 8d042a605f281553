//! The CDI specs that vendors' own tools write, such as `nvidia-ctk cdi generate`.
//!
//! A guest that uses this module needs a wasdra release that has `wasdra:cdi`.
//!
//! ```
//! # use wasdra_sdk::{cdi, prelude::*, testing::FakeNode};
//! let spec = json!({"kind": "example.com/fpga", "devices": [{"name": "0"}]});
//! FakeNode::new().file("/etc/cdi/fpga.json", spec.to_string());
//! let specs = cdi::specs("example.com/fpga")?;
//! let (name, _entry) = specs.files[0].devices().next().unwrap();
//! let edits = Edits::new().cdi_device(format!("example.com/fpga={name}"));
//! assert_eq!(edits.cdi_devices(), ["example.com/fpga=0"]);
//! # Ok::<(), Error>(())
//! ```

use crate::node::FileResult;
pub use crate::shared::cdi::{Spec, Specs};
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::cdi as import;
#[cfg(target_arch = "wasm32")]
use crate::wasm::cdi as import;
use crate::{Error, Grants, Result};

/// The node's specs of a [granted](Grants::cdi_kind) kind, as the container runtime sees them.
/// wasdra calls `discover` again when one changes.
pub fn specs(kind: &str) -> FileResult<Specs> {
    import::specs(kind)
}

/// Refuses a kind that wasdra would never grant.
pub fn check_kind(kind: &str) -> Result<()> {
    crate::shared::cdi::check_kind(kind).map_err(|why| Error::new(format!("{kind:?} {why}")))
}

impl Grants {
    /// Asks to read the CDI specs of a kind, such as `nvidia.com/gpu`, and to give containers
    /// their [devices](crate::Edits::cdi_device).
    pub fn cdi_kind(self, kind: impl Into<String>) -> Self {
        self.ask("cdi", kind.into().into())
    }
}
