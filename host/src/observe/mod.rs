//! What an operator sees of a host: its log, its problems, and the probes and metrics of `--listen`.

pub mod changes;
pub mod log;
pub mod metrics;
pub mod problems;
mod server;

pub use server::{bind, serve};

/// What the port reports on. Both methods run on the async thread and must not block.
pub trait Observed: Send + Sync {
    /// Why the host is not ready. Empty when it is.
    fn not_ready(&self) -> Vec<String>;

    fn drivers(&self) -> Vec<DriverGauges>;
}

/// A driver's counts at the moment of a scrape.
#[derive(Debug, Clone, Default)]
pub struct DriverGauges {
    pub driver: String,
    pub devices: usize,
    pub unhealthy: usize,
    pub prepared_claims: usize,
}
