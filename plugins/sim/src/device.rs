//! One device as it is published.

use wasdra_sdk::prelude::*;

use crate::container;
use crate::placeholders::{Facts, Scope};
use crate::settings::{Attributes, Capacities, Kind, scalars_as_text};

const NUMA_NODE: &str = "resource.kubernetes.io/numaNode";

/// One piece of hardware, and the devices that are offered for it.
pub struct Family {
    pub name: String,
    /// The whole device's.
    pub capacity: Capacities,
    /// What the members compete for.
    pub counter_set: Option<Value>,
    pub members: Vec<Member>,
}

/// What sets a device apart from the others of its kind.
#[derive(Default)]
pub struct Member {
    pub name: String,
    /// Attributes that the kind's own may replace.
    pub defaults: Attributes,
    /// Attributes that replace the kind's, with the setting that they come from.
    pub overrides: Option<(String, Attributes)>,
    pub capacity: Capacities,
    pub consumes_counters: Option<Value>,
}

/// Where a piece of hardware is.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The pool's name, so that every node sees a shared device alike.
    pub pool: &'a str,
    pub index: u32,
    pub numa_node: Option<u32>,
}

impl Place<'_> {
    /// The same at every start, and different in every pool.
    pub fn uuid(&self, name: &str) -> String {
        let seed = names::hash(format!("{}/{name}", self.pool));
        let [high, low] = ["high", "low"].map(|half| names::hash(format!("{seed}{half}")));
        let mut uuid = format!("{high:016x}{low:016x}");
        for position in [20, 16, 12, 8] {
            uuid.insert(position, '-');
        }
        uuid
    }
}

pub fn build(kind: &Kind, member: &Member, facts: &Facts) -> Result<Device> {
    let scope = Scope::Published(facts);
    let group = scope.text(kind.group.as_deref().unwrap_or(facts.prefix));
    let mut device = Device::new(&member.name)
        .optional_attribute(NUMA_NODE, facts.numa_node)
        .group(group.map_err(|e| e.within("group"))?.unwrap_or_default())
        .replicas(kind.replicas.unwrap_or(1))
        .private(container::private(kind, facts)?);
    device.numa_nodes.extend(facts.numa_node);

    add_attributes(&mut device, &member.defaults, scope)?;
    add_attributes(&mut device, &kind.attributes, scope)?;
    if let Some((setting, attributes)) = &member.overrides {
        add_attributes(&mut device, attributes, scope).map_err(|e| e.within(setting))?;
    }
    for (name, capacity) in &member.capacity {
        device = device.capacity(name, capacity.value);
        if let Some(policy) = &capacity.request_policy {
            device.published["capacity"][name]["requestPolicy"] = policy.clone();
            device = device.shareable();
        }
    }
    for (field, value) in plain_fields(kind) {
        device = device.field(field, scope.fill(&value).map_err(|e| e.within(field))?);
    }
    if let Some(counters) = &member.consumes_counters {
        device = device.field("consumesCounters", counters.clone());
    }
    device.published.extend(extra_fields(&kind.extra, scope)?);
    Ok(device)
}

pub fn extra_fields(extra: &Object, scope: Scope) -> Result<Object> {
    match scope.fill(&extra.clone().into()) {
        Ok(Value::Object(fields)) => Ok(fields),
        other => other.map(|_| Object::new()).map_err(|e| e.within("extra")),
    }
}

fn add_attributes(device: &mut Device, attributes: &Attributes, scope: Scope) -> Result<()> {
    for (name, attribute) in attributes {
        let within = |error: Error| error.within(&format!("attributes.{name}"));
        let mut value = scope.fill(&attribute.value).map_err(within)?;
        if attribute.kind.starts_with("int") && value != attribute.value {
            texts_as_numbers(&mut value).map_err(within)?;
        }
        let name = scope.text(name).map_err(within)?.unwrap_or_default();
        let all = device.published.entry("attributes").or_insert(json!({}));
        all[name] = json!({ &*attribute.kind: value });
    }
    Ok(())
}

/// A placeholder must be written as a string, even where it stands for a number.
fn texts_as_numbers(value: &mut Value) -> Result<()> {
    match value {
        Value::Array(items) => return items.iter_mut().try_for_each(texts_as_numbers),
        Value::String(text) => match text.parse::<i64>() {
            Ok(number) => *value = number.into(),
            Err(_) => bail!("`{text}` is not a whole number"),
        },
        _ => {}
    }
    Ok(())
}

/// The fields that have the same name in the settings and in a ResourceSlice.
fn plain_fields(kind: &Kind) -> impl Iterator<Item = (&'static str, Value)> {
    let flag = |set: bool| set.then_some(true.into());
    let list = |list: &[String]| (!list.is_empty()).then(|| list.into());
    let text = |value: &Option<Value>| value.clone().map(scalars_as_text);
    let fields = [
        (
            "allowMultipleAllocations",
            flag(kind.allow_multiple_allocations),
        ),
        ("bindsToNode", flag(kind.binds_to_node)),
        ("allNodes", flag(kind.all_nodes)),
        ("bindingConditions", list(&kind.binding_conditions)),
        (
            "bindingFailureConditions",
            list(&kind.binding_failure_conditions),
        ),
        ("consumesCounters", text(&kind.consumes_counters)),
        ("nodeSelector", text(&kind.node_selector)),
        ("nodeName", kind.node_name.as_deref().map(Value::from)),
        (
            "taints",
            (!kind.taints.is_empty()).then(|| json!(kind.taints)),
        ),
    ];
    fields
        .into_iter()
        .filter_map(|(field, value)| Some((field, value?)))
}
