//! Misbehaving guests in the real binary.

use std::fs;

use serde_json::{Value, json};

use super::cage::assert_says;
use crate::support::host::{Host, Node, SIM, wait_until};

const BAD: &str = "bad.example.com";

fn guest() -> String {
    wasdra_harness::test_guest("misbehave")
        .display()
        .to_string()
}

/// Runs the guest beside `builtin:sim`, granted what its settings ask for.
fn run(node: &Node, settings: Value, flags: &[&str]) -> Host {
    let grants = settings.get("grants").cloned().unwrap_or(json!({}));
    let config = json!({"drivers": [
        {"module": guest(), "name": BAD, "settings": settings, "grants": grants},
        {"module": "builtin:sim"},
    ]});
    let config = node.write("config.json", config.to_string());
    let host = node.run(&[&["--config", &config], flags].concat());
    node.wait_registered(BAD);
    node.wait_registered(SIM);
    host
}

#[test]
fn a_guest_is_refused_until_it_is_granted_what_it_asks_for() {
    let node = Node::start();
    let settings = json!({"grants": {"read": ["/sys"], "devices": ["/dev/kvm"]}}).to_string();
    let grants = node.write("grants.yaml", "read: [/sys]");
    let flags = [
        "--module",
        &guest(),
        "--driver-name",
        BAD,
        "--settings-json",
        &settings,
        "--grants",
        &grants,
    ];
    let refusal = node.run_fails(&flags);
    assert_says(&refusal, "devices:\n- /dev/kvm");
    assert!(!refusal.contains("/sys"), "{refusal}");
    assert_says(&refusal, "add it to the grants that you gave the driver");
    assert!(!refusal.contains("--grants"), "{refusal}");
}

#[test]
fn a_swap_cannot_ask_for_more_than_the_config_grants() {
    let node = Node::start();
    let host = run(&node, json!({"grants": {"read": ["/sys/bus"]}}), &[]);
    let settings = |path| json!({"grants": {"read": [path]}, "devices": ["swapped"]}).to_string();
    let refusal = host.cli_fails(&[
        "swap",
        &guest(),
        "--driver",
        BAD,
        "--settings-json",
        &settings("/sys"),
    ]);
    assert_says(refusal, "asks for more than it is granted");
    node.prepare(BAD, &node.claim("c", BAD, &["dev-0"]))
        .unwrap();

    host.cli(&[
        "swap",
        &guest(),
        "--driver",
        BAD,
        "--settings-json",
        &settings("/sys/bus/usb"),
    ]);
    wait_until("the swapped guest's devices", || {
        node.api.device_names(BAD) == ["swapped"]
    });
}

#[test]
fn while_one_call_loops_registration_and_other_claims_and_drivers_answer() {
    let node = Node::start();
    let spin = json!({"when": [{"device": "dev-0"}, [{"makeDir": "/spinning"}, "loop"]]});
    let settings = json!({"grants": {"write": ["/spinning"]}, "prepare": [spin]});
    let mut host = run(&node, settings, &["--max-call-time", "10m"]);
    let stuck = node.claim("stuck", BAD, &["dev-0"]);
    std::thread::scope(|scope| {
        let looping = scope.spawn(|| node.prepare(BAD, &stuck));
        wait_until("the guest to spin", || {
            node.host_root().join("spinning").exists()
        });

        node.prepare(BAD, &node.claim("same-driver", BAD, &["dev-1"]))
            .unwrap();
        node.prepare(SIM, &node.claim("other-driver", SIM, &["gpu-0"]))
            .unwrap();
        let before = node.kubelet().times_registered(BAD);
        host.cli(&["reregister", "--driver", BAD]);
        wait_until("a new registration", || {
            node.kubelet().times_registered(BAD) > before
        });

        host.kill();
        assert!(looping.join().unwrap().is_err());
    });
}

#[test]
fn a_panic_or_an_ungranted_mount_fails_the_claim_and_a_log_flood_is_cut() {
    let node = Node::start();
    let steps = json!([{"log": ["noise\nforged line", 5000]}, {"panic": "slot 7 is on fire"}]);
    let settings = json!({
        "prepare": [{"when": [{"device": "dev-0"}, steps]}],
        "edits": {"mounts": [{"path": "/"}]},
    });
    let host = run(&node, settings, &[]);
    let failure = |device| {
        format!(
            "{:#}",
            node.prepare(BAD, &node.claim(device, BAD, &[device]))
                .unwrap_err()
        )
    };
    assert_says(failure("dev-0"), "slot 7 is on fire");
    assert_says(failure("dev-1"), "no `mounts` grant covers it");
    assert!(node.cdi_files().is_empty());

    host.wait_for_log("dropped 4901 further log lines");
    let log = host.log();
    assert_eq!(log.matches("noise").count(), 100);
    assert!(!log.lines().any(|line| line.starts_with("forged")));
}

#[test]
fn a_failed_discover_keeps_the_last_good_slices() {
    let node = Node::start();
    let data = node.host_root().join("data");
    fs::create_dir(&data).unwrap();
    let settings = json!({
        "grants": {"read": ["/data"]},
        "watch": ["/data"],
        "discover": [{"when": [{"exists": "/data/broken"}, [{"panic": "cannot scan"}]]}],
    });
    let host = run(&node, settings, &[]);
    wait_until("the slices", || node.api.device_names(BAD).len() == 2);

    fs::write(data.join("broken"), "").unwrap();
    wait_until("the problem", || {
        host.json(&["status"]).to_string().contains("cannot scan")
    });
    assert_eq!(node.api.device_names(BAD), ["dev-0", "dev-1"]);
    node.prepare(BAD, &node.claim("c", BAD, &["dev-0"]))
        .unwrap();

    fs::remove_file(data.join("broken")).unwrap();
    wait_until("the problem to close", || {
        !host.json(&["status"]).to_string().contains("cannot scan")
    });
}
