//! Pinning a claim's containers to CPUs. wasdra applies it through the container runtime's NRI.
//!
//! ```
//! use wasdra_sdk::cpus::{CpuSet, Pinning};
//! use wasdra_sdk::prelude::*;
//!
//! let cpus = CpuSet::parse("2-3")?;
//! let grants = Grants::new().cpus(&cpus);
//! let edits = Edits::new().pin(Pinning::exclusive(cpus));
//! assert_eq!(edits.pinnings()[0].cpus.to_string(), "2-3");
//! # Ok::<(), Error>(())
//! ```

use crate::more_edits::Attach;
pub use crate::shared::cpus::{CpuSet, NUMA_NODES, ONLINE, Pinning};
use crate::{Edits, Error, Grants, Result, json, node};

impl CpuSet {
    /// Reads a list such as `0-3,8`.
    pub fn parse(list: &str) -> Result<Self> {
        list.parse().map_err(Error::new)
    }

    /// Reads a file that holds a list, such as [`ONLINE`].
    pub fn read(path: &str) -> Result<Self> {
        Self::parse(&node::read_text(path)?).map_err(|error| error.context(path))
    }
}

impl Pinning {
    /// The containers run on these CPUs, and all other containers are kept off them.
    pub fn exclusive(cpus: CpuSet) -> Self {
        Self {
            exclusive: true,
            ..Self::shared(cpus)
        }
    }

    /// The containers run on those of these CPUs that no claim has exclusively.
    pub fn shared(cpus: CpuSet) -> Self {
        Self {
            cpus,
            ..Self::default()
        }
    }

    /// The containers get their memory from these NUMA nodes only.
    pub fn with_memory_nodes(mut self, nodes: CpuSet) -> Self {
        self.memory_nodes = nodes;
        self
    }
}

impl Edits {
    /// Pins the container. One with several pinnings runs on all of their CPUs. It needs
    /// [`Grants::cpus`], and the device plugin API cannot carry it.
    pub fn pin(mut self, pinning: Pinning) -> Self {
        self.more.attach_cpus = Attach::CPUS;
        self.more.pinnings.push(pinning);
        self
    }

    /// What was given to [`pin`](Self::pin).
    pub fn pinnings(&self) -> &[Pinning] {
        &self.more.pinnings
    }
}

impl Grants {
    /// Asks to pin containers to these CPUs, and to keep other containers off them.
    pub fn cpus(self, cpus: &CpuSet) -> Self {
        self.ask("cpus", json!(cpus))
    }
}
