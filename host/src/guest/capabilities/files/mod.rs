//! The node's files, under the `read` and `write` grants. The WIT calls this import `node`.
//!
//! Other capabilities resolve the paths that guests name through [`Files`] too.

mod access;
mod changes;
mod import;
mod inspector;
mod protected;
mod reads;
mod stand_in;
mod tree;
mod unguarded;
mod walk;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use wasmtime::component::{Component, Linker};

pub use access::{FileError, FileUse, Files};
pub use inspector::{Content, FileState, Inspector};
pub use protected::ProtectedPaths;
pub use tree::real_time;
pub use walk::Place;

use super::paths::PathSet;
use super::{Backend, Capability, Grants};
use crate::guest::runtime::bindings::types;
use crate::guest::runtime::instance::InstanceState;
use crate::guest::{SandboxOptions, World};
use stand_in::{CopiedTree, EffectsFile, Kernel, MadeUpTree};
use tree::{RealTree, Tree};

#[derive(Default)]
pub struct FileGrants {
    /// Holds the `write` paths too.
    read: PathSet,
    write: PathSet,
}

impl Capability for FileGrants {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => import::link(linker),
            World::Policy => Ok(()),
        }
    }

    fn read_request(answer: &types::Grants, asked: &mut Grants) {
        asked.read.clone_from(&answer.read);
        asked.write.clone_from(&answer.write);
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        let read = PathSet::granted(granted.read.iter().chain(&granted.write));
        let write = PathSet::granted(&granted.write);
        asked.read.retain(|path| !read.includes(path));
        asked.write.retain(|path| !write.includes(path));
    }

    fn new(grants: &Grants) -> Result<Self> {
        Ok(Self {
            write: PathSet::parse("write", &grants.write)?,
            read: PathSet::parse("read", grants.read.iter().chain(&grants.write))?,
        })
    }

    fn has_effects(grants: &Grants) -> bool {
        !grants.write.is_empty()
    }
}

impl FileGrants {
    fn may_read(&self, path: &[String]) -> bool {
        self.read.covers(path)
    }

    pub(super) fn may_write(&self, path: &[String]) -> bool {
        self.write.covers(path)
    }

    /// Whether `path` is readable, or is on the way to something that is.
    fn may_see(&self, path: &[String]) -> bool {
        self.read.covers(path) || self.read.has_match_below(path)
    }
}

/// The folder that guests have as `/`.
#[derive(Clone)]
pub struct HostRoot {
    /// What guests work on: `original`, or a copy of it.
    tree: Arc<dyn Tree>,
    original: Arc<dyn Tree>,
    /// Makes `tree` react. A copy always has one, and a made-up tree if it declares effects.
    kernel: Option<Arc<Kernel>>,
    /// The host's own files, by their absolute paths in this process.
    own_paths: Vec<PathBuf>,
}

impl HostRoot {
    /// The monotonic clock that guests read.
    pub(super) fn now(&self) -> Duration {
        self.kernel.as_deref().map_or_else(real_time, Kernel::now)
    }

    /// Lets `time` pass on that clock.
    pub(super) fn sleep(&self, time: Duration) {
        match &self.kernel {
            Some(kernel) => kernel.sleep(time),
            None => std::thread::sleep(time),
        }
    }

    /// Brings a tree that reacts up to date, as before each call of a driver. It may block.
    pub(super) fn settle(&self) {
        self.kernel.iter().for_each(|kernel| kernel.settle());
    }
}

impl Backend for HostRoot {
    fn open(options: &SandboxOptions) -> Result<Self> {
        let real = RealTree::open(&options.host_root).with_context(|| {
            format!(
                "cannot open the node root {} (--host-root)",
                options.host_root.display()
            )
        })?;
        let (effects, tree): (_, Arc<dyn Tree>) = match real.path == Path::new("/") {
            true => (None, Arc::new(real)),
            false => (EffectsFile::read(&real)?, Arc::new(MadeUpTree::open(real)?)),
        };
        let own_paths = (options.protected.iter())
            .chain(&options.cache_dir)
            .chain(&options.precompiled_dir)
            .map(|own| {
                std::path::absolute(own).with_context(|| format!("cannot locate {}", own.display()))
            });
        Ok(Self {
            kernel: effects.map(|effects| Kernel::new(tree.clone(), Some(effects))),
            original: tree.clone(),
            tree,
            own_paths: own_paths.collect::<Result<_>>()?,
        })
    }

    fn stand_in(&self, folder: &Path) -> Result<Self> {
        let copy =
            RealTree::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
        let tree = Arc::new(CopiedTree::new(self.tree.clone(), copy));
        let effects = (self.kernel.as_ref()).and_then(|kernel| kernel.effects.clone());
        Ok(Self {
            kernel: Some(Kernel::new(tree.clone(), effects)),
            tree,
            ..self.clone()
        })
    }

    fn finish_capture(&self) -> Result<()> {
        (self.kernel.iter()).try_for_each(|kernel| kernel.finish_capture())?;
        Ok(self.tree.finish_capture()?)
    }
}
