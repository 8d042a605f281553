//! The chart's values for keys, swaps and the webhook.

use std::fs;

use serde_json::{Value, json};
use wasdra_harness::cosign::Cosign;
use wasdra_harness::test_guest;

use super::assert_says;
use super::signer::Signer;
use crate::ship::chart::helm_template;
use crate::support::host::{fail, succeed, wasdra};

const KEY: &str = "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----";

fn render(values: Value) -> Vec<Value> {
    serde_saphyr::from_multiple(&succeed(&mut helm_template("1.34.0", values))).unwrap()
}

fn all<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects
        .iter()
        .filter(|object| object["kind"] == kind)
        .collect()
}

#[test]
fn every_pod_that_loads_modules_gets_the_keys() {
    let on = json!({"enabled": true});
    let objects = render(json!({
        "verify": {"keys": [KEY, KEY]}, "allowSwaps": false, "publisher": on, "webhook": on,
    }));
    let workloads = [all(&objects, "DaemonSet"), all(&objects, "Deployment")].concat();
    assert_eq!(workloads.len(), 3);
    for workload in &workloads {
        let pod = &workload["spec"]["template"];
        let keys = &pod["metadata"]["annotations"]["wasdra.local/verify-keys"];
        assert_eq!(*keys, format!("{KEY}\n{KEY}"));
        assert_says(
            &pod["spec"]["containers"][0]["args"].to_string(),
            "--verify-key=",
        );
    }
    assert_says(&workloads[0].to_string(), "--no-swap");

    let plain = json!(render(json!({}))).to_string();
    for absent in ["VERIFY_KEY", "no-swap", "webhook"] {
        assert!(!plain.contains(absent), "{absent}");
    }
    let path = json!({"verify": {"keys": ["cosign.pub"]}});
    assert_says(&fail(&mut helm_template("1.34.0", path)), "keys");
}

#[test]
fn the_webhook_is_asked_only_about_drivers_that_it_can_judge() {
    let drivers = json!([
        {"module": "builtin:features"},
        {"module": "/guests/a.wasm", "name": "a.example.com", "grants": {"read": ["/sys"]}},
        {"module": "/guests/b.wasm", "name": "b.example.com", "api": "device-plugin"},
    ]);
    let own = json!({"enabled": true, "tls": {"secretName": "issued"}, "annotations": {"a": "b"}});
    let objects = render(json!({"drivers": drivers, "webhook": own}));
    assert!(all(&objects, "Secret").is_empty());
    let configuration = all(&objects, "ValidatingWebhookConfiguration")[0];
    let hooks = configuration["webhooks"].as_array().unwrap();
    assert_eq!(hooks.len(), 3);
    for hook in hooks {
        let condition = hook["matchConditions"][0]["expression"].as_str().unwrap();
        assert_says(condition, r#"in ["a.example.com"]"#);
    }

    for (webhook, cause) in [
        (
            json!({"enabled": true, "drivers": ["b.example.com"]}),
            "not the name of a DRA driver",
        ),
        (
            json!({"enabled": true, "tls": {"secretName": "issued"}}),
            "webhook.tls.caBundle",
        ),
    ] {
        let values = json!({"drivers": drivers, "webhook": webhook});
        assert_says(&fail(&mut helm_template("1.34.0", values)), cause);
    }
}

#[test]
fn check_judges_the_modules_in_the_values_by_their_keys() {
    let (folder, team) = (tempfile::tempdir().unwrap(), Signer::new());
    let module = folder.path().join("gpu.wasm");
    fs::copy(test_guest("misbehave"), &module).unwrap();
    let check = |key: &str| {
        let driver = json!({"module": module, "name": "gpu.example.com"});
        let values = json!({"drivers": [driver], "verify": {"keys": [key]}});
        let file = folder.path().join("values.json");
        fs::write(&file, values.to_string()).unwrap();
        let output = wasdra()
            .args(["check", "--config"])
            .arg(file)
            .output()
            .unwrap();
        (
            output.status.success(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let key = fs::read_to_string(team.key()).unwrap();
    assert_says(&check(KEY).1, "verify.keys");
    assert_says(&check(&key).1, "signed");
    assert!(!check(&key).0);
    team.sign_file(Cosign::V3, &module, "--bundle", "bundle");
    assert!(check(&key).0);

    let mut pinned = wasdra();
    pinned
        .args(["check", "--config"])
        .arg(folder.path().join("values.json"));
    let other = Signer::new();
    let output = pinned
        .arg("--verify-key")
        .arg(other.key())
        .output()
        .unwrap();
    assert!(
        !output.status.success(),
        "the values replaced the flag's key"
    );
    assert_says(&String::from_utf8(output.stdout).unwrap(), "sign");
}

#[test]
fn a_pod_without_the_new_keys_is_not_handed_the_new_config() {
    let name = |values| all(&render(values), "ConfigMap")[0]["metadata"]["name"].clone();
    assert_ne!(name(json!({})), name(json!({"verify": {"keys": [KEY]}})));
}

#[test]
fn no_pod_lands_on_a_fleets_node_whatever_it_tolerates() {
    let on = json!({"enabled": true});
    let objects =
        render(json!({"tolerations": [{"operator": "Exists"}], "publisher": on, "webhook": on}));
    for workload in [all(&objects, "DaemonSet"), all(&objects, "Deployment")].concat() {
        let affinity = workload["spec"]["template"]["spec"]["affinity"].to_string();
        assert_says(&affinity, "wasdra.local/fleet");
    }
}

#[test]
fn an_old_webhook_cannot_refuse_the_classes_of_an_upgrade() {
    for policy in ["Ignore", "Fail"] {
        let objects = render(json!({"webhook": {"enabled": true, "failurePolicy": policy}}));
        let configuration = all(&objects, "ValidatingWebhookConfiguration")[0];
        assert_says(&configuration.to_string(), "is-not-of-this-release");
    }
}
