//! What wasdra knows of the cluster. Once a driver has asked for something here, a change in the
//! answer leads to a new `discover`.
//!
//! ```
//! use wasdra_sdk::testing::{FakeCluster, TestHost};
//! use wasdra_sdk::{cluster, prelude::*};
//! # #[derive(serde::Deserialize)]
//! # struct Cards {}
//!
//! impl Driver for Cards {
//!     fn describe(&self) -> Result<Description> {
//!         Ok(Description::new().grants(Grants::new().node_labels("example.com")))
//!     }
//!
//!     fn discover(&self, _: &Context) -> Result<Inventory> {
//!         let card = Device::new("card-0");
//!         let wants_sharing = cluster::node_labels()?.contains_key("example.com/shared");
//!         let can_share = cluster::api_support()?.keeps("DRAConsumableCapacity") != Some(false);
//!         Ok(Inventory::of([if wants_sharing && can_share { card.shareable() } else { card }]))
//!     }
//! }
//!
//! FakeCluster::new().label("example.com/shared", "yes");
//! let inventory = TestHost::<Cards>::new(json!({}))?.discover()?;
//! assert_eq!(inventory.device("card-0"), Some(&Device::new("card-0").shareable()));
//! # Ok::<(), Error>(())
//! ```

use std::collections::BTreeMap;

#[cfg(not(target_arch = "wasm32"))]
use crate::testing::cluster as host;
#[cfg(target_arch = "wasm32")]
use crate::wasm::cluster as host;
use crate::{Grants, Result};

impl Grants {
    /// Asks to read the Node's labels that start with `prefix`, such as `example.com`.
    pub fn node_labels(self, prefix: impl Into<String>) -> Self {
        self.ask("nodeLabels", prefix.into().into())
    }
}

/// The granted labels of this node's Node. If the API server does not answer, that is an error
/// which asks for a retry.
pub fn node_labels() -> Result<BTreeMap<String, String>> {
    Ok(host::node_labels()?.into_iter().collect())
}

/// What the API server supports. It needs no grant.
pub fn api_support() -> Result<ApiSupport> {
    host::api_support()
}

/// What the API server supports.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub struct ApiSupport {
    /// 1 for Kubernetes 1.34.
    pub major: u32,
    /// 34 for Kubernetes 1.34.
    pub minor: u32,
    pub(crate) features: BTreeMap<String, bool>,
}

impl ApiSupport {
    /// Whether the server keeps the ResourceSlice fields of a feature gate, such as
    /// `DRAPartitionableDevices`. wasdra knows only once it has tried to publish such a field, so
    /// offer the field unless this says `Some(false)`.
    pub fn keeps(&self, gate: &str) -> Option<bool> {
        self.features.get(gate).copied()
    }
}
