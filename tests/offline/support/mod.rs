//! What the offline tests share.

pub mod drivers;
pub mod fake_api;
pub mod host;
pub mod nri;
pub mod port;
mod process;
pub mod seed;
