//! The webhook, the keys and the record of changes, as the chart installs them on a real cluster.

use serde_json::{Value, json};
use wasdra_harness::command::CommandExt;
use wasdra_harness::cosign::Cosign;
use wasdra_harness::{Node, wait_until};

use super::SIM;
use super::release::{Images, Release};

const LOOP: &str = "loop.example.com";
const OTHER: &str = "other.example.com";
const KINDS: [&str; 3] = ["ResourceClaim", "ResourceClaimTemplate", "DeviceClass"];

#[test]
fn the_webhook_judges_only_its_own_drivers_and_the_keys_bind_a_swap() {
    let images = Images::build();
    let node = Node::start();
    images.import(&node);

    let mut values = webhook_values();
    let release = Release::install_with(&node, &values);
    wait_webhook(&node);
    bad_parameters_are_refused_in_the_guest_s_words(&node);

    let certificate =
        || node.get("/api/v1/namespaces/default/secrets/wasdra-webhook")["data"].clone();
    let before = certificate();
    values["webhook"]["replicas"] = 0.into();
    release.upgrade(&values);
    assert_eq!(certificate(), before);
    a_webhook_that_is_down_blocks_only_its_own_parameters(&node);

    an_unsigned_swap_is_refused_and_on_record(&node, &release);
}

/// The DaemonSet need not run the driver, whose helper is left out.
fn webhook_values() -> Value {
    let class = json!({"config": [entry(LOOP, 8)]});
    json!({
        "image": {"repository": "localhost/wasdra", "tag": "extended"},
        "drivers": [{
            "module": "/guests/loop.wasm",
            "name": LOOP,
            "nodeSelector": {"hardware": "loop"},
            "deviceClass": class,
        }],
        "webhook": {"enabled": true, "replicas": 1, "failurePolicy": "Fail"},
    })
}

fn entry(driver: &str, size: u32) -> Value {
    let disk = json!({"apiVersion": "loop.example.com/v1", "kind": "Disk", "mebibytes": size});
    json!({"opaque": {"driver": driver, "parameters": disk}})
}

fn object(node: &Node, kind: &str, config: &[Value]) -> Value {
    let spec = match kind {
        _ if config.is_empty() && kind != "ResourceClaimTemplate" => json!({}),
        "DeviceClass" => json!({"config": config}),
        "ResourceClaim" => json!({"devices": {"config": config}}),
        _ => json!({"spec": {"devices": {"config": config}}}),
    };
    json!({"apiVersion": node.resource_api(), "kind": kind, "metadata": {"name": "trial"}, "spec": spec})
}

fn apply(node: &Node, object: &Value, flags: &[&str]) -> Result<(), String> {
    let file = node.write("trial.json", object.to_string());
    let mut kubectl = node.kubectl_command();
    kubectl
        .args(["apply", "--validate=false", "--filename", &file])
        .args(flags);
    kubectl.read().map(drop).map_err(|error| error.to_string())
}

fn dry_run(node: &Node, kind: &str, config: &[Value]) -> Result<(), String> {
    let mut object = object(node, kind, config);
    object["metadata"]["name"] = "dry".into();
    apply(node, &object, &["--dry-run=server"])
}

#[track_caller]
fn assert_fails(result: Result<(), String>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(words), "{error}");
}

fn wait_webhook(node: &Node) {
    node.kubectl([
        "rollout",
        "status",
        "deployment/wasdra-webhook",
        "--timeout=6m",
    ]);
    wait_until("the API server reaches the webhook", || {
        dry_run(node, "DeviceClass", &[entry(LOOP, 0)]).is_err_and(|error| error.contains("denied"))
    });
}

fn bad_parameters_are_refused_in_the_guest_s_words(node: &Node) {
    const WORDS: &str =
        "config[1].opaque.parameters.mebibytes: loop.example.com refuses it: must be at least 1";
    for kind in KINDS {
        assert_fails(
            dry_run(node, kind, &[entry(OTHER, 0), entry(LOOP, 0)]),
            WORDS,
        );
        let mut good = object(node, kind, &[entry(OTHER, 0), entry(LOOP, 1)]);
        good["metadata"]["finalizers"] = json!(["example.com/held"]);
        apply(node, &good, &[]).unwrap();
    }
    let changed = object(node, "DeviceClass", &[entry(OTHER, 0), entry(LOOP, 0)]);
    assert_fails(apply(node, &changed, &[]), WORDS);
}

fn a_webhook_that_is_down_blocks_only_its_own_parameters(node: &Node) {
    wait_until("the webhook is down", || {
        dry_run(node, "DeviceClass", &[entry(LOOP, 1)]).is_err()
    });
    for kind in KINDS {
        assert_fails(
            dry_run(node, kind, &[entry(LOOP, 1)]),
            "failed calling webhook",
        );
        dry_run(node, kind, &[entry(OTHER, 0)]).unwrap();
        dry_run(node, kind, &[]).unwrap();
        node.kubectl([
            "patch",
            kind,
            "trial",
            "--type=merge",
            r#"--patch={"metadata": {"finalizers": null}}"#,
        ]);
        node.kubectl(["delete", kind, "trial"]);
    }
}

fn an_unsigned_swap_is_refused_and_on_record(node: &Node, release: &Release) {
    let folder = tempfile::tempdir().unwrap();
    let keys = Cosign::V3.generate_key_pair(folder.path(), "team").unwrap();
    release.upgrade(&json!({
        "image": {"repository": "localhost/wasdra", "tag": "extended"},
        "verify": {"keys": [std::fs::read_to_string(keys.public).unwrap()]},
    }));
    release.wait_ready();
    let unsigned = release.exec(node, &["swap", "/guests/scratch.wasm"]).read();
    assert_fails(
        unsigned.map(drop).map_err(|error| error.to_string()),
        "it is not signed",
    );
    release.wasdra(node, &["swap", "builtin:sim"]);
    wait_until("both are Events of the Node", || {
        let events = node.events(&node.name()).join("\n");
        events.contains("it is not signed")
            && events.contains(&format!("{SIM}: swapped to sha256:"))
    });
}
