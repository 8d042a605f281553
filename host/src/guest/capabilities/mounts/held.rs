//! The writable mounts that containers still have.
//!
//! A container keeps its mount after the driver's grants have changed or the driver has gone. So
//! the grants in use do not name every folder in which a container could plant a link.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use crate::guest::SandboxOptions;
use crate::guest::capabilities::Backend;
use crate::guest::capabilities::paths::split_path;
use crate::os::sync::lock;

/// Counts the holders of each path. Clones share the counts.
#[derive(Clone, Default)]
pub struct WritableMounts(Arc<Mutex<HashMap<Vec<String>, usize>>>);

/// Keeps some paths counted as writable mounts until it is dropped.
#[must_use]
pub struct HeldMounts {
    counts: WritableMounts,
    paths: Vec<Vec<String>>,
}

impl Backend for WritableMounts {
    fn open(_: &SandboxOptions) -> anyhow::Result<Self> {
        Ok(Self::default())
    }
}

impl WritableMounts {
    pub fn hold(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> HeldMounts {
        let paths: Vec<_> = paths
            .into_iter()
            .map(|path| split_path(path.as_ref()))
            .collect();
        for path in &paths {
            *lock(&self.0).entry(path.clone()).or_default() += 1;
        }
        HeldMounts {
            counts: self.clone(),
            paths,
        }
    }

    /// Whether `path` is a held mount, or lies below one.
    pub fn cover(&self, path: &[String]) -> bool {
        let counts = lock(&self.0);
        (0..=path.len()).any(|depth| counts.contains_key(&path[..depth]))
    }

    /// Whether `folder` is a held mount, or lies above one.
    pub fn lie_below(&self, folder: &[String]) -> bool {
        lock(&self.0).keys().any(|held| held.starts_with(folder))
    }
}

impl Drop for HeldMounts {
    fn drop(&mut self) {
        let mut counts = lock(&self.counts.0);
        for path in self.paths.drain(..) {
            match counts.entry(path) {
                Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
                entry => drop(entry.and_modify(|count| *count -= 1)),
            }
        }
    }
}
