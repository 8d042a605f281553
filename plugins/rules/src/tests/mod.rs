mod cluster;

use wasdra_sdk::{ClaimRef, DeviceRef, settings};

use super::*;

fn configure(policy: &mut Rules, rules: Value) -> Result<()> {
    policy.configure(settings::from_value(&json!({ "rules": rules }))?, 1000)
}

fn policy(rules: Value) -> Rules {
    let mut policy = Rules::default();
    configure(&mut policy, rules).unwrap();
    policy
}

fn event(point: &str, devices: usize) -> Event {
    let mut event = Event::new(point);
    event.now_ms = 1000;
    event.driver = "gpu.example.com".into();
    event.devices.extend((0..devices).map(|index| DeviceRef {
        pool: "rack/node".into(),
        name: format!("gpu-{index}"),
    }));
    event
}

/// A call for the claims `ci/train` on gpu-0 and `prod/serve` on gpu-1.
fn prepare() -> Event {
    let mut event = event("prepare", 2);
    for (index, (namespace, name)) in [("ci", "train"), ("prod", "serve")].iter().enumerate() {
        event.claims.push(ClaimRef {
            uid: format!("uid-{index}"),
            namespace: namespace.to_string(),
            name: name.to_string(),
            devices: vec![format!("gpu-{index}")],
        });
    }
    event
}

fn held_by(ids: &[&str]) -> Event {
    let mut event = prepare();
    event.held_by = ids.iter().map(ToString::to_string).collect();
    event
}

fn effects(policy: &mut Rules, event: &Event) -> Vec<String> {
    let actions = policy.decide(event).actions.into_iter();
    actions.map(|action| action.effect).collect()
}

fn targets(policy: &mut Rules, event: &Event) -> Vec<Option<usize>> {
    let actions = policy.decide(event).actions.into_iter();
    actions.map(|action| action.target).collect()
}

/// For each of some calls, `x` if it got a fault.
fn pattern(policy: &mut Rules, calls: usize) -> String {
    let mark = |_| match policy.decide(&prepare()).actions.is_empty() {
        true => '.',
        false => 'x',
    };
    (0..calls).map(mark).collect()
}

fn reported(policy: &mut Rules, key: &str) -> Value {
    let report = policy.report(1000);
    let faults = report["faults"].as_array().unwrap();
    faults.iter().map(|fault| fault[key].clone()).collect()
}

#[test]
fn filters_pick_claims_by_driver_namespace_name_uid_and_device() {
    for (key, value, expected) in [
        ("driver", "gpu.*", &[None][..]),
        ("driver", "nic.example.com", &[]),
        ("namespace", "prod", &[Some(1)]),
        ("claim", "tr?in", &[Some(0)]),
        ("claim", "prod/*", &[Some(1)]),
        ("claim", "prod/train", &[]),
        ("claim", "uid-1", &[Some(1)]),
        ("device", "gpu-*", &[Some(0), Some(1)]),
        ("device", "rack/node/gpu-1", &[Some(1)]),
        ("device", "other/gpu-1", &[]),
    ] {
        let mut policy = policy(json!([{ "point": "prepare", "error": "no", key: value }]));
        assert_eq!(targets(&mut policy, &prepare()), expected, "{key}={value}");
        assert_eq!(policy.decide(&event("unprepare", 2)), Decision::pass());
    }
}

#[test]
fn a_call_without_claims_is_picked_by_its_devices() {
    let mut policy = policy(json!([{ "point": "allocate", "error": "no", "device": "gpu-1" }]));
    assert_eq!(targets(&mut policy, &event("allocate", 1)), []);
    assert_eq!(targets(&mut policy, &event("allocate", 2)), [None]);
}

#[test]
fn after_and_times_count_only_matching_calls() {
    let mut policy = policy(json!([{ "point": "prepare", "error": "", "after": 2, "times": 3 }]));
    assert_eq!(policy.decide(&event("prepare", 0)), Decision::pass());
    assert_eq!(pattern(&mut policy, 7), "..xxx..");
    assert_eq!(reported(&mut policy, "seen"), json!([7]));
    assert_eq!(reported(&mut policy, "hits"), json!([3]));
    assert_eq!(reported(&mut policy, "state"), json!(["spent"]));
}

#[test]
fn one_seed_gives_one_sequence_whatever_other_rules_come_and_go() {
    let rule = |seed| json!({ "point": "prepare", "error": "no", "percent": 30, "seed": seed });
    let alone = pattern(&mut policy(json!([rule(7)])), 1000);
    assert!((250..350).contains(&alone.matches('x').count()));
    assert_ne!(alone, pattern(&mut policy(json!([rule(8)])), 1000));

    let mut policy = policy(json!([rule(7)]));
    let first_half = pattern(&mut policy, 500);
    let other = json!({ "point": "prepare", "crash": true, "percent": 0 });
    configure(&mut policy, json!([other, rule(7)])).unwrap();
    assert_eq!(first_half + &pattern(&mut policy, 500), alone);
    assert_eq!(reported(&mut policy, "id"), json!(["r2", "r1"]));
}

#[test]
fn an_id_is_never_given_out_twice() {
    let rule = json!({ "point": "prepare", "hold": true });
    let mut policy = policy(json!([rule, { "id": "r1", "point": "prepare", "hold": true }]));
    assert_eq!(reported(&mut policy, "id"), json!(["r2", "r1"]));
    configure(&mut policy, json!([])).unwrap();
    configure(&mut policy, json!([rule])).unwrap();
    assert_eq!(reported(&mut policy, "id"), json!(["r3"]));
}

#[test]
fn a_delay_varies_within_its_jitter_and_may_precede_an_error() {
    let rule = json!({ "point": "prepare", "delay": "1s", "jitter": "3ms", "rpcError": "late" });
    let mut policy = policy(json!([rule]));
    assert_eq!(effects(&mut policy, &prepare()), ["delay", "rpc-error"]);
    let delays = (0..100).map(|_| policy.decide(&prepare()).actions[0].duration_ms);
    let delays: std::collections::BTreeSet<_> = delays.collect();
    assert!(delays.into_iter().eq(1000..=1003));
}

#[test]
fn a_held_call_counts_once_and_meets_the_other_rules_when_let_go() {
    let hold = json!({ "id": "h", "point": "prepare", "hold": true, "times": 1 });
    let error = json!({ "id": "e", "point": "prepare", "error": "no", "times": 1 });
    let mut policy = policy(json!([error, hold]));
    assert_eq!(effects(&mut policy, &prepare()), ["hold"]);
    assert_eq!(effects(&mut policy, &held_by(&["h"])), ["hold"]);
    assert_eq!(reported(&mut policy, "seen"), json!([0, 1]));
    configure(&mut policy, json!([error])).unwrap();
    assert_eq!(effects(&mut policy, &held_by(&["h"])), ["error"]);
}

#[test]
fn a_rule_with_a_lifetime_asks_to_be_woken_and_then_lets_go() {
    let mut policy = policy(json!([
        { "point": "prepare", "hold": true, "for": "5s" },
        { "point": "device", "vanish": true, "for": "5s" },
    ]));
    for mut event in [held_by(&["r1"]), event("device", 1)] {
        event.now_ms = 2000;
        assert_eq!(policy.decide(&event).ask_again_ms, Some(4000));
        event.now_ms = 6000;
        assert_eq!(policy.decide(&event), Decision::pass());
    }
    assert_eq!(policy.report(6000)["faults"][0]["state"], "expired");
}

#[test]
fn device_rules_hit_the_same_devices_each_time() {
    let rule = json!({ "point": "device", "unhealthy": true, "after": 1, "times": 2 });
    let mut counted = policy(json!([rule]));
    let mut random = policy(json!([{ "point": "device", "vanish": true, "percent": 25 }]));
    let picked = targets(&mut random, &event("device", 400));
    assert!((70..130).contains(&picked.len()), "{}", picked.len());
    for _ in 0..2 {
        assert_eq!(targets(&mut counted, &event("device", 8)), [1, 2].map(Some));
        assert_eq!(targets(&mut random, &event("device", 400)), picked);
    }
    assert_eq!(reported(&mut counted, "hits"), json!([2]));
    assert_eq!(reported(&mut counted, "state"), json!(["active"]));
}

#[test]
fn a_bad_rule_names_its_field_and_leaves_the_earlier_rules_in_force() {
    let good = json!({ "id": "a", "point": "prepare", "error": "no" });
    let mut policy = policy(json!([good]));
    for (point, field, value) in [
        ("prepar", "point", json!("prepar")),
        ("prepare", "id", json!("a")),
        ("prepare", "id", json!("-a")),
        ("prepare", "rpcErorr", json!("no")),
        ("prepare", "hold", json!(true)),
        ("prepare", "vanish", json!(true)),
        ("prepare", "delay", json!(5)),
        ("prepare", "delay", json!("2years")),
        ("prepare", "jitter", json!("1s")),
        ("prepare", "percent", json!(101)),
        ("prepare", "times", json!(0)),
        ("prepare", "for", json!("0s")),
        ("prepare", "claim", json!("")),
        ("prepare", "error", json!("x".repeat(1025))),
        ("prepare", "nodePercent", json!(-1)),
        ("prepare", "nodes", json!({ "a": 1 })),
        ("prepare", "start", json!("tomorrow")),
        ("prepare", "draw", json!("dice")),
        ("get-info", "attributes", json!({ "a": 1 })),
        ("get-info", "pod", json!("a")),
        ("get-info", "namespace", json!("ci")),
        ("device", "error", json!("no")),
    ] {
        let bad = json!({ "point": point, "error": "no", field: value });
        let error = configure(&mut policy, json!([good, bad])).unwrap_err();
        assert_eq!(error.field, Some(format!("rules[1].{field}")), "{error}");
    }
    assert!(configure(&mut policy, json!([{ "point": "prepare" }])).is_err());
    assert_eq!(reported(&mut policy, "id"), json!(["a"]));
}

#[test]
fn a_taint_that_kubernetes_refuses_is_refused() {
    let rule = |taint| json!([{ "point": "device", "taint": taint }]);
    let error = configure(&mut policy(rule("k=v:NoExecute")), rule("k:Evict")).unwrap_err();
    assert_eq!(error.field.as_deref(), Some("rules[0].taint"));
}

#[test]
fn rules_that_overlap_give_each_device_each_effect_once() {
    let mut rules = vec![json!({ "point": "device", "unhealthy": "all" }); 500];
    rules.extend(vec![
        json!({ "point": "device", "unhealthy": "early", "device": "gpu-[01]" });
        496
    ]);
    rules.push(json!({ "point": "device", "unhealthy": "late", "device": "gpu-1" }));
    for taint in ["a:None", "b:None", "b:None"] {
        rules.push(json!({ "point": "device", "taint": taint, "device": "gpu-2" }));
    }
    let mut policy = policy(rules.into());
    let actions = policy.decide(&event("device", 20_000)).actions;
    let actions: Vec<_> = actions
        .iter()
        .map(|a| (a.message.as_str(), a.target))
        .collect();
    let expected = [
        ("all", None),
        ("early", Some(0)),
        ("late", Some(1)),
        ("a:None", Some(2)),
        ("b:None", Some(2)),
    ];
    assert_eq!(actions, expected);
    let hits = reported(&mut policy, "hits");
    assert_eq!((&hits[0], &hits[500]), (&json!(20_000), &json!(2)));
}

#[test]
fn a_filter_without_a_value_is_refused() {
    let names = ["driver", "namespace", "claim", "pod", "device", "nodes"];
    let others = [
        "attributes",
        "nodePercent",
        "after",
        "times",
        "percent",
        "start",
        "for",
        "delay",
    ];
    let null = names.iter().chain(&others).map(|key| (*key, json!(null)));
    let blank = names
        .iter()
        .flat_map(|key| [(*key, json!("")), (*key, json!(" "))]);
    let empty = [
        ("nodes", json!([])),
        ("nodes", json!(["a", ""])),
        ("attributes", json!({})),
        ("attributes", json!({ "model": "" })),
    ];
    for (key, value) in null.chain(blank).chain(empty) {
        let rule = json!([{ "point": "prepare", "error": "no", key: value }]);
        let error = configure(&mut Rules::default(), rule).unwrap_err();
        assert_eq!(error.field, Some(format!("rules[0].{key}")), "{error}");
        assert!(error.message.contains("has no value"), "{error}");
    }
}
