//! What a [`Policy`](crate::Policy) may ask about the event that it is deciding.
//!
//! A position counts through the event's `devices` and then through [`relatives`]. Positions are
//! answered in ascending order.
//!
//! ```
//! use wasdra_sdk::{prelude::*, scene, testing::FakeScene};
//!
//! /// Takes away the first device of one node, with its partitions.
//! #[derive(Default)]
//! struct Unplug;
//!
//! impl Policy for Unplug {
//!     type Settings = Value;
//!
//!     fn decide(&mut self, event: &Event) -> Decision {
//!         if event.point != "device" || scene::node().as_deref() != Some("rack-7") {
//!             return Decision::pass();
//!         }
//!         let gone = [0].into_iter().chain(scene::partitions(&[0]));
//!         let gone = gone.map(|position| Action::vanish().target(position as usize));
//!         gone.fold(Decision::pass(), Decision::action)
//!     }
//! }
//!
//! FakeScene::new().node(Some("rack-7")).partitions(0, &[1, 2]);
//! assert_eq!(Unplug.decide(&Event::new("device")).actions.len(), 3);
//! ```

use crate::DeviceRef;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::scene as host;
#[cfg(target_arch = "wasm32")]
use crate::wasm::scene as host;

/// What is known of a claim beyond its [`ClaimRef`](crate::ClaimRef).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClaimFacts {
    /// The names of the pods that it is reserved for, in the claim's namespace.
    pub pods: Vec<String>,
    /// Whether Kubernetes made it for one pod, and so gave it a random name.
    pub generated: bool,
}

/// The node's name. There is none under `wasdra publish`, whose events show only shared pools.
pub fn node() -> Option<String> {
    host::node()
}

/// One entry for each of the event's claims.
pub fn claims() -> Vec<ClaimFacts> {
    host::claims()
}

/// The devices that the event does not list, but that draw on a counter set with one that it does.
pub fn relatives() -> Vec<DeviceRef> {
    let relatives = host::relatives().into_iter();
    relatives
        .map(|(pool, name)| DeviceRef { pool, name })
        .collect()
}

/// Each value that an attribute has, as text and in ascending order, with the positions of the
/// devices that have it. A name without a domain is in the driver's domain.
pub fn attribute(name: &str) -> Vec<(String, Vec<u32>)> {
    host::attribute(name)
}

/// The partitions of these devices, without the devices themselves. One device is a partition of
/// another if it takes no more of any counter, and the two cannot be allocated together.
pub fn partitions(devices: &[u32]) -> Vec<u32> {
    host::partitions(devices)
}

/// Those of the devices that are no partition of another of them.
pub fn outermost(devices: &[u32]) -> Vec<u32> {
    host::outermost(devices)
}
