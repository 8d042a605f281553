//! Tells the operator of nodes that a container must be root to open.
//!
//! The device plugin API cannot carry a mode, so a container's node has that of the node's own.

use std::collections::{BTreeMap, BTreeSet};

use crate::scan::Found;
use crate::unit::{Access, Member};

const MAX_NAMED_NODES: usize = 3;

/// Who can open a node, besides root.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Opener {
    Nobody,
    User(u32),
    Group(u32),
}

/// One note for each set of the kind's nodes that the same few can open.
pub fn notes(kind: &str, found: &[Found]) -> Vec<String> {
    let mut closed = BTreeMap::<_, BTreeSet<_>>::new();
    for member in found.iter().flat_map(|found| &found.unit.members) {
        if let Some(opener) = sole_opener(member) {
            closed
                .entry(opener)
                .or_default()
                .insert(member.path.as_str());
        }
    }
    let note = |(opener, nodes): (Opener, BTreeSet<&str>)| {
        let named: Vec<_> = nodes.iter().take(MAX_NAMED_NODES).copied().collect();
        let mut list = named.join(", ");
        if nodes.len() > named.len() {
            list += &format!(" and {} more", nodes.len() - named.len());
        }
        match opener {
            Opener::Nobody => format!(
                "{kind}: only root can open {list}; for other users, set \
                 device_ownership_from_security_context in the container runtime, or use DRA"
            ),
            Opener::User(uid) => format!("{kind}: only root and user {uid} can open {list}"),
            Opener::Group(gid) => format!(
                "{kind}: only root and group {gid} can open {list}; for other users, add {gid} \
                 to the pod's supplementalGroups"
            ),
        }
    };
    closed.into_iter().map(note).collect()
}

/// Gives nothing for a mount, and for a node that anybody can open.
fn sole_opener(
    Member {
        access, metadata, ..
    }: &Member,
) -> Option<Opener> {
    let Access::Node { permissions, .. } = access else {
        return None;
    };
    let needed =
        4 * u32::from(permissions.contains('r')) + 2 * u32::from(permissions.contains('w'));
    let allows = |shift: u32| (metadata.mode >> shift) & needed == needed;
    if allows(0) {
        None
    } else if metadata.gid != 0 && allows(3) {
        Some(Opener::Group(metadata.gid))
    } else if metadata.uid != 0 && allows(6) {
        Some(Opener::User(metadata.uid))
    } else {
        Some(Opener::Nobody)
    }
}
