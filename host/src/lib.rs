//! The wasdra host: runs Kubernetes device drivers that are WebAssembly modules.
//!
//! The library serves the `wasdra` binary and its tests, and is not a stable API.

pub mod admin;
pub mod agent;
pub mod cdi;
pub mod check;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod document;
pub mod driver;
pub mod faults;
pub mod folder;
pub mod kubelet;
pub mod labels;
pub mod ledger;
pub mod model;
pub mod modules;
pub mod observe;
pub mod oci;
pub mod problems;
pub mod rehearsal;
pub mod sandbox;
pub mod sync;
pub mod topology;
pub mod watch;
