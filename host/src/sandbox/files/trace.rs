//! A record of what guests saw and changed, for `capture` and `check`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use super::{DeviceKind, StandIn};
use crate::sandbox::bindings::node::{FileKind, Metadata};
use crate::sandbox::lock;

/// What was at a node path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Seen {
    Folder,
    Link(String),
    /// A regular file, with its content if that was read.
    File(Option<Vec<u8>>),
    Device(StandIn),
    /// A socket or FIFO.
    Other,
}

impl Seen {
    pub(super) fn of(found: &Metadata, link_text: impl FnOnce() -> Option<String>) -> Self {
        let Metadata {
            major,
            minor,
            mode,
            uid,
            gid,
            ..
        } = *found;
        let device = |kind| {
            Self::Device(StandIn {
                kind,
                major,
                minor,
                mode,
                uid,
                gid,
            })
        };
        match found.kind {
            FileKind::Directory => Self::Folder,
            FileKind::Symlink => link_text().map_or(Self::Other, Self::Link),
            FileKind::File => Self::File(None),
            FileKind::CharDevice => device(DeviceKind::Char),
            FileKind::BlockDevice => device(DeviceKind::Block),
            FileKind::Other => Self::Other,
        }
    }
}

/// Everything that the guests of one sandbox did with the node's files.
#[derive(Default)]
pub struct Trace {
    seen: Mutex<BTreeMap<String, Seen>>,
    used: Mutex<BTreeSet<String>>,
    changed: Mutex<BTreeSet<String>>,
}

impl Trace {
    /// What was found, by resolved node path, with every folder and link on the way.
    pub fn seen_paths(&self) -> BTreeMap<String, Seen> {
        lock(&self.seen).clone()
    }

    /// The paths that a grant let through, as written and as resolved, whether or not they exist.
    pub fn used_paths(&self) -> BTreeSet<String> {
        lock(&self.used).clone()
    }

    /// The paths that were changed.
    pub fn changed_paths(&self) -> BTreeSet<String> {
        lock(&self.changed).clone()
    }

    pub(super) fn saw(&self, path: String, found: Seen) {
        let mut seen = lock(&self.seen);
        let forgets_content =
            found == Seen::File(None) && matches!(seen.get(&path), Some(Seen::File(_)));
        if !forgets_content {
            seen.insert(path, found);
        }
    }

    pub(super) fn used(&self, paths: [String; 2]) {
        lock(&self.used).extend(paths);
    }

    pub(super) fn changed(&self, path: String) {
        lock(&self.changed).insert(path);
    }
}
