//! The plain types that all other parts of the host use, and the rules that make each one valid.

mod claim;
mod device;
mod device_fields;
pub mod document;
mod edits;
mod facts;
mod inventory_check;
mod limits;
mod names;
pub mod partitions;
pub mod quantity;
mod runtime_edits;
mod selector;
// These are the SDK's own files, reached through a link so that `cargo package` includes them.
#[path = "../../scaffold/sdk/shared/mod.rs"]
pub mod shared;
pub mod text;

pub use claim::*;
pub use device::*;
pub use device_fields::DeviceFields;
pub use edits::*;
pub use facts::*;
pub use inventory_check::{check_inventory, check_whole_number_policies};
pub use limits::*;
pub use names::*;
pub use runtime_edits::*;
pub use selector::LabelSelector;
pub use shared::faults::{Effect, Point};
pub use shared::names::{
    is_dns_label, is_dns_subdomain, is_label_key, is_label_name, is_label_value,
};

/// Fields that pass through the host untouched.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;

/// The version of the package in `wit/`.
pub const WIT_VERSION: &str = "1.0.0";
