//! The wasdra host: runs Kubernetes device drivers that are WebAssembly modules.
//!
//! The library only serves the `wasdra` binary and its tests. `docs/architecture.md` explains its parts.

mod adapters;
mod admin;
mod agent;
mod calls;
mod claims;
pub mod cli;
mod cluster;
mod devices;
mod guest;
#[doc(hidden)]
pub mod internal;
mod links;
mod model;
mod observe;
mod os;
mod tools;
