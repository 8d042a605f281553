//! The folder that holds the state of all of a fleet's nodes. None of it outlasts the fleet.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::model::NodeName;
use crate::os::folder::absent_as_none;

const NODES: &str = "nodes";
const STORE: &str = "store";
const PREFLIGHT: &str = "preflight";

/// Its methods block, unless they only give a path.
pub struct FleetFolder {
    path: PathBuf,
    _locked: File,
}

impl FleetFolder {
    /// Makes and locks the folder, and removes what a fleet that crashed left in it.
    pub fn take(path: PathBuf) -> Result<Self> {
        let failed = || {
            format!(
                "cannot use the folder {} for the fleet's state (--state-dir)",
                path.display()
            )
        };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        let locked = made.and_then(|()| File::open(&path)).with_context(failed)?;
        match locked.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("{}: another fleet has it", failed()),
            Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
        }
        // Each node keeps its copy of the host root open, and the usual soft limit is 1,024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let raised = Rlimit {
            current: maximum,
            maximum,
        };
        if let Err(error) = setrlimit(Resource::Nofile, raised) {
            tracing::info!("cannot raise the limit on open files: {error}");
        }
        let folder = Self {
            path,
            _locked: locked,
        };
        folder.empty()?;
        Ok(folder)
    }

    pub fn of_node(&self, node: &NodeName) -> PathBuf {
        self.path.join(NODES).join(node.as_str())
    }

    pub fn store(&self) -> PathBuf {
        self.path.join(STORE)
    }

    pub fn preflight(&self) -> PathBuf {
        self.path.join(PREFLIGHT)
    }

    pub fn remove(&self) -> Result<()> {
        self.empty()?;
        // It stays if somebody has put a file of their own in it.
        fs::remove_dir(&self.path).ok();
        Ok(())
    }

    fn empty(&self) -> Result<()> {
        ([NODES, STORE, PREFLIGHT].iter()).try_for_each(|name| remove_all(&self.path.join(name)))
    }
}

pub fn remove_all(path: &Path) -> Result<()> {
    absent_as_none(fs::remove_dir_all(path))
        .map(drop)
        .with_context(|| format!("cannot remove {}", path.display()))
}

/// Makes an empty folder, in place of whatever was there.
pub fn make_empty(path: &Path) -> Result<()> {
    remove_all(path)?;
    fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))
}
