//! The slices that would be published, where there is no server to ask.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{DesiredState, FieldSupport, Plan, Scope, Step, plan, to_wire};
use crate::cluster::discovery::ApiVersion;
use crate::model::{DriverName, Inventory, NodeName};

const OLDEST: u32 = 32;
/// From the first with `resource.k8s.io/v1` to the newest whose rules the host knows.
const WITH_V1: RangeInclusive<u32> = 34..=37;

/// The slices of all pools, as first published to a server with every gate on.
pub struct Rendered {
    pub slices: Vec<Value>,
    /// Where the slices differ from what the guest said.
    pub warnings: Vec<String>,
    loses_fields: bool,
}

/// Renders for Kubernetes 1.`minor`, or else for the oldest version from 1.34 that holds everything.
pub fn render_slices(
    driver: &DriverName,
    node: &NodeName,
    inventory: &Inventory,
    minor: Option<u32>,
) -> Result<Rendered> {
    let render = |minor| render_for(driver, node, inventory, minor);
    if let Some(minor) = minor {
        return render(minor);
    }
    let mut taken = WITH_V1.filter_map(|minor| render(minor).ok());
    match taken.next() {
        Some(oldest) if oldest.loses_fields => {
            Ok(taken.find(|newer| !newer.loses_fields).unwrap_or(oldest))
        }
        Some(oldest) => Ok(oldest),
        // No version takes them, and the newest one says why.
        None => render(*WITH_V1.end()),
    }
}

fn render_for(
    driver: &DriverName,
    node: &NodeName,
    inventory: &Inventory,
    minor: u32,
) -> Result<Rendered> {
    let version = match minor {
        OLDEST => ApiVersion::V1Beta1,
        33 => ApiVersion::V1Beta2,
        _ => ApiVersion::V1,
    };
    ensure!(
        minor >= OLDEST,
        "wasdra publishes slices to Kubernetes 1.{OLDEST} and later"
    );
    let plan_all = |support: &FieldSupport| {
        [Scope::Node(node.clone()), Scope::Shared].map(|scope| {
            let wanted = DesiredState {
                driver,
                scope: &scope,
                inventory,
                held: None,
                node_uid: None,
                minor,
                support,
            };
            plan(&wanted, &[])
        })
    };
    let mut support = FieldSupport::default();
    let mut plans = plan_all(&support);
    objects(&plans).for_each(|slice| support.drop_newer_than(minor, &slice["spec"]));
    let dropped = support.dropped_by_gate();
    if !dropped.is_empty() {
        plans = plan_all(&support);
    }
    let refused = plans.each_ref().map(|plan| plan.refused.clone()).concat();
    ensure!(
        refused.is_empty(),
        "Kubernetes 1.{minor} cannot take these slices: {}",
        refused.join("; ")
    );
    let lost = dropped.iter().filter_map(|(gate, fields)| {
        let (fields, mend) = (fields.join(", "), gate.as_ref()?.mend(minor));
        Some(format!(
            "Kubernetes 1.{minor} drops {fields} from slices: {mend}"
        ))
    });
    let others = plans.iter().flat_map(|plan| plan.warnings.clone());
    Ok(Rendered {
        slices: (objects(&plans).map(|slice| to_wire(slice, version))).collect(),
        warnings: lost.chain(others).collect(),
        loses_fields: !dropped.is_empty(),
    })
}

fn objects(plans: &[Plan]) -> impl Iterator<Item = Value> {
    (plans.iter().flat_map(|plan| &plan.steps)).filter_map(Step::object)
}
