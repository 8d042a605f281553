//! Lines for wasdra's log. Long lines are cut, and those beyond wasdra's limit for one call
//! are dropped. A panic is logged as the cause of the failed call.
//!
//! ```
//! # use wasdra_sdk::{log, testing::FakeNode};
//! # let node = FakeNode::new();
//! log::info(format!("found {} ports", 2));
//! assert_eq!(node.logged(), [(log::Level::Info, "found 2 ports".into())]);
//! ```

use crate::imports;

/// How much a line matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// Detail for the guest's author.
    Debug,
    /// A normal event.
    Info,
    /// Something that the operator should look at.
    Warn,
    /// A failure.
    Error,
}

/// Logs detail for the guest's author.
pub fn debug(message: impl AsRef<str>) {
    imports::log(Level::Debug, message.as_ref());
}

/// Logs a normal event.
pub fn info(message: impl AsRef<str>) {
    imports::log(Level::Info, message.as_ref());
}

/// Logs something that the operator should look at.
pub fn warn(message: impl AsRef<str>) {
    imports::log(Level::Warn, message.as_ref());
}

/// Logs a failure.
pub fn error(message: impl AsRef<str>) {
    imports::log(Level::Error, message.as_ref());
}
