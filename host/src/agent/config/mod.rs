//! What to run: the drivers and the policy in the file given to `--config`.

mod file;
mod follow;
mod limits;

pub use file::{Config, DriverEntry, PolicyEntry, parse_pin};
pub use follow::ConfigFile;
