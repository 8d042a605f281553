//! The `wasdra:cpus` import.

use bindings::wasdra::cpus::pinning as wit;

use crate::{Edits, Error, Result};

mod bindings {
    include!("generated/cpus.rs");
}

pub fn attach(device: Option<u32>, edits: &Edits) -> Result<()> {
    for pinning in edits.pinnings() {
        let cpus = wit::CpuSet {
            cpus: pinning.cpus.iter().collect(),
            memory_nodes: pinning.memory_nodes.iter().collect(),
            exclusive: pinning.exclusive,
        };
        wit::pin(device, &cpus).map_err(Error::new)?;
    }
    Ok(())
}
