//! What an operator sees of a host: its log, its problems, and the probes and metrics of `--listen`.

pub mod changes;
mod gauges;
pub mod log;
pub mod metrics;
pub mod problems;
mod server;

pub use gauges::{DriverGauges, MAX_NAMED_DEVICES, RunningModule};
pub use server::{bind, serve};

/// What the port reports on. Its methods run on the async thread and must not block.
pub trait Observed: Send + Sync {
    /// Why the host is not ready. Empty when it is.
    fn not_ready(&self) -> Vec<String>;

    /// A process that serves several nodes gives a driver once for each of them.
    fn drivers(&self) -> Vec<DriverGauges>;

    /// The problems of each node, where those are kept apart from the process's own.
    fn node_problems(&self) -> Vec<problems::Problems> {
        Vec::new()
    }
}
