//! What scripts and dashboards read: the keys of `-o json`, and the metrics.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use wasdra::internal::adapters::pod_resources::{ClaimDevice, Container, Pod};
use wasdra::internal::model::DeviceId;
use wasdra_harness::cosign::Cosign;
use wasdra_harness::test_guest;

use super::{Facts, add_keys, assert_facts_hold, flags, items};
use crate::ship::registry::Registry;
use crate::support::host::{Host, NODE_NAME, Node, SIM, block_on, wait_until, wasdra};
use crate::support::port::Port;
use crate::trust::signer::Signer;

const TRAPPING: &str = "trapping.example.com";

#[test]
fn every_json_output_keeps_its_keys() {
    let mut outputs = Outputs::default();
    outputs.of_a_running_host();
    outputs.of_an_authors_commands();
    outputs.of_verify_and_validate();
    assert_facts_hold("json-keys.txt", &outputs.0);

    for fact in flags::all() {
        if let Some(command) = fact.strip_suffix(" --output accepts json") {
            assert!(
                outputs.0.iter().any(|key| key.starts_with(command)),
                "run `{command} -o json` in this test, so that the next release pins its keys"
            );
        }
    }
}

#[test]
fn every_metric_keeps_its_name_type_and_labels() {
    let node = Node::start();
    let host = eventful_host(&node);
    let (_, text) = Port::of(&host).ask("GET", "/metrics");
    let mut facts = Facts::new();
    for line in text.lines() {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            facts.insert(name_and_type.replace(' ', " has type "));
        } else if !line.starts_with('#') {
            let (series, _) = line.rsplit_once(' ').unwrap();
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            facts.insert(name.to_owned());
            for label in labels.trim_end_matches('}').split_terminator(',') {
                // Queries select by these labels' values, which the host chooses.
                let pinned = match label.split_once('=').unwrap() {
                    ("result" | "effect", _) => label,
                    (key, _) => key,
                };
                facts.insert(format!("{name} has label {pinned}"));
            }
        }
    }
    assert_facts_hold("metrics.txt", &facts);
}

/// A host with something in every list that it reports, and in every metric.
fn eventful_host(node: &Node) -> Host {
    node.write("root/sys/devices/system/node/node0/cpulist", "0-3");
    node.write("root/sys/devices/system/node/node0/distance", "10");
    let trapping = json!({"prepare": ["trap"], "discover": [{"say": "a note"}]});
    let config = json!({"drivers": [
        {"module": "builtin:sim", "settings": {"count": 2}},
        {"module": "builtin:sim", "name": "plugin.example.com", "api": "device-plugin",
         "settings": {"count": 1}},
        {"module": test_guest("misbehave"), "name": TRAPPING, "settings": trapping},
        {"module": "missing.wasm", "name": "missing.example.com"},
    ]});
    node.write("config.json", config.to_string());
    let flags = ["--allow-faults", "--listen", "127.0.0.1:0"];
    let host = node.run(&[&["--config", "config.json"], &flags[..]].concat());
    node.wait_registered("plugin.example.com/gpu");

    let claim = node.claim("user", SIM, &["gpu-0"]);
    node.prepare(SIM, &claim).unwrap();
    node.kubelet().set_pods(vec![Pod {
        namespace: "default".into(),
        name: "user-pod".into(),
        containers: vec![Container {
            name: "main".into(),
            claim_devices: vec![ClaimDevice {
                claim_namespace: "default".into(),
                claim_name: "user".into(),
                driver: SIM.into(),
                device: DeviceId {
                    pool: NODE_NAME.into(),
                    name: "gpu-0".into(),
                },
            }],
            ..Container::default()
        }],
    }]);
    let trapped = node.claim("trapped", TRAPPING, &["dev-0"]);
    node.prepare(TRAPPING, &trapped).unwrap_err();
    host.cli(&["fault", "add", "unprepare", "--error", "injected"]);
    node.unprepare(SIM, &claim).unwrap_err();

    wait_until("the slices", || node.api.device_names(SIM).len() == 2);
    node.api.fail("", "resourceslices", 500, 1);
    let more = r#"{"count": 3}"#;
    host.cli(&[
        "swap",
        "builtin:sim",
        "--driver",
        SIM,
        "--settings-json",
        more,
    ]);
    wait_until("the new slices", || node.api.device_names(SIM).len() == 3);
    let bad = r#"{"count": "many"}"#;
    host.cli_fails(&[
        "swap",
        "builtin:sim",
        "--driver",
        SIM,
        "--settings-json",
        bad,
    ]);
    host
}

#[derive(Default)]
struct Outputs(Facts);

impl Outputs {
    fn add(&mut self, command: &str, output: &Value) {
        add_keys(&format!("wasdra {command}: $"), output, &mut self.0);
    }

    /// Runs the command whether or not it succeeds, since a failed `check` prints a report too.
    fn run(&mut self, name: &str, command: &mut Command) {
        let output = command.args(["-o", "json"]).output().unwrap();
        let printed = serde_json::from_slice(&output.stdout);
        self.add(
            name,
            &printed.unwrap_or_else(|_| panic!("{name}: {output:?}")),
        );
    }

    fn of_a_running_host(&mut self) {
        let node = Node::start();
        let host = eventful_host(&node);
        self.add(
            "fault add",
            &host.json(&["fault", "add", "prepare", "--hold"]),
        );
        let (client, held) = (node.dra(SIM), node.claim("held", SIM, &["gpu-1"]));
        let call = std::thread::spawn(move || block_on(client.prepare_one(&held)));
        let wait = ["calls", "--outcome", "held", "--wait"];
        self.add("calls --wait", &host.json(&wait));
        wait_until("every driver to be registered", || {
            let status = host.json(&["status"]);
            let mut drivers = items(&status["drivers"]).iter();
            drivers.all(|driver| driver["registration"]["registered"] == true)
        });
        self.add("status", &host.json(&["status", "--topology"]));
        self.add("fault list", &host.json(&["fault", "list"]));
        self.add("calls", &host.json(&["calls"]));
        let on_node = |words: &[&str]| host.command(&[words, &["--node", NODE_NAME]].concat());
        self.run("status --node", &mut on_node(&["status"]));
        self.run("calls --node", &mut on_node(&["calls"]));
        self.run("fault list --node", &mut on_node(&["fault", "list"]));
        let claims = json!([{"name": "held", "resourceClaimName": "held"}]);
        let metadata = json!({"namespace": "default", "name": "held-pod"});
        let spec = json!({"nodeName": NODE_NAME, "resourceClaims": claims});
        (node.api).put("pods", json!({"metadata": metadata, "spec": spec}));
        let mut why = host.command(&["why", "held-pod"]);
        self.run("why", why.env("KUBECONFIG", node.api.kubeconfig()));

        let mut follow = host.command(&["calls", "--follow", "--outcome", "held", "-o", "json"]);
        let mut follower = follow.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
        let first = lines.next().unwrap().unwrap();
        follower.kill().unwrap();
        follower.wait().unwrap();
        self.add("calls --follow", &serde_json::from_str(&first).unwrap());

        host.cli(&["fault", "clear"]);
        call.join().unwrap().unwrap();
        node.write(
            "steps.yaml",
            "steps: [{pick: 1, fault: {point: device, unhealthy: true}}]",
        );
        self.add("scenario", &host.json(&["scenario", "steps.yaml"]));
        self.add(
            "swap",
            &host.json(&["swap", "builtin:sim", "--driver", SIM]),
        );
        self.add(
            "policy load",
            &host.json(&["policy", "load", "builtin:chaos"]),
        );
    }

    fn of_an_authors_commands(&mut self) {
        let empty_node = tempfile::tempdir().unwrap();
        let misbehave = test_guest("misbehave").display().to_string();
        let asks_for_all = json!({
            "grants": {
                "read": ["/a"], "write": ["/b"], "devices": ["/dev/c"], "groups": [20],
                "mounts": [{"path": "/d"}], "hooks": [{"path": "/e", "args": ["f"]}],
                "labels": ["example.com/"],
            },
            "labels": {"example.com/label": "true"},
            "discover": [{"say": "a note"}],
        });
        let asks_for_all = asks_for_all.to_string();
        let (one, fails) = (
            r#"{"count": 1, "numaNodes": 1}"#,
            r#"{"prepare": ["trap"]}"#,
        );
        let commands: [(&str, &[&str]); 6] = [
            ("inspect", &["builtin:sim", "--settings-json", one]),
            ("inspect", &[&misbehave, "--settings-json", &asks_for_all]),
            ("inspect", &["builtin:hostdev"]),
            ("inspect", &["builtin:rules"]),
            ("inspect --slices", &["builtin:sim", "--settings-json", one]),
            ("check", &[&misbehave, "--settings-json", fails]),
        ];
        for (name, args) in commands {
            let mut command = wasdra();
            command.env("WASDRA_HOST_ROOT", empty_node.path());
            self.run(name, command.args(name.split(' ')).args(args));
        }
        self.run("push", &mut Registry::open().push("builtin:sim", "sim:1"));
    }

    fn of_verify_and_validate(&mut self) {
        let folder = tempfile::tempdir().unwrap();
        let [module, manifest] = ["loop.wasm", "class.json"].map(|name| folder.path().join(name));
        std::fs::copy(test_guest("loop"), &module).unwrap();
        let signer = Signer::new();
        signer.sign_file(Cosign::V3, &module, "--bundle", "bundle");
        self.run(
            "verify",
            wasdra()
                .args(["verify", "--key", signer.key()])
                .arg(&module),
        );

        let entry = |driver: &str| json!({"opaque": {"driver": driver, "parameters": {}}});
        let class = json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "DeviceClass",
            "spec": {"config": [entry("loop.example.com"), entry("other.example.com")]},
        });
        std::fs::write(&manifest, class.to_string()).unwrap();
        self.run(
            "validate",
            wasdra().arg("validate").arg(module).arg("-f").arg(manifest),
        );
    }
}
