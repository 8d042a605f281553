//! Write a Kubernetes device driver, or a fault policy, for wasdra.
//!
//! A driver is a struct of settings that implements [`Driver`]. Build it as a `cdylib` for
//! `wasm32-unknown-unknown`, and test it natively with [`testing`].
//!
//! ```
//! use wasdra_sdk::prelude::*;
//!
//! #[derive(serde::Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct Serial {}
//!
//! impl Driver for Serial {
//!     fn describe(&self) -> Result<Description> {
//!         let grants = Grants::new().read("/dev/ttyUSB*").device("/dev/ttyUSB*");
//!         Ok(Description::new().grants(grants))
//!     }
//!
//!     fn discover(&self, _: &Context) -> Result<Inventory> {
//!         let ports = node::glob("/dev/ttyUSB*")?.into_iter();
//!         Ok(Inventory::of(ports.map(|path| {
//!             Device::new(names::dns_label(node::file_name(&path))).private(path)
//!         })))
//!     }
//!
//!     fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
//!         Prepared::each(claim, |held| Ok(Edits::new().device_node(&held.device.private)))
//!     }
//! }
//!
//! export!(Serial as Driver);
//!
//! use wasdra_sdk::testing::{FakeNode, TestHost};
//! FakeNode::new().char_device("/dev/ttyUSB0", 188, 0);
//! let mut host = TestHost::<Serial>::new(json!({}))?;
//! let prepared = host.prepare(&host.claim(&["ttyusb0"])?)?;
//! assert_eq!(prepared.all_edits().device_nodes[0].path, "/dev/ttyUSB0");
//! # Ok::<(), Error>(())
//! ```

#![deny(missing_docs)]

pub mod cdi;
mod claim;
pub mod cluster;
pub mod cpus;
mod description;
mod device;
mod driver;
mod edits;
mod error;
mod export;
pub mod glob;
pub mod helper;
mod inventory;
pub mod ledger;
pub mod links;
pub mod log;
mod more_edits;
pub mod names;
pub mod node;
pub mod pci;
mod policy;
mod prepared;
mod quantity;
pub mod scene;
pub mod settings;
mod setup;
#[doc(hidden)]
pub mod shared;
pub mod sysfs;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod validate;
pub mod wait;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod wasm;

// What the host provides, or its stand-in for native tests.
#[cfg(not(target_arch = "wasm32"))]
use testing::{self as platform, imports};
#[cfg(target_arch = "wasm32")]
use wasm::{self as platform, imports};

pub use claim::{AllocatedDevice, Claim, Config, ConfigSource, Consumer, Repeat};
pub use description::{Description, Grants, HookGrant, MountGrant};
pub use device::{Attribute, Device, Health, RequestPolicy, TaintEffect};
pub use driver::{Api, Context, Driver, Selection};
pub use edits::{DeviceNode, Edits, Hook, Mount};
pub use error::{Error, Result};
pub use inventory::{Inventory, Pool};
pub use policy::{Action, ClaimRef, Decision, DeviceRef, Event, Policy};
pub use prepared::{DeviceStatus, Prepared, PreparedDevice};
pub use quantity::Quantity;
pub use serde_json::{self, Value, json};
pub use setup::Setup;
pub use validate::{ConfigKind, Validate};

/// A JSON object.
pub type Object = serde_json::Map<String, Value>;

/// All that most guests need: `use wasdra_sdk::prelude::*`.
pub mod prelude {
    pub use crate::settings::Text;
    pub use crate::{
        Action, AllocatedDevice, Api, Attribute, Claim, ConfigSource, Context, Decision,
        Description, Device, DeviceNode, DeviceStatus, Driver, Edits, Error, Event, Grants, Health,
        Inventory, Object, Policy, Pool, Prepared, Quantity, Repeat, RequestPolicy, Result,
        Selection, TaintEffect, Value, bail, export, json, ledger, log, names, node, sysfs,
    };
    pub use crate::{ConfigKind, Validate, export_validate};
    pub use crate::{Setup, export_setup, wait};
}
