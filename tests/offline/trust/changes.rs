//! What bounds the admin socket, and what it leaves on record.

use std::fs;

use serde_json::{Value, json};
use wasdra::internal::model::Digest;
use wasdra::internal::source::builtin;
use wasdra_harness::test_guest;

use super::assert_says;
use crate::support::host::{Node, SIM, wait_for, wait_until};

fn pin(name: &str) -> Digest {
    builtin(name).unwrap().digest
}

fn messages(node: &Node, reason: &str) -> Vec<String> {
    let mut events = node.api.events();
    events.retain(|event| event["reason"] == reason);
    let message = |event: &Value| event["message"].as_str().unwrap().to_owned();
    events.iter().map(message).collect()
}

#[test]
fn a_pin_in_the_flags_binds_a_swap() {
    let node = Node::start();
    let host = node.run(&["--module", "builtin:sim", "--sha256", pin("sim").as_str()]);
    let other = test_guest("misbehave");
    let own_pin = Digest::of(fs::read(&other).unwrap());
    let swap = [
        "swap",
        other.to_str().unwrap(),
        "--sha256",
        own_pin.as_str(),
    ];
    assert_says(
        &host.cli_fails(&swap),
        &format!("is pinned to {}", pin("sim")),
    );
    host.cli(&["swap", "builtin:sim", "--settings-json", r#"{"count": 2}"#]);
    node.wait_devices(SIM, 2);
    assert_says(&host.cli_fails(&swap), "is pinned to");
}

#[test]
fn a_pin_in_the_config_binds_the_policy_and_a_driver_that_runs_its_last_good_version() {
    let node = Node::start();
    let configure = |driver_pin: Digest| {
        let config = json!({
            "drivers": [{"module": "builtin:sim", "name": SIM, "sha256": driver_pin}],
            "policy": {"module": "builtin:rules", "sha256": pin("rules")},
        });
        node.write("config.json", config.to_string());
    };
    configure(pin("sim"));
    let mut host = node.run(&["--config", "config.json"]);
    let refusal = host.cli_fails(&["policy", "load", "builtin:chaos"]);
    assert_says(&refusal, "the policy is pinned to");
    host.cli(&["policy", "load", "builtin:rules"]);

    host.terminate();
    configure(Digest::of("another module"));
    host.respawn();
    host.wait_for_log("keeps its last good version");
    let refusal = host.cli_fails(&["swap", "builtin:sim"]);
    assert_says(
        &refusal,
        &format!("is pinned to {}", Digest::of("another module")),
    );
}

#[test]
fn no_swap_refuses_every_module_and_leaves_the_config_and_faults_alone() {
    let node = Node::start();
    let sim =
        |count: u32| json!({"module": "builtin:sim", "name": SIM, "settings": {"count": count}});
    let host = node.run_drivers(&[sim(1)], &["--no-swap", "--allow-faults"]);
    let file = test_guest("misbehave");
    for command in [
        &["swap", "builtin:sim"][..],
        &["swap", file.to_str().unwrap()],
        &["policy", "load", "builtin:chaos"],
    ] {
        assert_says(&host.cli_fails(command), "--no-swap");
    }
    host.cli(&["fault", "add", "prepare", "--error", "on purpose"]);
    node.configure(&[sim(2)]);
    node.wait_devices(SIM, 2);
}

#[test]
fn every_change_is_an_event_even_if_it_repeats_and_no_question_is() {
    let node = Node::start();
    let host = node.run(&["--module", "builtin:sim", "--allow-faults"]);
    let claim = node.claim("stuck", SIM, &["gpu-0"]);
    node.prepare(SIM, &claim).unwrap();
    let run = |line: &str| {
        host.command(&line.split(' ').collect::<Vec<_>>())
            .output()
            .unwrap()
    };
    // More than the ten problems that may be sent at once.
    let changes = [
        (
            "fault add prepare --error boom --id one",
            "Normal FaultAdded",
        ),
        ("fault remove one", "Normal FaultRemoved"),
        ("fault clear", "Normal FaultsCleared"),
        ("fault clear", "Normal FaultsCleared"),
        ("policy load builtin:rules", "Normal PolicyLoaded"),
        ("policy load builtin:sim", "Warning PolicyRefused"),
        ("policy clear", "Normal PolicyCleared"),
        ("swap builtin:sim", "Normal Swapped"),
        ("swap builtin:sim", "Normal Swapped"),
        ("swap builtin:rules", "Warning SwapRefused"),
        ("release --force stuck", "Normal ClaimReleased"),
        ("calls --reset", "Normal CallsReset"),
        ("reregister", "Normal Reregistered"),
    ];
    for question in ["status", "calls", "fault list"] {
        assert!(run(question).status.success());
    }
    for (line, event) in changes {
        let output = run(line);
        assert_eq!(
            output.status.success(),
            event.starts_with("Normal"),
            "{line}: {output:?}"
        );
    }
    let mut events = wait_for("an Event for each change", || {
        Some(node.api.events()).filter(|events| events.len() >= changes.len())
    });
    events.sort_by_key(|event| {
        let version = event["metadata"]["resourceVersion"].as_str().unwrap();
        version.parse::<u64>().unwrap()
    });
    let kind = |event: &Value| format!("{} {}", event["type"], event["reason"]).replace('"', "");
    assert_eq!(
        events.iter().map(kind).collect::<Vec<_>>(),
        changes.map(|(_, event)| event)
    );
    assert_says(&messages(&node, "FaultAdded")[0], "boom");
    assert_says(
        &messages(&node, "Swapped")[0],
        &format!("{SIM}: swapped to sha256:{}", pin("sim")),
    );
    assert_says(&messages(&node, "ClaimReleased")[0], "stuck by force");

    node.api.fail("POST", "events", 403, 1);
    run("fault clear");
    run("policy clear");
    wait_until("the gap is reported", || {
        messages(&node, "ChangesNotReported")
            .iter()
            .any(|message| message.ends_with(": 1"))
    });
}
