//! Registries, the `--listen` port and what the chart renders.

pub mod chart;
pub mod gateway;
mod listen;
mod logins;
mod platforms;
mod registries;
pub mod registry;
mod rollouts;
