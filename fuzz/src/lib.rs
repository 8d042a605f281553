//! The host's parsers, taken by path: instrumenting the whole host would mean instrumenting wasmtime.

#[path = "../../host/src/agent/config/file.rs"]
pub mod config;
#[path = "../../host/src/agent/config/limits.rs"]
mod limits;
#[path = "../../host/src/model/mod.rs"]
pub mod model;
#[path = "../../host/src/claims/ledger/record.rs"]
pub mod record;
#[path = "../../host/src/guest/source/reference.rs"]
pub mod reference;

/// The path by which the host's files know `reference`.
mod guest {
    pub(crate) use crate::reference as source;
}
