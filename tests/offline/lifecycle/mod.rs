//! Crashes, reboots and upgrades.

mod damage;
mod failures;
mod kill_loop;
mod model;
mod release;
mod repeats;
mod rolling_update;
pub mod workshop;
