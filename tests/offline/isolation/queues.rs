//! Calls that wait for their turn, and what they may cost meanwhile.

use std::slice;

use serde_json::{Value, json};

use crate::support::drivers::{BYSTANDER, LONG_CALLS, SUBJECT, bystander, held, misbehaving};
use crate::support::host::{Node, wait_until};

/// More than the 512 blocking threads that tokio allows by default.
const WAITING: usize = 600;
/// Room for the threads that run no guest.
const OTHER_THREADS: usize = 64;

#[test]
fn hundreds_of_calls_that_wait_for_a_lock_hold_no_thread_and_delay_no_other_driver() {
    assert_waiting_is_free(json!({"oneAtATime": true, "prepare": [held()]}), 1);
}

#[test]
fn hundreds_of_calls_that_wait_for_a_turn_hold_no_thread_and_delay_no_other_driver() {
    let default_concurrent_calls = 64;
    assert_waiting_is_free(json!({"prepare": [held()]}), default_concurrent_calls);
}

fn assert_waiting_is_free(settings: Value, running: usize) {
    let (node, slow) = (Node::start(), misbehaving(SUBJECT, WAITING, settings));
    let host = node.run_drivers(&[slow.clone(), bystander(1)], LONG_CALLS);
    node.hold();
    let prepares = node.begin_prepares(SUBJECT, &node.claims(SUBJECT, WAITING));
    wait_until("every claim to be fetched", || {
        node.api.count("GET", "resourceclaims/") >= WAITING
    });

    node.assert_bystander_is_served(&host, slice::from_ref(&slow));
    // Threads of a burst's file operations stay idle for some seconds before they end.
    wait_until("a bounded number of threads", || {
        host.kernel_count("status", "Threads") <= running + OTHER_THREADS
    });
    assert!(!prepares.are_answered());
}

#[test]
fn time_spent_waiting_for_a_turn_does_not_count_against_a_calls_limit() {
    let node = Node::start();
    let mut slow = misbehaving(SUBJECT, 30, json!({"prepare": [{"sleepMs": 300}]}));
    slow["limits"] = json!({"concurrentCalls": 2, "callTime": "3s"});
    let _host = node.run_drivers(&[slow], &[]);
    node.begin_prepares(SUBJECT, &node.claims(SUBJECT, 30))
        .assert_all_succeed();
}

/// Each call computes for a small part of its limit, and all together for several times as long.
#[test]
fn a_burst_of_calls_that_each_fit_the_time_limit_succeeds_whole() {
    let node = Node::start();
    let busy = misbehaving(SUBJECT, 64, json!({"prepare": [{"compute": 60}]}));
    let _host = node.run_drivers(&[busy], &["--max-call-time", "1s"]);
    node.begin_prepares(SUBJECT, &node.claims(SUBJECT, 64))
        .assert_all_succeed();
}

/// The calls want 960 MiB in all. Half of the bound again is left for the host's own needs.
#[test]
fn the_memory_of_all_guests_together_stays_under_its_bound() {
    const BOUND_MIB: usize = 128;
    let node = Node::start();
    let settings = json!({"prepare": [{"useMib": 24}, {"sleepMs": 300}]});
    let drivers = [SUBJECT, BYSTANDER];
    let bound = format!("{BOUND_MIB}Mi");
    let host = node.run_drivers(
        &drivers.map(|name| misbehaving(name, 20, settings.clone())),
        &["--max-memory", "32Mi", "--max-total-memory", &bound],
    );
    let peak_mib = || host.kernel_count("status", "VmHWM") / 1024;
    let before = peak_mib();

    let bursts = drivers.map(|name| node.begin_prepares(name, &node.claims(name, 20)));
    for burst in bursts {
        burst.assert_all_succeed();
    }
    let grown = peak_mib() - before;
    assert!(
        (16..BOUND_MIB * 3 / 2).contains(&grown),
        "the host grew by {grown} MiB"
    );
}
