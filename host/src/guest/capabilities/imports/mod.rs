//! What a guest can call, one file for each import.

mod ledger;
mod log;
mod node;
mod wasi;

pub use ledger::{Ledger, check_state};
pub use log::GuestLog;
pub use wasi::{Wasi, add_wasi};

use crate::guest::runtime::bindings::{device_types, types};
use crate::guest::runtime::instance::State;

impl types::Host for State {}
impl device_types::Host for State {}
