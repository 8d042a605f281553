//! The node, as guests learn of it.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::model::NodeName;

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";

/// The node's name, and the boot that it is in.
#[derive(Debug, Clone)]
pub struct NodeIdentity {
    pub node_name: NodeName,
    pub boot_id: String,
}

impl NodeIdentity {
    /// Reads the boot ID under `host_root`. If there is none, it asks the running kernel, which a
    /// container shares with its node. It blocks.
    pub fn read_boot_id(host_root: &Path) -> Result<String> {
        let mut path = host_root.join(BOOT_ID);
        let mut read = fs::read_to_string(&path);
        if read
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            path = Path::new("/").join(BOOT_ID);
            read = fs::read_to_string(&path);
        }
        let failed = || {
            format!(
                "cannot read the boot ID in {}, which tells a reboot from a restart",
                path.display()
            )
        };
        let text = read.with_context(failed)?;
        ensure!(!text.trim().is_empty(), "{}: the file is empty", failed());
        Ok(text.trim().into())
    }
}
