//! The host root, and what all guests under it share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use anyhow::{Context, Result};
use cap_std::fs::Dir;

use super::{Seen, StandIn, Trace, stand_ins};
use crate::sandbox::grants::{Rules, joined};
use crate::sandbox::lock;

pub struct NodeRoot {
    path: PathBuf,
    folder: Dir,
    protected: Vec<PathBuf>,
    stand_ins: BTreeMap<String, StandIn>,
    /// One driver's writable mount matters to another's mounts and hooks.
    rules: Mutex<Vec<Weak<Rules>>>,
    trace: OnceLock<Arc<Trace>>,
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
            trace: OnceLock::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self) -> &Dir {
        &self.folder
    }

    pub fn protected(&self) -> &[PathBuf] {
        &self.protected
    }

    pub fn real_path(&self, node_path: &[String]) -> PathBuf {
        node_path
            .iter()
            .fold(self.path.clone(), |path, name| path.join(name))
    }

    pub fn stand_in(&self, path: &[String]) -> Option<&StandIn> {
        self.stand_ins.get(&joined(path))
    }

    pub fn register(&self, rules: &Arc<Rules>) {
        let mut all = lock(&self.rules);
        all.retain(|rules| rules.strong_count() > 0);
        all.push(Arc::downgrade(rules));
    }

    pub fn all_rules(&self) -> Vec<Arc<Rules>> {
        lock(&self.rules).iter().filter_map(Weak::upgrade).collect()
    }

    pub fn start_trace(&self) -> Arc<Trace> {
        self.trace.get_or_init(Arc::default).clone()
    }

    pub fn record(&self, path: &[String], seen: impl FnOnce() -> Seen) {
        if let Some(trace) = self.trace.get() {
            trace.saw(joined(path), seen());
        }
    }

    pub fn record_use(&self, written: &str, resolved: &[String]) {
        if let Some(trace) = self.trace.get() {
            trace.used([written.to_owned(), joined(resolved)]);
        }
    }

    pub fn record_change(&self, path: &[String]) {
        if let Some(trace) = self.trace.get() {
            trace.changed(joined(path));
        }
    }
}
