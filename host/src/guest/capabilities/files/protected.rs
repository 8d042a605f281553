//! The paths that no grant reaches: the host's own files, and other processes' secrets.

use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cap_std::fs::{Metadata, MetadataExt};

use super::FileError;
use super::tree::RealTree;
use super::walk::{Guard, is_dead_end, walk};
use crate::guest::capabilities::paths::split_path;
use crate::guest::capabilities::pattern::Pattern;

/// Where a process's secrets can be read.
const PROCESS_FILES: [&str; 5] = [
    "/proc/kcore",
    "/proc/[0-9]*/cmdline",
    "/proc/[0-9]*/environ",
    "/proc/[0-9]*/mem",
    "/proc/[0-9]*/task",
];

/// The protected files, under every name by which a guest could come to them.
pub struct ProtectedPaths {
    paths: Vec<Pattern>,
    /// Device and inode numbers, which also give away a bind mount under another name.
    identities: Vec<(u64, u64)>,
}

impl ProtectedPaths {
    /// `own_paths` are paths in this process. They need not exist.
    pub(super) fn find(root: &RealTree, own_paths: &[PathBuf]) -> Result<Self> {
        let paths = PROCESS_FILES
            .into_iter()
            .map(Pattern::parse)
            .collect::<Result<_>>()?;
        let mut protected = Self {
            paths,
            identities: Vec::new(),
        };
        for own in own_paths {
            (protected.add(root, own))
                .with_context(|| format!("cannot locate wasdra's own {}", own.display()))?;
        }
        Ok(protected)
    }

    /// Whether `path` is protected, or lies below a path that is.
    pub(super) fn cover(&self, path: &[String]) -> bool {
        self.paths.iter().any(|own| own.covers(path))
    }

    /// Whether the file is a protected one, whatever name it was found by.
    pub(super) fn include(&self, found: &Metadata) -> bool {
        self.identities.contains(&(found.dev(), found.ino()))
    }

    pub(super) fn lie_below(&self, path: &[String]) -> bool {
        self.paths.iter().any(|own| own.has_match_below(path))
    }

    fn add(&mut self, root: &RealTree, own: &Path) -> Result<()> {
        match own.metadata() {
            Ok(found) => self.identities.push((found.dev(), found.ino())),
            Err(error) if is_dead_end(&error) => {}
            Err(error) => return Err(error.into()),
        }
        let resolved = resolve_existing_part(own)?;
        // In a pod, a folder is mounted at the path that it has on the node.
        let mut names = vec![own, &resolved];
        names.extend(resolved.strip_prefix(&root.path));
        let mut node_paths = Vec::new();
        for name in names {
            let name = format!("/{}", name.to_string_lossy());
            node_paths.push(split_path(&name));
            match walk(&root.folder, &name, true, &Unguarded) {
                Ok(place) => node_paths.push(place.path),
                // Links that form a loop lead to no file.
                Err(FileError::Invalid(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        node_paths.sort();
        node_paths.dedup();
        self.paths
            .extend(node_paths.iter().map(|path| Pattern::literal(path)));
        Ok(())
    }
}

fn resolve_existing_part(path: &Path) -> io::Result<PathBuf> {
    match path.canonicalize() {
        Err(error) if is_dead_end(&error) => match path.parent().zip(path.file_name()) {
            Some((parent, name)) => Ok(resolve_existing_part(parent)?.join(name)),
            None => Ok(path.to_owned()),
        },
        resolved => resolved,
    }
}

/// Lets the host's own walks go anywhere.
struct Unguarded;

impl Guard for Unguarded {}
