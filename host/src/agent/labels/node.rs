//! Labels written straight to the Node. An annotation lists those that the driver set, and
//! changes in the same write, so that no other label is ever touched.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::Labels;
use crate::cluster::{Cluster, NodeMetadata};
use crate::model::text::quoted;
use crate::model::{DriverName, NodeName};

/// Makes the driver's labels on the Node exactly `wanted`, and names those that others have set.
pub async fn write(
    cluster: &Cluster,
    node: &NodeName,
    driver: &DriverName,
    wanted: &Labels,
) -> Result<Vec<String>> {
    let mut conflicts = Vec::new();
    let patched = cluster.patch_node(node, |found| {
        let plan = plan(driver, wanted, found);
        conflicts = plan.conflicts;
        plan.patch
    });
    (patched.await)
        .with_context(|| format!("cannot label Node {node}, which takes get and patch on nodes"))?;
    Ok(conflicts)
}

struct Plan {
    patch: Option<Value>,
    conflicts: Vec<String>,
}

fn plan(driver: &DriverName, wanted: &Labels, found: &NodeMetadata) -> Plan {
    let annotation = format!("labels.wasdra.local/{driver}");
    let listed = found.annotations.get(&annotation);
    let owned: BTreeSet<&str> = listed.iter().flat_map(|keys| keys.split(',')).collect();
    let value_of = |key: &str| found.labels.get(key);

    let (mut changes, mut kept, mut conflicts) = (Map::new(), Vec::new(), Vec::new());
    for (key, value) in wanted {
        match value_of(key) {
            Some(theirs) if !owned.contains(key.as_str()) => {
                if theirs != value {
                    let theirs = quoted(theirs);
                    conflicts.push(format!(
                        "label {key} stays {theirs}, as somebody else set it"
                    ));
                }
            }
            current => {
                kept.push(key.as_str());
                if current != Some(value) {
                    changes.insert(key.clone(), value.as_str().into());
                }
            }
        }
    }
    for key in owned {
        if !wanted.contains_key(key) && value_of(key).is_some() {
            changes.insert(key.to_owned(), Value::Null);
        }
    }

    let list = (!kept.is_empty()).then(|| kept.join(","));
    let patch = (!changes.is_empty() || list.as_ref() != listed).then(|| {
        json!({"metadata": {
            "resourceVersion": found.resource_version,
            "labels": changes,
            "annotations": {annotation: list},
        }})
    });
    Plan { patch, conflicts }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan_for(wanted: Value, labels: Value, owned: &str) -> Plan {
        let found = json!({
            "uid": "u",
            "resourceVersion": "7",
            "labels": labels,
            "annotations": {"labels.wasdra.local/d": owned},
        });
        plan(
            &"d".parse().unwrap(),
            &serde_json::from_value(wanted).unwrap(),
            &serde_json::from_value(found).unwrap(),
        )
    }

    #[test]
    fn an_unchanged_node_is_not_written() {
        let plan = plan_for(json!({"x/a": "1"}), json!({"x/a": "1", "x/b": "2"}), "x/a");
        assert_eq!(plan.patch, None);
    }

    #[test]
    fn only_the_drivers_own_labels_are_changed_or_removed() {
        let plan = plan_for(
            json!({"x/changed": "2", "x/new": "1", "x/same": "1", "x/taken": "1"}),
            json!({"x/changed": "1", "x/old": "1", "x/other": "1", "x/same": "1", "x/taken": "2"}),
            "x/changed,x/old",
        );
        let expected = json!({"metadata": {
            "resourceVersion": "7",
            "labels": {"x/changed": "2", "x/new": "1", "x/old": null},
            "annotations": {"labels.wasdra.local/d": "x/changed,x/new"},
        }});
        assert_eq!(plan.patch, Some(expected));
        assert_eq!(
            plan.conflicts,
            [r#"label x/taken stays "2", as somebody else set it"#]
        );
    }

    #[test]
    fn the_annotation_goes_with_the_last_label() {
        let patch = plan_for(json!({}), json!({"x/a": "1"}), "x/a").patch;
        let annotations = &patch.unwrap()["metadata"]["annotations"];
        assert_eq!(*annotations, json!({"labels.wasdra.local/d": null}));
    }
}
