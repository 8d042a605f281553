//! A record of what the guest under test did with its grants.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::guest::{Grants, Observer};
use crate::os::sync::lock;

pub struct Trace {
    unused: Mutex<Grants>,
    /// Each node path with the path that it has in this process.
    created: Mutex<BTreeMap<String, PathBuf>>,
}

/// A file or folder that the guest made.
pub struct Created {
    pub node_path: String,
    pub real_path: PathBuf,
    pub is_folder: bool,
}

impl Trace {
    pub fn new(grants: Grants) -> Self {
        Self {
            unused: Mutex::new(grants),
            created: Mutex::default(),
        }
    }

    /// The grants that nothing has needed so far.
    pub fn unused_grants(&self) -> Grants {
        lock(&self.unused).clone()
    }

    /// What the guest made and has not removed. A folder comes before its entries.
    pub fn leftovers(&self) -> Result<Vec<Created>> {
        let mut left = Vec::new();
        for (node_path, real_path) in lock(&self.created).clone() {
            let is_folder = match real_path.symlink_metadata() {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    continue;
                }
                found => found
                    .with_context(|| format!("cannot look at {}", real_path.display()))?
                    .is_dir(),
            };
            left.push(Created {
                node_path,
                real_path,
                is_folder,
            });
        }
        Ok(left)
    }
}

impl Observer for Trace {
    fn used_grant(&self, remove_used: &dyn Fn(&mut Grants)) {
        remove_used(&mut lock(&self.unused));
    }

    fn creating(&self, node_path: String, real_path: PathBuf) {
        lock(&self.created).insert(node_path, real_path);
    }
}
