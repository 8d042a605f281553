//! The chart's values.

use std::fs;

use serde_json::Value;
use wasdra_harness::folders::repository;

use super::{Facts, add_keys, assert_none_lost, items, releases};
use crate::ship::chart::helm_template;
use crate::support::host::succeed;

#[test]
fn the_schema_keeps_every_key_and_choice() {
    let today = fs::read(repository().join("deploy/chart/values.schema.json")).unwrap();
    let today = accepted(&serde_json::from_slice(&today).unwrap());
    for release in releases() {
        let pinned = accepted(&release.document("chart/values.schema.json"));
        assert_none_lost(&release.path("chart/values.schema.json"), &pinned, &today);
    }
}

/// `helm upgrade --reuse-values` gives a new chart the old one's defaults.
#[test]
fn the_default_values_of_a_release_still_render() {
    for release in releases() {
        let rendered = succeed(&mut helm_template(
            "1.34.0",
            release.document("chart/values.yaml"),
        ));
        assert!(rendered.contains("kind: DaemonSet"), "{rendered}");
    }
}

#[test]
fn values_that_set_every_key_still_render_and_take_effect() {
    for release in releases() {
        let values = release.document("chart/every-value.yaml");
        let mut set = Facts::new();
        add_keys("", &values, &mut set);
        let keys = accepted(&release.document("chart/values.schema.json"));
        for key in keys.iter().filter(|fact| !fact.contains(' ')) {
            let is_set = set.iter().any(|fact| fact.split(' ').next() == Some(key));
            assert!(is_set, "add {key} to every-value.yaml");
        }

        let rendered = succeed(&mut helm_template("1.34.0", values.clone()));
        let json = values.to_string();
        for marker in json.split('"').filter(|text| text.contains("pinned")) {
            assert!(rendered.contains(marker), "{marker} is not in:\n{rendered}");
        }
    }
}

/// The path of each key that a schema names, and each choice that it lists.
fn accepted(schema: &Value) -> Facts {
    fn walk(root: &Value, path: &str, schema: &Value, facts: &mut Facts) {
        if let Some(reference) = schema["$ref"].as_str() {
            return walk(root, path, root.pointer(&reference[1..]).unwrap(), facts);
        }
        for choice in items(&schema["enum"]) {
            facts.insert(format!("{path} accepts {choice}"));
        }
        if let Some(item) = schema.get("items") {
            walk(root, &format!("{path}[]"), item, facts);
        }
        for (key, field) in schema["properties"].as_object().into_iter().flatten() {
            facts.insert(format!("{path}.{key}"));
            walk(root, &format!("{path}.{key}"), field, facts);
        }
    }
    let mut facts = Facts::new();
    walk(schema, "", schema, &mut facts);
    facts
}
