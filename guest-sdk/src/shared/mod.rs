//! The rules that the host and the guests must agree on.
//!
//! The host compiles these same files, so they use nothing else of the SDK. The bundled guests use
//! them too, but they are no part of the SDK's stable API.

pub mod cdi;
pub mod cidr;
pub mod cpus;
pub mod faults;
pub mod glob;
pub mod json;
pub mod links;
pub mod names;
pub mod pci;
pub mod quantity;
#[cfg(not(target_arch = "wasm32"))]
pub mod reactions;
