//! Which ResourceSlices should exist, and the writes that lead there. Nothing here does I/O.

mod fields;
mod gates;
mod layout;
mod limits;
mod object;
mod offer;
mod plan;
mod render;
mod step;
#[cfg(test)]
mod tests;

pub use self::fields::FieldSupport;
pub use self::gates::{PER_DEVICE_NODES, TAINTS};
pub use self::object::{ReceivedSlice, StoredSlice, to_wire};
pub use self::plan::{DesiredState, Plan, plan};
pub use self::render::render_slices;
pub use self::step::Step;
use crate::model::{NodeName, Pool};

/// The pools that one publisher answers for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// Those that only this node reaches.
    Node(NodeName),
    /// Those that several nodes reach.
    Shared,
}

impl Scope {
    pub(super) fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Node(node) => Some(node),
            Self::Shared => None,
        }
    }

    pub(super) fn covers(&self, pool: &Pool) -> bool {
        pool.is_shared() == (*self == Self::Shared)
    }
}
