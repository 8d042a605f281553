//! Groups of flags that several commands share, or that fill a plain type of another folder.

mod guest;
mod node;
mod registry;
mod values;

pub use guest::{GuestFlags, read_settings};
pub use node::{EndpointFlags, LabelFlags, TopologyFlags};
pub use registry::RegistryFlags;
