//! Bad input ends the host with one clear message, before any socket appears.

use std::path::Path;

use serde_json::Value;
use wasdra_harness::test_guest;

use crate::support::host::{Node, SIM, fail, succeed, wasdra};

fn has_sockets(folder: &Path) -> bool {
    use std::os::unix::fs::FileTypeExt;
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| {
            let kind = entry.file_type().unwrap();
            kind.is_socket() || (kind.is_dir() && has_sockets(&entry.path()))
        })
}

#[test]
fn each_mistake_is_named_with_its_mend() {
    let node = Node::start();
    node.stop_kubelet();
    std::fs::remove_dir_all(node.kubelet_dir()).unwrap();
    node.write("text.wasm", "hello");
    node.write("typo.yaml", "# mine\ncuont: 2\n");
    node.write("both.yaml", "drivers:\n- module: builtin:sim\n- {module: builtin:sim, name: sim.wasdra.local, api: device-plugin}\n  oops");
    let guest = test_guest("misbehave").display().to_string();
    let asks = r#"{"grants": {"read": ["/sys"]}}"#;
    let undoes = r#"{"needsUnprepare": true}"#;
    let sim = |more: &[&'static str]| [&["--module", "builtin:sim"], more].concat();
    let cases: [(Vec<&str>, &[&str]); 16] = [
        (vec![], &["--module"]),
        (
            vec!["--module", "absent.wasm"],
            &["absent.wasm", "No such file"],
        ),
        (vec!["--module", "sim"], &["did you mean builtin:sim?"]),
        (vec!["--module", "builtin:smi"], &["smi", "sim"]),
        (vec!["--module", "text.wasm"], &["text.wasm", "WebAssembly"]),
        (
            vec!["--module", "builtin:rules"],
            &["builtin:rules", "--policy"],
        ),
        (
            sim(&["--policy", "builtin:sim"]),
            &["builtin:sim", "policy"],
        ),
        (
            sim(&["--settings", "typo.yaml"]),
            &["typo.yaml:2", "`cuont`", "`count`"],
        ),
        (
            sim(&["--settings-json", r#"{"count": "many"}"#]),
            &["--settings-json", "count"],
        ),
        (
            sim(&["--driver-name", "No/Good"]),
            &["No/Good", "lower-case"],
        ),
        (
            sim(&["--cdi-dir", "text.wasm/cdi"]),
            &["text.wasm/cdi", "--cdi-dir"],
        ),
        (sim(&["--kubelet-dir", "text.wasm/k"]), &["text.wasm/k"]),
        (vec!["--config", "both.yaml"], &["both.yaml:4"]),
        (vec!["--module", &guest], &["--driver-name"]),
        (
            vec![
                "--module",
                &guest,
                "--driver-name",
                "a.io",
                "--settings-json",
                asks,
            ],
            &["--grants", "read:", "- /sys"],
        ),
        (
            vec![
                "--module",
                &guest,
                "--driver-name",
                "a.io",
                "--settings-json",
                undoes,
                "--api",
                "device-plugin",
            ],
            &["needs unprepare"],
        ),
    ];
    for (args, parts) in cases {
        let message = node.run_fails(&args);
        assert!(
            message.starts_with("error: ") && message.matches("error: ").count() == 1,
            "{args:?}: {message}"
        );
        assert!(
            parts.iter().all(|part| message.contains(part)),
            "{args:?}: {message}"
        );
        assert!(!has_sockets(&node.path("")), "{args:?}");
    }
}

#[test]
fn dra_without_credentials_says_how_to_give_them() {
    let node = Node::start();
    let message = fail(
        node.command(&["--module", "builtin:sim"])
            .env_remove("KUBECONFIG")
            .env("HOME", node.path("")),
    );
    assert!(message.contains("--kubeconfig"), "{message}");
}

#[test]
fn one_exclusive_device_is_not_offered_through_both_apis() {
    let node = Node::start();
    node.write("root/dev/widget", "");
    node.write(
        "root/.wasdra-devices.json",
        r#"{"/dev/widget": {"kind": "char", "major": 10, "minor": 1}}"#,
    );
    let entry = |name, api| {
        format!(
            "- {{module: 'builtin:hostdev', name: {name}, api: {api}, settings: {{devices: [{{name: widget, groups: [{{paths: [{{path: /dev/widget}}]}}]}}]}}}}\n"
        )
    };
    let config = node.write(
        "c.yaml",
        format!(
            "drivers:\n{}{}",
            entry("a.io", "dra"),
            entry("b.io", "device-plugin")
        ),
    );
    let message = node.run_fails(&["--config", &config]);
    assert!(
        message.contains("a.io and b.io both offer") && message.contains("/dev/widget"),
        "{message}"
    );
}

#[test]
fn logs_can_be_json_with_a_field_for_the_driver() {
    let node = Node::start();
    let mut host = node.run(&["--module", "builtin:sim", "--log-format", "json"]);
    host.terminate();
    let lines: Vec<Value> = host
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines
            .iter()
            .any(|line| line["message"] == "serving" && line["driver"] == SIM),
        "{lines:?}"
    );
}

#[test]
fn the_version_names_the_wit_and_completions_name_the_commands() {
    let wit = include_str!("../../../wit/worlds.wit");
    let package = wit
        .lines()
        .find_map(|line| line.strip_prefix("package "))
        .unwrap()
        .trim_end_matches(';');
    assert!(succeed(wasdra().arg("--version")).contains(package));
    assert!(succeed(wasdra().args(["completions", "bash"])).contains("reregister"));
}
