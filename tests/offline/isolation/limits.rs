//! The `limits` of one driver's config entry.

use std::time::Duration;

use serde_json::{Value, json};
use wasdra_harness::holds_for;

use crate::support::drivers::{BYSTANDER, LONG_CALLS, SUBJECT, held, make_folder, misbehaving};
use crate::support::host::{Node, wait_until};

#[test]
fn a_drivers_call_time_binds_only_that_driver() {
    assert_limit_binds(
        json!({"sleepMs": 2500}),
        "callTime",
        "--max-call-time",
        ["2s", "1m"],
    );
}

#[test]
fn a_drivers_memory_binds_only_that_driver() {
    assert_limit_binds(
        json!({"useMib": 20}),
        "memory",
        "--max-memory",
        ["16Mi", "32Mi"],
    );
}

#[test]
fn a_drivers_answer_size_binds_only_that_driver() {
    let step = json!({"read": "/control/48Ki"});
    assert_limit_binds(step, "answerSize", "--max-answer-size", ["32Ki", "1Mi"]);
}

/// `step` needs more than `low` and less than `high`. The entry's limit wins in both directions.
fn assert_limit_binds(step: Value, key: &str, flag: &str, [low, high]: [&str; 2]) {
    for (own, general) in [(low, high), (high, low)] {
        let node = Node::start();
        node.write("root/control/48Ki", "x".repeat(48 << 10));
        let mut drivers =
            [SUBJECT, BYSTANDER].map(|name| misbehaving(name, 1, json!({"prepare": [step]})));
        drivers[0]["limits"] = json!({key: own});
        let _host = node.run_drivers(&drivers, &[flag, general]);

        for (driver, limit) in [(SUBJECT, own), (BYSTANDER, general)] {
            let errors = node
                .begin_prepares(driver, &node.claims(driver, 1))
                .errors();
            assert_eq!(
                errors.is_empty(),
                limit == high,
                "{driver} under {limit}: {errors:?}"
            );
            let setting = if driver == SUBJECT {
                &format!("limits.{key}")
            } else {
                flag
            };
            assert!(
                errors
                    .iter()
                    .all(|error| error.contains(low) && error.contains(setting)),
                "{errors:?}"
            );
        }
    }
}

#[test]
fn a_drivers_concurrent_calls_bind_only_that_driver() {
    let node = Node::start();
    let settings = json!({"prepare": [make_folder(), held()]});
    let mut drivers = [SUBJECT, BYSTANDER].map(|name| misbehaving(name, 5, settings.clone()));
    drivers[0]["limits"] = json!({"concurrentCalls": 2});
    let _host = node.run_drivers(&drivers, LONG_CALLS);
    node.hold();

    let limited = node.begin_prepares(SUBJECT, &node.claims(SUBJECT, 5));
    wait_until("two calls to begin", || node.data().len() >= 2);
    let free = node.begin_prepares(BYSTANDER, &node.claims(BYSTANDER, 5));
    wait_until("the other driver's five to begin", || {
        node.data().len() >= 7
    });
    let period = Duration::from_millis(500);
    holds_for(period, "no more begin", || node.data().len() == 7);

    node.let_go();
    limited.assert_all_succeed();
    free.assert_all_succeed();
}

#[test]
fn a_change_of_limits_alone_takes_effect_at_a_reload() {
    let node = Node::start();
    let mut driver = misbehaving(SUBJECT, 1, json!({"prepare": [{"useMib": 20}]}));
    driver["limits"] = json!({"memory": "16Mi"});
    let _host = node.run_drivers(&[driver.clone()], &[]);
    let claim = node.claim("c", SUBJECT, &["dev-0"]);
    node.prepare(SUBJECT, &claim).unwrap_err();

    driver["limits"] = json!({"memory": "32Mi"});
    node.configure(&[driver]);
    wait_until("the prepare to fit", || {
        node.prepare(SUBJECT, &claim).is_ok()
    });
}

#[test]
fn a_claim_is_unprepared_under_the_limits_that_its_version_had_even_after_a_restart() {
    let node = Node::start();
    let mut large = misbehaving(
        SUBJECT,
        2,
        json!({"needsUnprepare": true, "unprepare": [{"useMib": 20}]}),
    );
    large["limits"] = json!({"memory": "32Mi"});
    let mut host = node.run_drivers(&[large], &["--max-memory", "16Mi"]);
    let claims = node.claims(SUBJECT, 2);
    node.begin_prepares(SUBJECT, &claims).assert_all_succeed();
    node.configure(&[misbehaving(SUBJECT, 3, json!({}))]);
    node.wait_devices(SUBJECT, 3);
    node.unprepare(SUBJECT, &claims[0]).unwrap();
    host.terminate();
    node.start_kubelet();
    host.restart();
    node.unprepare(SUBJECT, &claims[1]).unwrap();
}
