//! What the API server does to a slice's `spec`: it drops the fields of gates that are off, omits
//! empty ones, adds defaults and rewrites quantities in canonical form. None of that is a reason
//! to write again.
//!
//! A field is named by its path, with lists left out and `*` for a name that the guest chose:
//! `devices.capacity.*.requestPolicy`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::gates::{Gate, LISTS, PARTITIONABLE, PER_DEVICE_NODES};
use super::limits::list_attributes;
use crate::cluster::items;
use crate::model::quantity;

/// Fields that every supported server keeps.
const CORE: [&str; 18] = [
    "driver",
    "pool",
    "pool.name",
    "pool.generation",
    "pool.resourceSliceCount",
    "nodeName",
    "allNodes",
    "devices",
    "devices.name",
    "devices.attributes",
    "devices.attributes.*",
    "devices.attributes.*.int",
    "devices.attributes.*.bool",
    "devices.attributes.*.string",
    "devices.attributes.*.version",
    "devices.capacity",
    "devices.capacity.*",
    "devices.capacity.*.value",
];

/// Which further fields this server has been seen to keep or to drop.
#[derive(Clone, Default)]
pub struct FieldSupport {
    kept: BTreeSet<String>,
    dropped: BTreeSet<String>,
}

impl FieldSupport {
    /// Notes the fields of a spec that the server holds.
    pub fn note_stored(&mut self, spec: &Value) {
        self.kept.extend(paths(spec));
    }

    /// Compares a spec with the server's answer to it. True if a field is newly known as dropped.
    pub fn learn(&mut self, sent: &Value, stored: &Value) -> bool {
        let (sent, stored) = (paths(sent), paths(stored));
        let known = self.dropped.len();
        for path in sent.difference(&stored).filter(|path| !is_core(path)) {
            let parent = path.rsplit_once('.').map(|(parent, _)| parent);
            if parent.is_none_or(|parent| stored.contains(parent) || is_core(parent)) {
                self.dropped.insert(path.clone());
            }
        }
        self.kept.extend(stored);
        self.dropped.len() > known
    }

    /// Reads the server's reason for finding a spec invalid. True if a field is newly known as dropped.
    ///
    /// The server validates what is left after dropping, which may be an attribute with no value, a
    /// slice for no node, or a partition type with no partitions. The host sends none of these, so only
    /// a drop explains such a complaint.
    pub fn learn_from_rejection(&mut self, sent: &Value, reason: &str) -> bool {
        let known = self.dropped.len();
        let mut lists = items(&sent["devices"]).iter().flat_map(list_attributes);
        if lists.any(|name| reason.contains(&format!(".attributes[{name}]: "))) {
            self.drop_gate(LISTS);
        }
        let lost_nodes = sent[PER_DEVICE_NODES] == true && reason.contains("spec: Required value");
        if lost_nodes || reason.contains("spec.partitionTypeAttribute: Invalid value") {
            self.drop_gate(PARTITIONABLE);
        }
        self.dropped.len() > known
    }

    /// Counts as dropped those fields of `spec` that are newer than Kubernetes 1.`minor`.
    pub fn drop_newer_than(&mut self, minor: u32, spec: &Value) {
        let is_newer = |path: &String| Gate::of(path).is_some_and(|gate| gate.since > minor);
        self.dropped
            .extend(paths(spec).into_iter().filter(is_newer));
    }

    fn drop_gate(&mut self, gate: Gate) {
        self.dropped
            .extend(gate.fields.iter().map(ToString::to_string));
    }

    /// Whether the server is known to keep all of `spec`.
    pub fn keeps_all(&self, spec: &Value) -> bool {
        (paths(spec).iter()).all(|path| is_core(path) || self.kept.contains(path))
    }

    pub fn drops(&self, path: &str) -> bool {
        self.dropped.contains(path)
    }

    /// The dropped fields by the gate that they need; `None` where no gate is known.
    pub fn dropped_by_gate(&self) -> BTreeMap<Option<Gate>, Vec<&str>> {
        let mut by_gate = BTreeMap::<_, Vec<_>>::new();
        for path in &self.dropped {
            by_gate
                .entry(Gate::of(path))
                .or_default()
                .push(path.as_str());
        }
        by_gate
    }

    /// For each gate with a field that has been tried, whether the server keeps its fields.
    pub fn by_gate(&self) -> BTreeMap<&'static str, bool> {
        let kept = self.kept.iter().map(|path| (path, true));
        // These come last and so win: a slice from before a gate was turned off keeps its fields.
        let dropped = self.dropped.iter().map(|path| (path, false));
        (kept.chain(dropped))
            .filter_map(|(path, is_kept)| Some((Gate::of(path)?.name, is_kept)))
            .collect()
    }

    /// Takes out of `value`, which lies at `path`, what the server would drop or refuse.
    pub fn strip(&self, value: &mut Value, path: &str) {
        retain(value, path, &mut |path, value| {
            // These may be true or absent, but not false.
            let selects = path.ends_with("allNodes") || path == PER_DEVICE_NODES;
            let lost_its_value = path == "devices.attributes.*"
                && value.as_object().is_some_and(|kinds| kinds.is_empty());
            !(value.is_null() || self.drops(path) || (selects && *value == false) || lost_its_value)
        });
    }
}

/// `spec` with quantities by value and without empty fields, for comparing.
pub fn normalized(mut spec: Value) -> Value {
    retain(&mut spec, "", &mut |path, value| {
        if is_quantity(path) {
            by_value(value);
        }
        !is_empty(path, value)
    });
    spec
}

/// Whether the normalized `found` says what `wanted` does. A further field counts as the server's
/// default unless it is one that a guest could have set.
pub fn says_the_same(found: &Value, wanted: &Value, path: &str) -> bool {
    match (found, wanted) {
        // The server stamps taints, and rounds the stamps that it is given.
        _ if path == "devices.taints.timeAdded" => true,
        (Value::Object(found), Value::Object(wanted)) => {
            let agrees = |(key, wanted): (&String, &Value)| {
                let found = found.get(key).unwrap_or(&Value::Null);
                says_the_same(found, wanted, &child_path(path, key))
            };
            let mut further = found.keys().filter(|key| !wanted.contains_key(*key));
            wanted.iter().all(agrees) && !further.any(|key| is_known(&child_path(path, key)))
        }
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len()
                && (found.iter().zip(wanted)).all(|(a, b)| says_the_same(a, b, path))
        }
        _ => found == wanted,
    }
}

fn is_core(path: &str) -> bool {
    CORE.contains(&path) || path.starts_with("nodeSelector")
}

fn is_known(path: &str) -> bool {
    is_core(path) || Gate::of(path).is_some() || path.ends_with('*')
}

fn child_path(path: &str, key: &str) -> String {
    match path.rsplit('.').next() {
        None | Some("") => key.to_owned(),
        Some("attributes" | "capacity" | "counters") => format!("{path}.*"),
        _ => format!("{path}.{key}"),
    }
}

fn is_quantity(path: &str) -> bool {
    path.ends_with(".*.value") || path.contains(".requestPolicy.")
}

fn by_value(quantity: &mut Value) {
    if let Value::Array(list) = quantity {
        list.iter_mut().for_each(by_value);
    } else if let Some(nanos) = quantity::nanos(quantity) {
        *quantity = format!("{nanos}n").into();
    }
}

fn is_empty(path: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        // False and the empty string are an attribute's value like any other.
        _ if path.starts_with("devices.attributes.") => false,
        Value::Bool(flag) => !flag,
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Number(_) => false,
    }
}

/// Offers each field to `keep`, the innermost first.
fn retain(value: &mut Value, path: &str, keep: &mut impl FnMut(&str, &mut Value) -> bool) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| retain(item, path, keep)),
        Value::Object(map) => map.retain(|key, child| {
            let path = child_path(path, key);
            retain(child, &path, keep);
            keep(&path, child)
        }),
        _ => {}
    }
}

/// The paths of the fields that are set.
fn paths(spec: &Value) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    retain(&mut spec.clone(), "", &mut |path, value| {
        let is_set = !is_empty(path, value);
        if is_set && !paths.contains(path) {
            paths.insert(path.to_owned());
        }
        is_set
    });
    paths
}
