//! The host root, and what all guests under it share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use anyhow::{Context, Result, anyhow};
use cap_std::fs::Dir;

use super::mirror::Mirror;
use super::protected::Protected;
use super::{StandIn, Trace, stand_ins};
use crate::guest::capabilities::grants::{CompiledGrants, joined};
use crate::guest::capabilities::mounts::WritableMounts;
use crate::os::sync::lock;

pub struct NodeRoot {
    path: PathBuf,
    folder: Dir,
    protected: Vec<PathBuf>,
    stand_ins: BTreeMap<String, StandIn>,
    /// One driver's writable mount matters to another's mounts and hooks.
    rules: Mutex<Vec<Weak<CompiledGrants>>>,
    pub held_mounts: WritableMounts,
    trace: OnceLock<Arc<Trace>>,
    mirror: OnceLock<Mirror>,
}

impl NodeRoot {
    pub fn open(path: &Path, protected: Vec<PathBuf>) -> Result<Self> {
        let cannot_open = || {
            format!(
                "cannot open the host root {}; check --host-root",
                path.display()
            )
        };
        let path = path.canonicalize().with_context(cannot_open)?;
        Ok(Self {
            folder: Dir::open_ambient_dir(&path, cap_std::ambient_authority())
                .with_context(cannot_open)?,
            protected: protected
                .iter()
                .filter_map(|own| std::path::absolute(own).ok())
                .collect(),
            stand_ins: stand_ins::read(&path)?,
            path,
            rules: Mutex::default(),
            held_mounts: WritableMounts::default(),
            trace: OnceLock::new(),
            mirror: OnceLock::new(),
        })
    }

    /// The folder that guests have as `/`.
    pub fn folder(&self) -> &Dir {
        self.mirror().map_or(&self.folder, |mirror| &mirror.folder)
    }

    pub fn real_path(&self, node_path: &[String]) -> PathBuf {
        below(
            self.mirror().map_or(&self.path, |mirror| &mirror.path),
            node_path,
        )
    }

    pub fn find_protected(&self) -> Protected {
        Protected::find(&self.path, &self.folder, &self.protected)
    }

    pub fn stand_in(&self, path: &[String]) -> Option<StandIn> {
        match self.mirror() {
            Some(mirror) => mirror.stand_in(path),
            None => self.stand_ins.get(&joined(path)).copied(),
        }
    }

    pub fn register(&self, rules: &Arc<CompiledGrants>) {
        let mut all = lock(&self.rules);
        all.retain(|rules| rules.strong_count() > 0);
        all.push(Arc::downgrade(rules));
    }

    pub fn all_rules(&self) -> Vec<Arc<CompiledGrants>> {
        lock(&self.rules).iter().filter_map(Weak::upgrade).collect()
    }

    pub fn start_trace(&self) -> Arc<Trace> {
        self.trace.get_or_init(Arc::default).clone()
    }

    pub fn trace(&self) -> Option<&Trace> {
        self.trace.get().map(Arc::as_ref)
    }

    pub fn start_mirror(&self, empty_folder: &Path) -> Result<()> {
        let mirror = Mirror::new(&self.path, self.stand_ins.clone(), empty_folder)
            .with_context(|| format!("cannot open {}", empty_folder.display()))?;
        self.mirror
            .set(mirror)
            .map_err(|_| anyhow!("the sandbox already works on a copy"))
    }

    pub fn mirror(&self) -> Option<&Mirror> {
        self.mirror.get()
    }
}

/// Where a node path lies under `root`.
pub fn below(root: &Path, node_path: &[String]) -> PathBuf {
    node_path
        .iter()
        .fold(root.to_owned(), |path, name| path.join(name))
}
