//! Registries, the `--listen` port and what the chart renders.

mod chart;
mod listen;
mod registries;
mod registry;
