//! The paths that no grant reaches.

use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata, MetadataExt};

use super::STAND_INS_FILE;
use super::walk::{Watcher, walk};
use crate::guest::capabilities::grants::{Pattern, components};

/// Where a process's secrets can be read.
const PROCESS_FILES: [&str; 5] = [
    "/proc/kcore",
    "/proc/[0-9]*/cmdline",
    "/proc/[0-9]*/environ",
    "/proc/[0-9]*/mem",
    "/proc/[0-9]*/task",
];

/// The host's own files, under every name by which a guest could come to them.
pub struct Protected {
    paths: Vec<Pattern>,
    /// Device and inode, which also give away a bind mount under another name.
    identities: Vec<(u64, u64)>,
}

impl Protected {
    pub fn find(root_path: &Path, root: &Dir, own_paths: &[PathBuf]) -> Self {
        let mut paths: Vec<_> = PROCESS_FILES
            .iter()
            .filter_map(|path| Pattern::parse(path).ok())
            .collect();
        paths.push(Pattern::literal(&components(STAND_INS_FILE)));
        let mut identities = Vec::new();
        for own in own_paths {
            identities.extend(own.metadata().map(|found| (found.dev(), found.ino())));
            let real = canonical(own);
            // In a pod, a folder is mounted at the path that it has on the node.
            let mut names = vec![own.as_path(), &real];
            names.extend(real.strip_prefix(root_path));
            let mut node_paths = Vec::new();
            for name in names {
                let name = format!("/{}", name.to_string_lossy());
                node_paths.push(components(&name));
                node_paths.extend(walk(root, &name, true, &Unwatched).map(|place| place.path));
            }
            node_paths.sort();
            node_paths.dedup();
            paths.extend(node_paths.iter().map(|path| Pattern::literal(path)));
        }
        Self { paths, identities }
    }

    pub fn covers(&self, path: &[String], found: Option<&Metadata>) -> bool {
        found.is_some_and(|found| self.is(found)) || self.paths.iter().any(|own| own.covers(path))
    }

    pub fn is(&self, found: &Metadata) -> bool {
        self.identities.contains(&(found.dev(), found.ino()))
    }

    pub fn lies_below(&self, path: &[String]) -> bool {
        self.paths.iter().any(|own| own.is_below(path))
    }
}

/// Resolves as much of `path` as exists.
fn canonical(path: &Path) -> PathBuf {
    path.canonicalize()
        .unwrap_or_else(|_| match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => canonical(parent).join(name),
            _ => path.to_owned(),
        })
}

/// Lets the host's own walks go anywhere.
struct Unwatched;

impl Watcher for Unwatched {}
