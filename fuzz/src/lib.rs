//! The host's parsers, taken by path: instrumenting the whole host would mean instrumenting wasmtime.

#[path = "../../host/src/config/file.rs"]
pub mod config;
#[path = "../../host/src/document/mod.rs"]
pub mod document;
#[path = "../../host/src/model/mod.rs"]
pub mod model;
#[path = "../../host/src/modules/reference.rs"]
pub mod modules;
#[path = "../../host/src/ledger/record.rs"]
pub mod record;
