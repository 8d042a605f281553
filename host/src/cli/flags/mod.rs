//! Groups of flags that several commands share, or that fill a plain type of another folder.

mod guest;
mod keys;
mod node;
mod registry;
mod validators;
mod values;

pub use guest::{GuestFlags, read_settings};
pub use keys::KeyFlags;
pub use node::{EndpointFlags, LabelFlags, TopologyFlags};
pub use registry::RegistryFlags;
pub use validators::ValidatorFlags;
