//! What to run: the drivers and the policy in the file given to `--config`.

mod chart_values;
mod copy;
mod file;
mod follow;
mod limits;
mod overrides;
mod placement;
#[cfg(test)]
mod tests;

pub use chart_values::ChartValues;
pub use copy::ConfigCopy;
pub use file::{Config, DriverEntry, PolicyEntry, parse_pin};
pub use follow::ConfigFile;
pub use placement::{Override, Placement};
