use std::sync::Arc;

use serde_json::{Value, json};

use super::check_inventory;
use crate::model::{Device, Inventory, JsonObject, Pool};

fn object(value: Value) -> JsonObject {
    value.as_object().cloned().unwrap_or_default()
}

fn complaint(spec: Value, devices: &[(&str, Value)]) -> String {
    let device = |(name, published): &(&str, Value)| {
        Arc::new(Device {
            name: name.to_string(),
            published: object(published.clone()).into(),
            ..Device::default()
        })
    };
    let inventory = Inventory {
        pools: vec![Pool {
            name: "rack/a".into(),
            devices: devices.iter().map(device).collect(),
            published: object(spec),
        }],
        ..Inventory::default()
    };
    let error = check_inventory(&inventory).err();
    error.map(|error| format!("{error:#}")).unwrap_or_default()
}

fn counter_sets() -> Value {
    json!({"sharedCounters": [{"name": "set", "counters": {"memory": {"value": "8Gi"}}}]})
}

fn rich_device() -> Value {
    json!({
        "attributes": {
            "index": {"int": 0},
            "example.com/ready": {"bool": false},
            "firmware": {"version": "1.2.3-rc.1"},
            "links": {"strings": ["a", ""]},
        },
        "allowMultipleAllocations": true,
        "capacity": {"memory": {
            "value": "8Gi",
            "requestPolicy": {"default": "1Gi", "validRange": {"min": "1Gi", "step": "1Gi"}},
        }},
        "taints": [{"key": "example.com/old", "effect": "NoSchedule"}],
        "consumesCounters": [{"counterSet": "set", "counters": {"memory": {"value": 1}}}],
        "bindingConditions": ["Attached"],
        "bindingFailureConditions": ["example.com/AttachFailed"],
        "aFieldOfALaterRelease": {"x": 1},
    })
}

#[test]
fn a_device_that_uses_every_feature_passes() {
    assert_eq!(complaint(counter_sets(), &[("d", rich_device())]), "");
}

#[test]
fn a_bad_device_is_named_with_its_field_and_rule() {
    let many: JsonObject = (0..33)
        .map(|n| (format!("a{n}"), json!({"int": n})))
        .collect();
    let consumes = |set, counter: &str| json!({"consumesCounters": [{"counterSet": set, "counters": {counter: {"value": 1}}}]});
    #[rustfmt::skip]
    let cases = [
        (json!({"attributes": {"driver-version": {"int": 1}}}), "attributes.driver-version: for the name"),
        (json!({"attributes": {"a": 1}}), "attributes.a: give exactly one"),
        (json!({"attributes": {"a": {"int": 1, "bool": true}}}), "attributes.a: give exactly one"),
        (json!({"attributes": {"a": {"int": 1.5}}}), "attributes.a.int: give a whole"),
        (json!({"attributes": {"a": {"version": "1.2"}}}), "attributes.a.version: give a semantic"),
        (json!({"attributes": {"a": {"string": "x".repeat(65)}}}), "attributes.a.string: 65 bytes"),
        (json!({"attributes": {"a": {"ints": vec![1; 30]}, "b": {"ints": vec![1; 30]}}}), "attributes: 60 values"),
        (json!({"attributes": many}), "attributes and capacity: 33 entries"),
        (json!({"capacity": {"memory": {"value": "8GB"}}}), "capacity.memory.value: give a quantity"),
        (json!({"capacity": {"m": {"value": 1, "requestPolicy": {}}}}), "capacity.m.requestPolicy: set allowMultiple"),
        (json!({"taints": [{"key": "k", "effect": "Evict"}]}), "taints[0].effect: use NoSchedule"),
        (json!({"taints": vec![json!({}); 17]}), "taints: 17 entries"),
        (consumes("other", "memory"), "consumesCounters[0].counterSet: the pool's"),
        (consumes("set", "cores"), "consumesCounters[0].counters.cores: the set"),
        (json!({"bindingConditions": ["A"]}), "bindingFailureConditions: give both"),
        (json!({"allNodes": true}), "nodeName, nodeSelector, allNodes: set exactly one"),
        (json!({"name": "other"}), "name: wasdra sets"),
    ];
    for (device, expected) in cases {
        let complaint = complaint(counter_sets(), &[("d", device)]);
        let expected = format!(r#"pool "rack/a": device "d": {expected}"#);
        assert!(
            complaint.starts_with(&expected),
            "{complaint:?} is not {expected:?}"
        );
    }
}

#[test]
fn a_request_policys_steps_must_fit_its_capacity_its_default_and_its_max() {
    #[rustfmt::skip]
    let cases = [
        ("4", json!({"min": 2, "step": 2, "max": 10}), ""),
        ("4500m", json!({"min": 0, "step": "1500m"}), ""),
        ("6", json!({"min": 6, "step": 5}), "validRange.step: min and one step are more"),
        ("3", json!({"min": 2, "step": 2}), "default: give min plus a whole number of steps"),
        ("2", json!({"min": 2, "step": 2, "max": 9}), "validRange.max: give min plus a whole"),
        ("2", json!({"min": 2, "step": 0}), "validRange.step: give a value above zero"),
    ];
    for (default, range, expected) in cases {
        let policy = json!({"default": default, "validRange": range});
        let capacity = json!({"m": {"value": 10, "requestPolicy": policy}});
        let device = json!({"allowMultipleAllocations": true, "capacity": capacity});
        let complaint = complaint(json!({}), &[("d", device)]);
        assert!(
            complaint.contains(expected) && complaint.is_empty() == expected.is_empty(),
            "{policy}: {complaint:?}"
        );
    }
}

#[test]
fn a_bad_pool_is_named_with_its_field_and_rule() {
    let typed_by = |attribute: &str| {
        let mut spec = counter_sets();
        spec["partitionTypeAttribute"] = attribute.into();
        spec
    };
    #[rustfmt::skip]
    let cases = [
        (json!({"nodeName": "another-node"}), vec![], "nodeName: wasdra sets"),
        (json!({"driver": "another.driver"}), vec![], "driver: wasdra sets"),
        (json!({"allNodes": true, "perDeviceNodeSelection": true}), vec![], "set only one"),
        (json!({"nodeSelector": {"nodeSelectorTerms": [{}, {}]}}), vec![], "exactly one term"),
        (json!({"sharedCounters": [{"name": "set"}]}), vec![], "counters: give 1 to 32"),
        (json!({"skipNodeOperations": ["NodePrepareResources"]}), vec![], "only together with"),
        (json!({"skipNodeOperations": ["*", "*"]}), vec![], "skipNodeOperations[1]: name each call once"),
        (json!({"partitionTypeAttribute": "profile"}), vec![], "name with its domain"),
        (typed_by("example.com/profile"), vec![("a", rich_device())], "attributes.example.com/profile: give a string"),
        (typed_by("example.com/ready"), vec![("a", rich_device())], "attributes.example.com/ready: give a string"),
        (json!({}), vec![("a", json!({})),  ("a", json!({}))], r#"device "a" appears twice"#),
        (json!({}), vec![("GPU_0", json!({}))], r#"device "GPU_0": name: use"#),
    ];
    for (spec, devices, expected) in cases {
        let complaint = complaint(spec, &devices);
        assert!(
            complaint.contains(expected),
            "{complaint:?} lacks {expected:?}"
        );
    }
}

#[test]
fn a_value_of_the_wrong_type_anywhere_causes_no_panic() {
    fn spoil(value: &mut Value, random: &mut fastrand::Rng) {
        let junk = [
            json!(null),
            json!(-1),
            json!("é"),
            json!([]),
            json!([[]]),
            json!({}),
        ];
        match value {
            _ if random.u8(..12) == 0 => *value = junk[random.usize(..junk.len())].clone(),
            Value::Array(list) => list.iter_mut().for_each(|value| spoil(value, random)),
            Value::Object(map) => map.values_mut().for_each(|value| spoil(value, random)),
            _ => {}
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    let refused = (0..1000).filter(|_| {
        let (mut spec, mut device) = (counter_sets(), rich_device());
        spoil(&mut spec, &mut random);
        spoil(&mut device, &mut random);
        !complaint(spec, &[("d", device)]).is_empty()
    });
    assert!(refused.count() > 500);
}
