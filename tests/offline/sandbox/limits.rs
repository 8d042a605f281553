//! A guest that breaks a limit fails that call, and no more.

use std::time::Duration;

use serde_json::json;
use wasdra::internal::guest::PolicyEvent;
use wasdra::internal::model::{Api, Limits};

use super::cage::{Cage, assert_says, patient};
use crate::support::host::block_on;

#[test]
fn a_loop_or_a_sleep_ends_at_the_time_limit() {
    let cage = Cage::with_limits(Limits {
        call_time: Duration::from_millis(100),
        ..patient()
    });
    for step in [json!("loop"), json!({"sleepMs": 86_400_000})] {
        let error = cage.prepare(json!({ "prepare": [step] })).unwrap_err();
        assert!(error.trapped && !error.retry);
        assert_says(error, "the time limit of 100ms (--max-call-time)");
    }
}

#[test]
fn the_time_limit_ends_a_calls_writes() {
    let cage = Cage::with_limits(Limits {
        call_time: Duration::from_millis(100),
        ..patient()
    });
    let steps =
        json!([{"sleepMs": 86_400_000}, {"try": {"makeDir": "/data"}}, {"try": {"save": "late"}}]);
    let guest = cage.guest(json!({"grants": {"write": ["/data"]}, "prepare": steps}));
    assert_says(cage.prepare_with(&guest).unwrap_err(), "the time limit");
    assert!(!cage.real("/data").exists());
    assert!(cage.ledger.saved.lock().unwrap().is_empty());
}

#[test]
fn a_crash_names_its_cause_and_spares_the_next_call() {
    let cage = Cage::new();
    for (steps, cause) in [
        (json!(["recurse"]), "it overflowed its stack of 1Mi"),
        (
            json!(["allocate"]),
            "the memory limit of 128Mi (--max-memory)",
        ),
        (json!(["trap"]), "unreachable"),
        (
            json!([{"panic": "no such\u{1b}[2J slot"}]),
            r"no such\u{1b}[2J slot",
        ),
        (
            json!([{"log": ["noise", 500]}, {"panic": "after the flood"}]),
            "after the flood",
        ),
        (
            json!([{"printError": "Traceback\nKeyError: 7\n"}, "trap"]),
            "Traceback KeyError: 7",
        ),
    ] {
        let guest = cage.guest(json!({ "prepare": steps }));
        let error = cage.prepare_with(&guest).unwrap_err();
        assert!(error.trapped);
        assert_says(error, cause);
        assert_eq!(cage.discover(&guest).unwrap().devices().count(), 2);
    }
}

#[test]
fn a_guests_own_error_is_cut_short_and_keeps_its_retry_flag() {
    let error = Cage::new()
        .prepare(json!({"prepare": [{"failForNow": "busy ".repeat(9999)}]}))
        .unwrap_err();
    assert!(error.retry && !error.trapped);
    assert!(error.message.starts_with("busy") && error.message.len() <= 4096);
}

#[test]
fn answers_and_files_have_a_size_limit() {
    let cage = Cage::with_limits(Limits {
        answer_size: 64 << 10,
        ..patient()
    });
    let limit = "limit of 64Ki (--max-answer-size)";
    assert!(cage.prepare(json!({"padding": 60_000})).is_ok());
    assert_says(cage.prepare(json!({"padding": 70_000})).unwrap_err(), limit);

    let big = "x".repeat(70_000);
    cage.file("/data/big", &big);
    assert_says(
        &cage.try_steps(json!({"read": ["/data"]}), [json!({"read": "/data/big"})])[0],
        limit,
    );
    let writing =
        json!({"grants": {"write": ["/data"]}, "prepare": [{"write": ["/data/new", big]}]});
    assert_says(cage.prepare(writing).unwrap_err(), limit);
}

#[test]
fn published_json_is_a_shallow_object_of_bounded_size() {
    let cage = Cage::with_limits(Limits {
        answer_size: 64 << 10,
        ..patient()
    });
    let deep = (0..40).fold(json!(1), |inner, _| json!({ "a": inner }));
    let wide = json!({"a": vec![json!({}); 2000]});
    for (published, reason) in [
        (json!([]), "not a JSON object"),
        (deep, "nests deeper"),
        (wide, "too many JSON values"),
    ] {
        assert_says(
            cage.discover(&cage.guest(json!({ "published": published })))
                .unwrap_err(),
            reason,
        );
    }
}

#[test]
fn state_is_bounded_and_saved_only_for_a_dra_claim() {
    let cage = Cage::new();
    let big = "x".repeat(300_000);
    assert_says(
        cage.prepare(json!({"prepare": [{"save": big}]}))
            .unwrap_err(),
        "limit of 256Ki",
    );
    assert_says(
        cage.prepare(json!({ "state": big })).unwrap_err(),
        "limit of 256Ki",
    );

    let saving = json!({"discover": [{"save": "a"}], "prepare": [{"save": "b"}]});
    assert_says(
        cage.discover(&cage.guest(saving.clone())).unwrap_err(),
        "only in prepare",
    );
    let plugin = cage.guest_for(Api::DevicePlugin, saving.clone());
    assert_says(cage.prepare_with(&plugin).unwrap_err(), "only under DRA");
    cage.prepare(saving).unwrap();
    assert_eq!(*cage.ledger.saved.lock().unwrap(), ["b"]);
}

#[test]
fn wasi_gives_time_and_randomness_but_no_files_or_environment() {
    let random = json!({"say": "{random}"});
    let steps = [
        json!({"sleepMs": 1}),
        json!("lookAround"),
        random.clone(),
        random,
    ];
    let outputs = Cage::new().try_steps(json!({"read": ["/"]}), steps);
    assert_eq!(outputs[0], "0 variables, 0 folders");
    assert_ne!(outputs[1], outputs[2]);
}

#[test]
fn a_policy_keeps_its_instance_until_it_traps_and_its_settings_after() {
    let policy = Cage::new().policy("misbehave-policy").unwrap();
    let at = |point: &str| PolicyEvent {
        point: point.into(),
        ..PolicyEvent::default()
    };
    block_on(policy.configure(r#"{"points": ["prepare"], "decide": "panic"}"#, 0)).unwrap();
    block_on(policy.decide(at("publish"))).unwrap();
    assert!(!block_on(policy.configure("[1]", 0)).unwrap_err().trapped);
    block_on(policy.decide(at("publish"))).unwrap();
    assert_eq!(block_on(policy.report(0)).unwrap(), r#"{"decisions": 2}"#);

    for _ in 0..2 {
        assert_says(
            block_on(policy.decide(at("prepare"))).unwrap_err(),
            "panics on purpose",
        );
        assert_eq!(block_on(policy.report(0)).unwrap(), r#"{"decisions": 0}"#);
    }
}

#[test]
fn a_policy_that_loops_ends_at_its_own_time_limit() {
    let cage = Cage::with_limits(Limits {
        policy_time: Duration::from_millis(50),
        ..patient()
    });
    let policy = cage.policy("misbehave-policy").unwrap();
    block_on(policy.configure(r#"{"decide": "loop"}"#, 0)).unwrap();
    assert_says(
        block_on(policy.decide(PolicyEvent::default())).unwrap_err(),
        "50ms (--max-policy-time)",
    );
}
