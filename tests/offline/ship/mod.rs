//! Registries, the `--listen` port and what the chart renders.

pub mod chart;
mod listen;
mod registries;
pub mod registry;
