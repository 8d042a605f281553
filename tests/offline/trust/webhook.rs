//! `wasdra webhook`, asked as the API server asks. tests/node/chart has the real one ask it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use super::assert_says;
use super::signer::Signer;
use crate::ship::registry::make_certificates;
use crate::support::host::{Host, Node, block_on, fail, wait_for, wait_until, wasdra};

const LOOP: &str = "loop.example.com";
const CRASHING: &str = "crashing.example.com";

struct Webhook {
    host: Host,
    url: String,
    node: Node,
}

fn command(node: &Node, flags: &[&str]) -> Command {
    let mut command = wasdra();
    command
        .current_dir(node.path(""))
        .arg("webhook")
        .args(flags);
    command.args([
        "--listen=127.0.0.1:0",
        "--tls-cert=tls.crt",
        "--tls-key=tls.key",
    ]);
    command
}

fn loop_entry(name: &str) -> Value {
    json!({"module": test_guest("loop"), "name": name})
}

impl Webhook {
    fn start(drivers: &[Value]) -> Self {
        let node = Node::start();
        make_certificates(&node.path(""));
        node.configure(drivers);
        let mut host = node.spawn_command(command(&node, &["--config=config.json"]));
        let url = wait_for("the webhook's port", || {
            assert!(host.is_running());
            let log = host.log();
            let (_, rest) = log.split_once("the webhook is at ")?;
            Some(rest.split_once('\n')?.0.trim().to_owned())
        });
        Self { host, url, node }
    }

    /// It trusts the CA that is in `ca.crt` now.
    fn post(&self, body: String) -> reqwest::Result<(u16, String)> {
        #[allow(deprecated, reason = "the host uses ring too")]
        let provider = rustls::crypto::ring::default_provider();
        provider.install_default().ok();
        let ca = reqwest::Certificate::from_pem(&fs::read(self.node.path("ca.crt")).unwrap())?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([ca])
            .build()?;
        block_on(async {
            let response = client.post(&self.url).body(body).send().await?;
            Ok((response.status().as_u16(), response.text().await?))
        })
    }

    fn ask(&self, object: &Value, old: &Value) -> (u16, String) {
        let request = json!({"uid": "the-uid", "object": object, "oldObject": old});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        self.post(review.to_string()).unwrap()
    }

    /// Why a change is refused, if it is.
    #[track_caller]
    fn refusal_after(&self, old: &Value, object: &Value) -> Option<String> {
        let (status, body) = self.ask(object, old);
        assert_eq!(status, 200, "{body}");
        let response = &serde_json::from_str::<Value>(&body).unwrap()["response"];
        assert_eq!(response["uid"], "the-uid");
        let message = response["status"]["message"].as_str();
        assert_eq!(response["allowed"], message.is_none());
        message.map(str::to_owned)
    }

    #[track_caller]
    fn refusal(&self, object: &Value) -> Option<String> {
        self.refusal_after(&Value::Null, object)
    }
}

/// A class with an entry for each driver and size.
fn class(entries: &[(&str, u32)]) -> Value {
    let entry = |(driver, size): &(&str, u32)| {
        let disk = json!({"apiVersion": "loop.example.com/v1", "kind": "Disk", "mebibytes": size});
        json!({"opaque": {"driver": driver, "parameters": disk}})
    };
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": "disks"},
        "spec": {"config": entries.iter().map(entry).collect::<Value>()},
    })
}

#[test]
fn only_a_guest_s_refusal_of_new_parameters_denies_an_object() {
    let crashing = json!({"module": test_guest("inquirer"), "name": CRASHING, "settings": {"validate": ["panic"]}});
    let silent = json!({"module": test_guest("misbehave"), "name": "silent.example.com"});
    let mut webhook = Webhook::start(&[loop_entry(LOOP), crashing, silent]);
    assert_says(
        &webhook.host.log(),
        "silent.example.com exports no validate",
    );

    let harmless = [
        (LOOP, 1),
        ("other.example.com", 0),
        ("silent.example.com", 0),
    ];
    assert_eq!(webhook.refusal(&class(&harmless)), None);
    assert_eq!(webhook.refusal(&class(&[])), None);
    let bad = class(&[(LOOP, 1), (LOOP, 0)]);
    assert_eq!(
        webhook.refusal(&bad).unwrap(),
        "spec.config[1].opaque.parameters.mebibytes: loop.example.com refuses it: must be at least 1"
    );
    assert_eq!(webhook.refusal_after(&class(&[(LOOP, 0)]), &bad), None);
    assert_eq!(webhook.refusal_after(&bad, &Value::Null), None);
    assert!(webhook.refusal_after(&class(&[(LOOP, 1)]), &bad).is_some());

    let (status, body) = webhook.ask(&class(&[(CRASHING, 1)]), &Value::Null);
    assert_eq!(status, 500);
    assert_says(&body, "crashing.example.com gave no verdict");
    assert!(
        webhook
            .refusal(&class(&[(CRASHING, 1), (LOOP, 0)]))
            .is_some()
    );

    let deep = format!(
        r#"{{"request": {{"uid": "u", "object": {}}}}}"#,
        "[".repeat(100_000)
    );
    for junk in [String::new(), "{}".into(), deep] {
        assert_eq!(webhook.post(junk).unwrap().0, 400);
    }
    assert_eq!(webhook.ask(&json!([1]), &Value::Null).0, 400);
    assert_eq!(webhook.ask(&class(&[(LOOP, 1); 300]), &Value::Null).0, 400);
    let padded = format!(r#"{{"request": {{"uid": "u"}}}}{}"#, " ".repeat(9 << 20));
    assert!(!webhook.post(padded).is_ok_and(|(status, _)| status != 400));
    assert!(webhook.refusal(&bad).is_some());
    assert!(webhook.host.terminate().success());
}

#[test]
fn it_follows_its_config_and_its_certificate_and_keeps_the_last_good_of_each() {
    let webhook = Webhook::start(&[loop_entry(LOOP)]);
    let node = &webhook.node;
    let refuses = |driver| webhook.refusal(&class(&[(driver, 0)])).is_some();
    node.configure(&[json!({"module": "missing.wasm", "name": LOOP})]);
    node.write("tls.key", "half a file");
    webhook.host.wait_for_log("the old config stays");
    webhook.host.wait_for_log("no PEM private key");
    assert!(refuses(LOOP));

    node.configure(&[loop_entry("renamed.example.com")]);
    wait_until("the new config", || refuses("renamed.example.com"));
    assert!(!refuses(LOOP));
    make_certificates(&node.path(""));
    wait_until("the new certificate", || {
        webhook.post(String::new()).is_ok()
    });

    let module = test_guest("loop");
    let module = ["--module", module.to_str().unwrap()];
    assert_says(&fail(&mut command(node, &module)), "needs a driver name");
    let signer = Signer::new();
    let keys = ["--driver-name", LOOP, "--verify-key", signer.key()];
    assert_says(&fail(command(node, &module).args(keys)), "it is not signed");
}
