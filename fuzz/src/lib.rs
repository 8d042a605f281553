//! The host's parsers, taken by path: instrumenting the whole host would mean instrumenting wasmtime.

#[path = "../../host/src/agent/config/file.rs"]
pub mod config;
#[path = "../../host/src/agent/config/limits.rs"]
mod limits;
#[path = "../../host/src/model/mod.rs"]
pub mod model;
#[path = "../../host/src/agent/config/overrides.rs"]
mod overrides;
#[path = "../../host/src/agent/config/placement.rs"]
pub mod placement;
#[path = "../../host/src/claims/ledger/record.rs"]
pub mod record;
#[path = "../../host/src/guest/source/reference.rs"]
pub mod reference;

// The names by which the config's files know each other.
use config::{self as file, Config, DriverEntry};
use placement::{Override, Placement};

/// What the host's files take from its `guest` module.
mod guest {
    pub(crate) use crate::reference as source;

    /// The real type comes with wasmtime. Its parser is derived by serde, and is not fuzzed.
    pub type Grants = serde_json::Value;
}
