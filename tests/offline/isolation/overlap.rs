//! Entries load side by side, and still no exclusive device is offered through both APIs.

use std::time::Duration;

use serde_json::{Value, json};
use wasdra_harness::holds_for;

use crate::support::drivers::{BYSTANDER, LONG_CALLS, SUBJECT, held, misbehaving};
use crate::support::host::{Node, wait_until};

fn offering(name: &str, api: &str, devices: &[&str]) -> Value {
    let mut driver = misbehaving(
        name,
        1,
        json!({"discover": [{"log": [format!("{name} discovers {}", devices.len()), 1]}]}),
    );
    driver["settings"]["devices"] = json!(devices);
    driver["api"] = api.into();
    driver
}

fn slowly(mut driver: Value) -> Value {
    driver["settings"]["discover"]
        .as_array_mut()
        .unwrap()
        .push(held());
    driver
}

#[test]
fn of_two_entries_that_gain_one_device_in_one_reload_only_one_is_swapped() {
    let node = Node::start();
    node.configure(&[
        offering(SUBJECT, "dra", &["a"]),
        offering(BYSTANDER, "device-plugin", &["b"]),
    ]);
    let mut host = node.spawn_configured(LONG_CALLS);
    host.wait_serving();
    wait_until("both to serve", || {
        host.log().matches("serving").count() == 2
    });
    node.hold();
    node.configure(
        &[
            offering(SUBJECT, "dra", &["a", "z"]),
            offering(BYSTANDER, "device-plugin", &["b", "z"]),
        ]
        .map(slowly),
    );
    for name in [SUBJECT, BYSTANDER] {
        host.wait_for_log(&format!("{name} discovers 2"));
    }
    node.let_go();
    host.wait_for_log("config reloaded");
    let status = host.json(&["status"]);
    assert_eq!(
        status["drivers"]
            .to_string()
            .matches(r#""name":"z""#)
            .count(),
        1,
        "{status}"
    );
    assert!(status["problems"].to_string().contains("both offer"));
}

#[test]
fn at_the_start_a_device_plugin_waits_for_a_slow_driver_that_holds_claims() {
    let node = Node::start();
    let dra = slowly(offering(SUBJECT, "dra", &["a"]));
    let mut host = node.run_drivers(std::slice::from_ref(&dra), LONG_CALLS);
    node.prepare(SUBJECT, &node.claim("c", SUBJECT, &["a"]))
        .unwrap();
    host.terminate();

    node.hold();
    node.configure(&[dra, offering(BYSTANDER, "device-plugin", &["a"])]);
    let mut host = node.spawn_configured(LONG_CALLS);
    host.wait_for_log(&format!("{BYSTANDER} discovers"));
    holds_for(Duration::from_secs(3), "nothing is served", || {
        !host.log().contains("serving")
    });
    node.let_go();
    wait_until("the host to end", || !host.is_running());
    assert!(host.log().contains("both offer"));
}
