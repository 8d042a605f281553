//! `builtin:sim` under the real host, whose checks and limits its own tests do not have.

use serde_json::{Value, json};

use crate::support::host::{Node, fail, succeed, wasdra};

fn inspect(settings: &Value) -> std::process::Command {
    let mut command = wasdra();
    command.args([
        "inspect",
        "builtin:sim",
        "-o",
        "json",
        "--max-call-time",
        "5m",
    ]);
    command.args(["--settings-json", &settings.to_string()]);
    command
}

fn devices(settings: &Value) -> Vec<Value> {
    let mut found: Value = serde_json::from_str(&succeed(&mut inspect(settings))).unwrap();
    serde_json::from_value(found["devices"].take()).unwrap()
}

#[test]
fn the_host_accepts_every_preset_and_each_cut_request_policy() {
    for (preset, each) in [
        ("a100", 26),
        ("a100-40gb", 26),
        ("h100", 26),
        ("mi300x", 1),
        ("connectx-6-dx", 8),
    ] {
        assert_eq!(
            devices(&json!({ "preset": preset, "count": 2 })).len(),
            2 * each
        );
    }
    let range =
        json!({ "default": "15Gi", "validRange": { "min": "3Gi", "step": "4Gi", "max": "15Gi" } });
    let values = json!({ "default": "16Gi", "validValues": ["3Gi", "16Gi"] });
    let kinds = (1..=8).map(|parts| {
        let capacity = json!({
            "range": { "value": "16Gi", "requestPolicy": range },
            "values": { "value": "16Gi", "requestPolicy": values },
        });
        json!({ "partitions": parts, "capacity": capacity })
    });
    assert_eq!(
        devices(&json!({ "devices": kinds.collect::<Value>() })).len(),
        44
    );
}

#[test]
fn as_many_devices_as_a_refusal_allows_do_fit_in_the_guests_memory() {
    let attributes: Value = (0..28).map(|n| (format!("a{n}"), "{name}")).collect();
    for mut settings in [
        json!({ "count": 700, "preset": "h100" }),
        json!({ "count": 20_000, "attributes": attributes }),
        json!({ "count": 20_000, "env": { "A": "x".repeat(1000) }, "maxMemory": "16Mi" }),
    ] {
        let limit = settings["maxMemory"].as_str().unwrap_or("128Mi").to_owned();
        let refusal = fail(inspect(&settings).args(["--max-memory", &limit]));
        let (_, rest) = refusal.split_once("count: at most ").expect(&refusal);
        let fitting: u32 = rest.split(' ').next().unwrap().parse().unwrap();
        settings["count"] = fitting.into();
        succeed(inspect(&settings).args(["--max-memory", &limit]));
    }
}

#[test]
fn empty_settings_are_refused_wherever_they_are_given() {
    let node = Node::start();
    let host = node.run(&["--module", "builtin:sim", "--allow-faults"]);
    // The last is what PowerShell writes.
    for content in [&b""[..], b" \r\n", b"\xef\xbb\xbf", b"\xff\xfe"] {
        let file = node.write("slices.yaml", content);
        for refusal in [
            fail(wasdra().args(["inspect", "builtin:sim", "--settings", &file])),
            host.cli_fails(&["swap", "builtin:sim", "--settings", &file]),
            host.cli_fails(&["policy", "load", "builtin:chaos", "--settings", &file]),
        ] {
            assert!(refusal.contains("slices.yaml is empty"), "{refusal}");
        }
    }
    let refusal = node.run_fails(&["--module", "builtin:sim", "--settings-json", ""]);
    assert!(refusal.contains("--settings-json is empty"), "{refusal}");
    let on_purpose = node.write("defaults.yaml", "# count: 2\n");
    host.cli(&["swap", "builtin:sim", "--settings", &on_purpose]);
}
