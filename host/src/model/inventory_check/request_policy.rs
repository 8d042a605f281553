//! The rules for a capacity's `requestPolicy`.

use anyhow::Result;
use serde_json::Value;

use super::field::Field;
use crate::model::shared::quantity::NANOS;

const MAX_VALID_VALUES: usize = 10;
/// The units, in billionths, to which the server rounds amounts up before it looks for duplicates or
/// counts steps. It uses whole numbers unless the gate `DRAFractionalCapacityRange` of 1.37 is on.
const WHOLE: i128 = NANOS;
const EXACT: i128 = 1;

/// Refuses a policy that no supported server takes.
pub(super) fn check(capacity: &Field) -> Result<()> {
    check_in(WHOLE, capacity).or_else(|_| check_in(EXACT, capacity))
}

/// Refuses the policies of a device that only a server which counts in fractions takes.
pub fn check_whole_number_policies(device: &Value) -> Result<()> {
    let Some(device) = device.as_object() else {
        return Ok(());
    };
    for (_, capacity) in Field::of(device, "capacity").entries()? {
        check_in(WHOLE, &capacity).map_err(|error| {
            error.context("before Kubernetes 1.37, amounts are rounded up to whole numbers")
        })?;
    }
    Ok(())
}

fn check_in(unit: i128, capacity: &Field) -> Result<()> {
    let policy = capacity.child("requestPolicy");
    if policy.entries()?.is_empty() {
        return Ok(());
    }
    let total = capacity.child("value").quantity()?;
    let rounded = |amount: i128| amount / unit + amount.signum() * i128::from(amount % unit != 0);
    let amount = |field: &Field| {
        let amount = field.quantity()?;
        field.require(amount <= total, "give at most the capacity's value")?;
        anyhow::Ok(amount)
    };
    let (default, range) = (policy.child("default"), policy.child("validRange"));
    let list = policy.child("validValues");
    let values = list.list(MAX_VALID_VALUES)?;
    let values = values.iter().map(amount).collect::<Result<Vec<_>>>()?;
    if !values.is_empty() {
        range.require(range.is_absent(), "give this or validValues, not both")?;
        list.require(
            values.is_sorted_by(|a, b| rounded(*a) < rounded(*b)),
            "give ascending values, each once",
        )?;
        return default.require(
            values.contains(&default.quantity()?),
            "give one of validValues",
        );
    }
    if range.is_absent() {
        return match default.is_absent() {
            true => Ok(()),
            false => default.quantity().map(drop),
        };
    }

    let (max, step) = (range.child("max"), range.child("step"));
    let lowest = amount(&range.child("min"))?;
    let is_above_max = !max.is_absent() && default.quantity()? > amount(&max)?;
    default.require(
        default.quantity()? >= lowest && !is_above_max,
        "give a value within validRange",
    )?;
    if step.is_absent() {
        return Ok(());
    }
    let stride = step.quantity()?;
    step.require(stride > 0, "give a value above zero")?;
    step.require(
        lowest.saturating_add(stride) <= total,
        "min and one step are more than the capacity's value; give a smaller step, or none",
    )?;
    for field in [default, max].iter().filter(|field| !field.is_absent()) {
        field.require(
            rounded(field.quantity()?).saturating_sub(rounded(lowest)) % rounded(stride) == 0,
            "give min plus a whole number of steps",
        )?;
    }
    Ok(())
}
