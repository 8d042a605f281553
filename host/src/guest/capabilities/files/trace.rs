//! A record of what guests did with their grants, for `wasdra check`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;

use crate::guest::capabilities::grants::{PathGrant, grant_covers, label_covers};
use crate::model::{Edits, Grants, HookGrant, Inventory};
use crate::os::sync::lock;

/// Everything that the guests of one sandbox used and made.
#[derive(Default)]
pub struct Trace(Mutex<Facts>);

#[derive(Default)]
struct Facts {
    paths: BTreeSet<(PathGrant, String)>,
    hooks: Vec<HookGrant>,
    groups: BTreeSet<u32>,
    labels: BTreeSet<String>,
    created: BTreeMap<String, PathBuf>,
}

impl Trace {
    /// The part of `grants` that nothing has needed so far.
    pub fn unused(&self, grants: &Grants) -> Grants {
        let facts = lock(&self.0);
        let is_unused = |kinds: &[PathGrant], grant: &str| {
            !facts
                .paths
                .iter()
                .any(|(kind, path)| kinds.contains(kind) && grant_covers(grant, path))
        };
        let mut unused = grants.clone();
        unused
            .read
            .retain(|path| is_unused(&[PathGrant::Read], path));
        unused
            .write
            .retain(|path| is_unused(&[PathGrant::Write], path));
        unused
            .devices
            .retain(|path| is_unused(&[PathGrant::Device], path));
        unused.mounts.retain(|mount| match mount.writable {
            true => is_unused(&[PathGrant::WritableMount], &mount.path),
            false => is_unused(&[PathGrant::Mount], &mount.path),
        });
        unused.hooks.retain(|hook| !facts.hooks.contains(hook));
        unused.groups.retain(|group| !facts.groups.contains(group));
        unused
            .labels
            .retain(|prefix| !facts.labels.iter().any(|key| label_covers(prefix, key)));
        unused
    }

    /// What guests made that still exists: each node path with its real path.
    pub fn created(&self) -> BTreeMap<String, PathBuf> {
        let mut created = lock(&self.0).created.clone();
        created.retain(|_, real| real.symlink_metadata().is_ok());
        created
    }

    pub(super) fn note_path(&self, kind: PathGrant, path: String) {
        lock(&self.0).paths.insert((kind, path));
    }

    pub(super) fn note_creation(&self, node_path: String, real: PathBuf) {
        lock(&self.0).created.insert(node_path, real);
    }

    pub(in crate::guest) fn note_labels(&self, inventory: &Inventory) {
        lock(&self.0)
            .labels
            .extend(inventory.labels.keys().cloned());
    }

    pub(in crate::guest) fn note_edits(&self, edits: &Edits) {
        let mut facts = lock(&self.0);
        facts.groups.extend(&edits.groups);
        facts.hooks.extend(edits.hooks.iter().map(|hook| HookGrant {
            path: hook.path.clone(),
            args: hook.args.clone(),
        }));
    }
}
