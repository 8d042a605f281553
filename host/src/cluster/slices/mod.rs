//! Which ResourceSlices should exist, and the writes that lead there. Nothing here does I/O.

mod fields;
mod layout;
mod limits;
mod object;
mod plan;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::fields::{FieldSupport, TAINTS};
pub use self::object::{StoredSlice, to_wire};
pub use self::plan::{DesiredState, Plan, Step, plan};
use crate::model::{DriverName, Inventory, NodeName, Pool};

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

    fn covers(&self, pool: &Pool) -> bool {
        pool.is_shared() == (*self == Self::Shared)
    }
}

/// The `resource.k8s.io/v1` slices of all pools, as first published to Kubernetes 1.34 with every
/// gate on, or to 1.35 if they exceed the older limits.
pub fn render_slices(driver: &DriverName, node: &NodeName, inventory: &Inventory) -> Vec<Value> {
    let render = |scope: Scope| {
        let plan_for = |minor| {
            let wanted = DesiredState {
                driver,
                scope: &scope,
                inventory,
                node_uid: None,
                minor,
                support: &FieldSupport::default(),
            };
            plan(&wanted, &[])
        };
        Some(plan_for(34))
            .filter(|plan| plan.refused.is_empty())
            .unwrap_or_else(|| plan_for(35))
    };
    [Scope::Node(node.clone()), Scope::Shared]
        .into_iter()
        .flat_map(|scope| render(scope).steps)
        .filter_map(|step| step.object().cloned())
        .collect()
}
