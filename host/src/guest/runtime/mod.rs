//! Compiles guests, and runs them within their limits.

pub mod answers;
pub mod arguments;
pub mod bindings;
pub mod cache;
pub mod clock;
pub mod compiled;
pub mod compiler;
pub mod driver;
pub mod engine;
pub mod error;
pub mod instance;
pub mod loader;
pub mod memory;
pub mod policy;
pub mod runner;

use compiled::Compiled;
use driver::{DriverGuest, GuestContext};
use error::GuestError;
use policy::PolicyGuest;
