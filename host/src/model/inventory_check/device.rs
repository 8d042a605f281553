//! The rules for one device.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use super::field::Field;
use super::{CounterSets, count_selections, counters, request_policy};
use crate::model::shared::names::TAINT_EFFECTS;
use crate::model::text::quoted;
use crate::model::{JsonObject, is_dns_subdomain, is_label_value};

const MAX_ATTRIBUTES_AND_CAPACITIES: usize = 32;
const MAX_ATTRIBUTE_VALUES: usize = 48;
const MAX_ATTRIBUTE_BYTES: usize = 64;
const MAX_TAINTS: usize = 16;
const MAX_CONSUMPTIONS: usize = 32;
const MAX_BINDING_CONDITIONS: usize = 4;

const ATTRIBUTE_KINDS: [&str; 4] = ["int", "bool", "string", "version"];

/// What a device's rules need to know of its pool.
pub struct PoolContext<'a> {
    pub counter_sets: CounterSets<'a>,
    pub per_device_nodes: bool,
    pub partition_type_attribute: Option<&'a str>,
}

pub fn check(device: &JsonObject, pool: &PoolContext) -> Result<()> {
    let field = |name| Field::of(device, name);
    field("name").require(field("name").is_absent(), "wasdra sets this field")?;
    field("basic").require(
        field("basic").is_absent(),
        "use the shape of resource.k8s.io/v1, with these fields on the device itself",
    )?;
    let (attributes, capacity) = (field("attributes").entries()?, field("capacity").entries()?);
    let count = attributes.len() + capacity.len();
    ensure!(
        count <= MAX_ATTRIBUTES_AND_CAPACITIES,
        "attributes and capacity: {count} entries, but the limit is {MAX_ATTRIBUTES_AND_CAPACITIES}"
    );
    for (name, entry) in attributes.iter().chain(&capacity) {
        entry.require(
            is_attribute_name(name),
            "for the name, use at most 32 letters, digits and '_', with no digit first, \
             after an optional domain of at most 63 characters and '/'",
        )?;
    }
    let values = attributes.iter().map(|(_, entry)| check_attribute(entry));
    let values = values.sum::<Result<usize>>()?;
    field("attributes").require(
        values <= MAX_ATTRIBUTE_VALUES,
        format_args!("{values} values, but the limit is {MAX_ATTRIBUTE_VALUES}"),
    )?;
    let shareable = field("allowMultipleAllocations").flag()?;
    for (_, entry) in &capacity {
        check_capacity(entry, shareable)?;
    }
    for taint in field("taints").list(MAX_TAINTS)? {
        check_taint(&taint)?;
    }
    check_consumptions(&field("consumesCounters"), &pool.counter_sets)?;
    if let Some(name) = pool.partition_type_attribute
        && field("consumesCounters").value.get(0).is_some()
    {
        check_partition_type(&field("attributes"), name)?;
    }
    field("bindsToNode").flag()?;
    check_binding(
        field("bindingConditions"),
        field("bindingFailureConditions"),
    )?;
    ensure!(
        count_selections(device, ["nodeName", "nodeSelector", "allNodes"])?
            == usize::from(pool.per_device_nodes),
        "nodeName, nodeSelector, allNodes: set exactly one if the pool has perDeviceNodeSelection, \
         and otherwise none"
    );
    Ok(())
}

pub fn is_attribute_name(name: &str) -> bool {
    let identifier = match name.split_once('/') {
        Some((domain, rest)) if domain.len() <= 63 && is_dns_subdomain(domain) => rest,
        Some(_) => return false,
        None => name,
    };
    identifier.len() <= 32
        && identifier.starts_with(|c: char| !c.is_ascii_digit())
        && (identifier.chars()).all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Gives the number of values that the attribute holds.
fn check_attribute(attribute: &Field) -> Result<usize> {
    const RULE: &str = "give exactly one of int, bool, string and version, as in {int: 1}";
    attribute.require(attribute.value.is_object(), RULE)?;
    let mut given = attribute.entries()?;
    given.retain(|(_, value)| !value.is_absent());
    attribute.require(given.len() == 1, RULE)?;
    let (kind, value) = &given[0];
    match kind.strip_suffix('s') {
        Some(kind) if ATTRIBUTE_KINDS.contains(&kind) => {
            let elements = value.list(MAX_ATTRIBUTE_VALUES)?;
            value.require(!elements.is_empty(), "give at least one value")?;
            for element in &elements {
                check_attribute_value(kind, element)?;
            }
            Ok(elements.len())
        }
        _ => {
            attribute.require(ATTRIBUTE_KINDS.contains(kind), RULE)?;
            check_attribute_value(kind, value).map(|()| 1)
        }
    }
}

fn check_attribute_value(kind: &str, field: &Field) -> Result<()> {
    match kind {
        "int" => field.require(field.value.is_i64(), "give a whole number of 64 bits"),
        "bool" => field.require(field.value.is_boolean(), "give true or false"),
        _ => {
            let text = field.text()?;
            field.require(
                text.len() <= MAX_ATTRIBUTE_BYTES,
                format_args!(
                    "{} bytes, but the limit is {MAX_ATTRIBUTE_BYTES}",
                    text.len()
                ),
            )?;
            field.require(
                kind != "version" || semver::Version::parse(text).is_ok(),
                "give a semantic version, such as 1.2.3",
            )
        }
    }
}

fn check_capacity(capacity: &Field, shareable: bool) -> Result<()> {
    capacity.child("value").quantity()?;
    let policy = capacity.child("requestPolicy");
    policy.require(
        shareable || policy.is_absent(),
        "set allowMultipleAllocations on the device",
    )?;
    request_policy::check(capacity)
}

/// The attribute may go without its domain if that is the driver's, which only the server can judge.
fn check_partition_type(attributes: &Field, name: &str) -> Result<()> {
    let bare = name.rsplit('/').next().unwrap_or_default();
    let attribute = [name, bare].map(|name| attributes.child(name));
    let attribute = attribute.iter().find(|attribute| !attribute.is_absent());
    attributes.child(name).require(
        attribute.is_some_and(|attribute| attribute.value["string"].is_string()),
        "give a string, since the device consumes counters and the pool's partitionTypeAttribute \
         names this attribute",
    )
}

fn check_taint(taint: &Field) -> Result<()> {
    taint.child("key").label_key()?;
    let (value, effect) = (taint.child("value"), taint.child("effect"));
    value.require(
        value.is_absent() || is_label_value(value.text()?),
        "use at most 63 letters, digits and inner '-', '_' or '.'",
    )?;
    effect.require(
        TAINT_EFFECTS.iter().any(|known| effect.value == known),
        "use NoSchedule, NoExecute or None",
    )
}

fn check_consumptions(list: &Field, sets: &CounterSets) -> Result<()> {
    let mut seen = HashSet::new();
    for consumption in list.list(MAX_CONSUMPTIONS)? {
        let (set, consumed) = (
            consumption.child("counterSet"),
            consumption.child("counters"),
        );
        let name = set.text()?;
        set.require(seen.insert(name), "name each counter set once")?;
        set.require(
            sets.contains_key(name),
            format_args!("the pool's sharedCounters have no set {}", quoted(name)),
        )?;
        for counter in counters(&consumed)? {
            consumed.child(counter).require(
                sets[name].contains(counter),
                format_args!("the set {} has no such counter", quoted(name)),
            )?;
        }
    }
    Ok(())
}

fn check_binding(conditions: Field, failures: Field) -> Result<()> {
    let awaited = conditions.list(MAX_BINDING_CONDITIONS)?;
    let failing = failures.list(MAX_BINDING_CONDITIONS)?;
    failures.require(
        awaited.is_empty() == failing.is_empty(),
        "give both this and bindingConditions, or neither",
    )?;
    let mut seen = HashSet::new();
    for condition in awaited.iter().chain(&failing) {
        condition.require(
            seen.insert(condition.label_key()?),
            "name each condition once",
        )?;
    }
    Ok(())
}
