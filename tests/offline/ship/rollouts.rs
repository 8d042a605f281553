//! What the chart renders for rollouts, node pools and the usual values.

use serde_json::{Value, json};

use super::chart::{Rendered, helm_template, items, node_container};
use crate::support::host::{fail, succeed};

fn has_flag(values: Value, flag: &str) -> bool {
    items(&node_container(values)["args"]).contains(&flag.into())
}

#[test]
fn a_config_that_rolls_changes_the_pods_and_only_a_config_does() {
    let pod = |driver: Value, policy: Value| {
        let values =
            json!({"rollingUpdate.onConfigChange": "roll", "drivers": [driver], "policy": policy});
        Rendered::new(values).daemon_set()["template"].clone()
    };
    let sim = |key: &str, value: Value| json!({"module": "builtin:sim", key: value});
    let plain = json!({"module": "builtin:sim"});
    let first = pod(plain.clone(), json!({}));
    assert_ne!(first, pod(sim("settings", json!({"count": 2})), json!({})));
    assert_ne!(
        first,
        pod(sim("overrides", json!([{"percent": 5}])), json!({}))
    );
    assert_ne!(first, pod(plain, json!({"module": "builtin:chaos"})));
    assert_eq!(first, pod(sim("deviceClass", json!(false)), json!({})));

    let args = items(&first["spec"]["containers"][0]["args"]);
    assert!(args.contains(&"--strict-readiness".into()));
    assert!(!has_flag(json!({}), "--strict-readiness"));
}

#[test]
fn the_pace_of_a_rollout_holds_with_and_without_surge() {
    for (surge, at_once, expected) in [
        (
            true,
            json!("10%"),
            json!({"maxSurge": "10%", "maxUnavailable": 0}),
        ),
        (false, json!(3), json!({"maxSurge": 0, "maxUnavailable": 3})),
    ] {
        let pace = json!({"surge": surge, "maxUnavailable": at_once, "minReadySeconds": 30});
        let rendered = Rendered::new(json!({"rollingUpdate": pace}));
        let spec = rendered.daemon_set();
        assert_eq!(spec["updateStrategy"]["rollingUpdate"], expected);
        assert_eq!(spec["minReadySeconds"], 30);
    }
}

#[test]
fn a_device_plugin_stands_by_so_that_its_pod_can_surge() {
    let plugin = json!({"module": "builtin:hostdev", "api": "device-plugin"});
    let values = json!({"drivers": [{"module": "builtin:sim"}, plugin]});
    assert!(has_flag(values.clone(), "--pod-uid=$(POD_UID)"));
    let standby = json!({"name": "WASDRA_DEVICE_PLUGIN_STANDBY", "value": "true"});
    assert!(items(&node_container(values)["env"]).contains(&standby));
}

#[test]
fn overrides_reach_the_nodes_with_their_mounts_and_rights_but_not_the_publisher() {
    let overrides = json!([
        {"nodeSelector": {"pool": "b"}, "module": "/b.wasm", "grants": {"write": ["/srv/b"]}},
        {"percent": 5, "settings": {"count": 2}},
    ]);
    let driver = json!({"module": "builtin:sim", "overrides": overrides});
    let rendered = Rendered::new(json!({"drivers": [driver], "publisher.enabled": true}));
    let entry = |file: &str| {
        let text = rendered.all("ConfigMap").next().unwrap()["data"][file].as_str();
        serde_saphyr::from_str::<Value>(text.unwrap()).unwrap()["drivers"][0].take()
    };
    assert_eq!(entry("node.yaml")["overrides"], overrides);
    assert_eq!(entry("publisher.yaml").get("overrides"), None);
    assert_eq!(rendered.host_paths().get("/srv/b"), Some(&true));
    assert_eq!(rendered.permissions()[0], "nodes: get watch");

    let canary = json!({"module": "builtin:sim", "overrides": [overrides[1]]});
    let rendered = Rendered::new(json!({"drivers": [canary]}));
    assert_eq!(rendered.permissions()[0], "nodes: get");
}

/// Under live reload, nothing else would stop a config that no host can read.
#[test]
fn helm_refuses_the_overrides_that_a_host_would() {
    let usb = json!({"devices": [{"groups": [{"usb": [{"vendor": 259}]}]}]});
    for (one, named) in [
        (json!({"settings": {}}), "overrides"),
        (json!({"percent": 101}), "percent"),
        (json!({"percent": 5, "nodeSelector": {}}), "nodeSelector"),
        (json!({"nodeSelector": {"gpu": true}}), "gpu"),
        (json!({"nodeSelector": {"a b": "c"}}), "a b"),
        (
            json!({"percent": 5, "module": "/b.wasm"}),
            "overrides[0]: the entry's module is pinned",
        ),
        (
            json!({"percent": 5, "settings": usb}),
            "overrides[0].settings.devices[0]",
        ),
    ] {
        let driver =
            json!({"module": "builtin:hostdev", "sha256": "a".repeat(64), "overrides": [one]});
        let error = fail(&mut helm_template("1.34.0", json!({"drivers": [driver]})));
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn names_labels_and_annotations_reach_every_object_and_leave_the_selectors_alone() {
    let values = json!({
        "fullnameOverride": "drivers",
        "commonLabels": {"team": "a", "app.kubernetes.io/name": "other"},
        "serviceAccount.annotations": {"role": "b"},
        "metrics": {"podMonitor": true, "podMonitorLabels": {"release": "c"}},
        "publisher.enabled": true,
    });
    let yaml = succeed(&mut helm_template("1.34.0", values));
    for object in serde_saphyr::from_multiple::<Value>(&yaml).unwrap() {
        let (kind, metadata) = (object["kind"].as_str().unwrap(), &object["metadata"]);
        let (name, labels) = (metadata["name"].as_str().unwrap(), &metadata["labels"]);
        assert!(
            name.starts_with("drivers") || kind == "DeviceClass",
            "{name}"
        );
        let pod = object.pointer("/spec/template/metadata/labels");
        for labels in std::iter::once(labels).chain(pod) {
            assert_eq!(
                [&labels["team"], &labels["app.kubernetes.io/name"]],
                ["a", "wasdra"]
            );
        }
        assert_eq!(object["spec"]["selector"]["matchLabels"].get("team"), None);
        assert_eq!(labels["release"] == "c", kind == "PodMonitor");
        if kind == "ServiceAccount" && name != "drivers-cleanup" {
            assert_eq!(metadata["annotations"]["role"], "b");
        }
    }
    let rendered = Rendered::new(json!({"nameOverride": "gpus"}));
    let daemon_set = rendered.all("DaemonSet").next().unwrap();
    assert_eq!(daemon_set["metadata"]["name"], "wasdra-gpus");
}
