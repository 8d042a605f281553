//! What the tests and `cargo xtask` share: guests built on demand, and real Kubernetes nodes.

pub mod command;
pub mod folders;
pub mod guests;
pub mod packages;

pub use guests::test_guest;
