//! What to run: the file given to `--config`, or the flags that stand in for it.

mod file;
mod flags;
mod follow;

pub use file::{Config, DriverEntry, PolicyEntry, parse_pin};
pub use flags::{GuestArgs, SettingsArgs};
pub use follow::ConfigFile;
