//! Checks a guest's inventory by the API server's rules for slices, before the server sees it.
//!
//! These hold for every supported version. Limits that depend on the version are in
//! `cluster/slices/limits.rs`. A field that is unknown here is left for the server to judge.

mod device;
mod field;
mod request_policy;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};

pub use self::request_policy::check_whole_number_policies;

use self::field::Field;
use crate::model::text::quoted;
use crate::model::{Inventory, JsonObject, Pool, is_dns_label, is_dns_subdomain};

const MAX_COUNTERS_PER_SET: usize = 32;
const LABEL_RULE: &str = "use at most 63 lower-case letters, digits and inner '-'";

/// The counters in each of a pool's counter sets.
type CounterSets<'a> = HashMap<&'a str, HashSet<&'a str>>;

/// Refuses an inventory that the API server would, naming the device, the field and the rule.
pub fn check_inventory(inventory: &Inventory) -> Result<()> {
    let mut names = HashSet::new();
    for pool in &inventory.pools {
        let context = || format!("pool {}", quoted(&pool.name));
        ensure!(names.insert(&pool.name), "{} appears twice", context());
        check_pool(pool).with_context(context)?;
    }
    Ok(())
}

fn check_pool(pool: &Pool) -> Result<()> {
    ensure!(
        pool.name.len() <= 253 && pool.name.split('/').all(is_dns_subdomain),
        "name: use DNS subdomains joined by '/', at most 253 characters in all"
    );
    let spec = |name| Field::of(&pool.published, name);
    for name in ["driver", "pool", "nodeName", "devices"] {
        spec(name).require(spec(name).is_absent(), "wasdra sets this field")?;
    }
    let selections = ["nodeSelector", "allNodes", "perDeviceNodeSelection"];
    ensure!(
        count_selections(&pool.published, selections)? <= 1,
        "set only one of nodeSelector, allNodes and perDeviceNodeSelection"
    );
    check_skipped_calls(&spec("skipNodeOperations"))?;
    let context = device::PoolContext {
        partition_type_attribute: partition_type_attribute(&spec("partitionTypeAttribute"))?,
        counter_sets: counter_sets(&spec("sharedCounters"))?,
        per_device_nodes: spec("perDeviceNodeSelection").flag()?,
    };
    let mut names = HashSet::new();
    for device in &pool.devices {
        let name = || format!("device {}", quoted(&device.name));
        ensure!(names.insert(&device.name), "{} appears twice", name());
        ensure!(is_dns_label(&device.name), "{}: name: {LABEL_RULE}", name());
        device::check(&device.published.read(), &context).with_context(name)?;
    }
    Ok(())
}

fn partition_type_attribute<'a>(field: &Field<'a>) -> Result<Option<&'a str>> {
    if field.is_absent() {
        return Ok(None);
    }
    let name = field.text()?;
    field.require(
        name.contains('/') && device::is_attribute_name(name),
        "give an attribute's name with its domain, such as gpu.example.com/profile",
    )?;
    Ok(Some(name))
}

fn check_skipped_calls(list: &Field) -> Result<()> {
    let mut calls = HashSet::new();
    for call in list.list(usize::MAX)? {
        call.require(calls.insert(call.text()?), "name each call once")?;
    }
    list.require(
        !calls.contains("NodePrepareResources")
            || calls.contains("NodeUnprepareResources")
            || calls.contains("*"),
        "NodePrepareResources can be skipped only together with NodeUnprepareResources",
    )
}

/// Checks the fields that say which nodes have access, and counts those that are set.
fn count_selections(object: &JsonObject, names: [&str; 3]) -> Result<usize> {
    let mut count = 0;
    for name in names {
        let field = Field::of(object, name);
        let is_set = match name {
            _ if field.is_absent() => false,
            "nodeSelector" => check_node_selector(&field).map(|()| true)?,
            "nodeName" => {
                field.require(is_dns_subdomain(field.text()?), "give a node's name")?;
                true
            }
            _ => field.flag()?,
        };
        count += usize::from(is_set);
    }
    Ok(count)
}

fn check_node_selector(selector: &Field) -> Result<()> {
    let list = selector.child("nodeSelectorTerms");
    let terms = list.list(usize::MAX)?;
    list.require(terms.len() == 1, "give exactly one term")?;
    for kind in ["matchExpressions", "matchFields"] {
        for requirement in terms[0].child(kind).list(usize::MAX)? {
            requirement.child("key").label_key()?;
            let (operator, values) = (requirement.child("operator"), requirement.child("values"));
            let count = values.list(usize::MAX)?.len();
            match operator.text()? {
                "In" | "NotIn" => values.require(count > 0, "give at least one value")?,
                "Exists" | "DoesNotExist" => values.require(count == 0, "give no values")?,
                "Gt" | "Lt" => values.require(count == 1, "give exactly one value")?,
                _ => operator.require(false, "use In, NotIn, Exists, DoesNotExist, Gt or Lt")?,
            }
        }
    }
    Ok(())
}

fn counter_sets<'a>(list: &Field<'a>) -> Result<CounterSets<'a>> {
    let mut sets = CounterSets::new();
    for set in list.list(usize::MAX)? {
        let name = set.child("name");
        name.require(is_dns_label(name.text()?), LABEL_RULE)?;
        let earlier = sets.insert(name.text()?, counters(&set.child("counters"))?);
        name.require(earlier.is_none(), "another counter set has this name")?;
    }
    Ok(sets)
}

fn counters<'a>(map: &Field<'a>) -> Result<HashSet<&'a str>> {
    let entries = map.entries()?;
    map.require(
        (1..=MAX_COUNTERS_PER_SET).contains(&entries.len()),
        format_args!("give 1 to {MAX_COUNTERS_PER_SET} counters"),
    )?;
    for (name, counter) in &entries {
        counter.require(
            is_dns_label(name),
            format_args!("for the name, {LABEL_RULE}"),
        )?;
        counter.child("value").quantity()?;
    }
    Ok(entries.into_iter().map(|(name, _)| name).collect())
}
