//! The plain types that every other part of the host speaks.

mod claim;
mod description;
mod device;
pub mod document;
mod edits;
mod limits;
mod names;
pub mod text;

pub use claim::*;
pub use description::*;
pub use device::*;
pub use edits::*;
pub use limits::*;
pub use names::*;

/// Fields that pass through the host untouched.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;

/// The version of the package in `wit/`.
pub const WIT_VERSION: &str = "1.0.0";
