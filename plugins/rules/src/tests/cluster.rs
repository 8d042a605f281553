//! Partitions, attributes, nodes, starts and drawing by names.

use std::collections::BTreeSet;

use wasdra_sdk::testing::FakeScene;

use super::*;

fn struck(rule: Value, event: &Event) -> Vec<usize> {
    let mut struck: Vec<_> = targets(&mut policy(json!([rule])), event)
        .into_iter()
        .flatten()
        .collect();
    struck.sort_unstable();
    struck
}

/// One attempt for the claim of pod number `pod`, whose own name is random.
fn attempt(policy: &mut Rules, pod: usize, run: &str) -> bool {
    FakeScene::new()
        .node(Some(run))
        .claim(&[&format!("pod-{pod}")], true);
    let mut event = event("prepare", 0);
    event.claims.push(ClaimRef {
        uid: format!("{run}-{pod}"),
        namespace: "ci".into(),
        name: format!("pod-{pod}-gpu-{run}"),
        devices: Vec::new(),
    });
    !policy.decide(&event).actions.is_empty()
}

#[test]
fn a_fault_on_a_device_hits_its_partitions_and_not_the_other_way() {
    FakeScene::new().partitions(0, &[1, 2]);
    let vanish = |device| json!({ "point": "device", "vanish": true, "device": device });
    assert_eq!(struck(vanish("gpu-0"), &event("device", 4)), [0, 1, 2]);
    assert_eq!(struck(vanish("gpu-1"), &event("device", 4)), [1]);

    let scene = FakeScene::new()
        .relative("rack/node", "whole")
        .partitions(2, &[1]);
    scene.attribute("uuid", "GPU-1", &[2]);
    for (key, value) in [
        ("device", json!("whole")),
        ("attributes", json!({ "uuid": "GPU-1" })),
    ] {
        assert_eq!(
            struck(
                json!({ "point": "prepare", "error": "no", key: value }),
                &prepare()
            ),
            [1]
        );
    }
}

#[test]
fn a_device_must_have_all_of_a_rules_attributes() {
    let scene = FakeScene::new().attribute("model", "A100", &[0, 1]);
    scene
        .attribute("model", "H100/PCIe", &[2, 3])
        .attribute("numa", "1", &[1, 3]);
    for (attributes, device, expected) in [
        (json!({ "model": "A100" }), "*", &[0, 1][..]),
        (json!({ "model": "H*" }), "*", &[2, 3]),
        (json!({ "model": "?100*", "numa": 1 }), "*", &[1, 3]),
        (json!({ "numa": 1 }), "gpu-3", &[3]),
        (json!({ "model": "A10" }), "*", &[]),
    ] {
        let rule = json!({ "point": "device", "vanish": true, "attributes": attributes, "device": device });
        assert_eq!(struck(rule, &event("device", 5)), expected, "{attributes}");
    }
}

#[test]
fn claims_are_picked_by_their_pods() {
    FakeScene::new()
        .claim(&["a", "b"], false)
        .claim(&["c"], true);
    for (pod, expected) in [("b", &[0][..]), ("prod/*", &[1]), ("ci/c", &[])] {
        assert_eq!(
            struck(
                json!({ "point": "prepare", "error": "no", "pod": pod }),
                &prepare()
            ),
            expected
        );
    }
}

#[test]
fn a_rule_is_warned_about_while_it_matches_no_device_of_any_driver() {
    let mut policy = policy(json!([
        { "point": "device", "vanish": true, "device": "gpu-2" },
        { "point": "prepare", "error": "no", "device": "gpu-9" },
        { "point": "device", "vanish": true, "driver": "other", "start": "1h" },
        { "point": "prepare", "error": "no" },
    ]));
    let warning = "matches no device";
    policy.decide(&event("device", 2));
    assert_eq!(
        reported(&mut policy, "warning"),
        json!([warning, warning, warning, null])
    );
    let mut other = event("device", 3);
    other.driver = "other".into();
    policy.decide(&other);
    assert_eq!(
        reported(&mut policy, "warning"),
        json!([null, warning, null, null])
    );
    assert_eq!(
        reported(&mut policy, "devices"),
        json!([["rack/node/gpu-2"], null, [], null])
    );
}

#[test]
fn a_rule_applies_on_the_nodes_that_it_names_or_on_a_share_of_them() {
    let applies = |node: Option<&str>, filters: &Value| {
        FakeScene::new().node(node);
        let mut rule = json!({ "point": "publish", "error": "no" });
        rule.as_object_mut()
            .unwrap()
            .extend(filters.as_object().unwrap().clone());
        let mut policy = policy(json!([rule]));
        let is_hit = !policy.decide(&event("publish", 0)).actions.is_empty();
        assert_eq!(
            reported(&mut policy, "state"),
            json!([if is_hit { "active" } else { "elsewhere" }])
        );
        is_hit
    };
    let nodes = |filters: Value| -> Vec<u32> {
        (0..1000)
            .filter(|n| applies(Some(&format!("node-{n}")), &filters))
            .collect()
    };
    assert_eq!(nodes(json!({ "nodes": "node-7" })), [7]);
    assert_eq!(
        nodes(json!({ "nodes": ["node-7", "node-1[12]"] })),
        [7, 11, 12]
    );
    let share = nodes(json!({ "nodePercent": 10 }));
    assert!((70..130).contains(&share.len()), "{}", share.len());
    assert_ne!(share, nodes(json!({ "nodePercent": 10, "seed": 1 })));
    assert!(applies(None, &json!({})) && !applies(None, &json!({ "nodes": "*" })));
}

#[test]
fn a_rule_waits_for_its_start_and_lasts_from_then() {
    for start in ["3s", "1970-01-01T00:00:04Z"] {
        let mut policy = policy(json!([
            { "point": "device", "vanish": true, "start": start, "for": "2s" },
            { "point": "prepare", "error": "no", "start": start, "for": "2s" },
        ]));
        for (now_ms, actions, ask_again_ms, state) in [
            (1000, 0, Some(3000), "waiting"),
            (4000, 1, Some(2000), "active"),
            (6000, 0, None, "expired"),
        ] {
            let (mut devices, mut call) = (event("device", 1), prepare());
            (devices.now_ms, call.now_ms) = (now_ms, now_ms);
            let decision = policy.decide(&devices);
            assert_eq!(
                (decision.actions.len(), decision.ask_again_ms),
                (actions, ask_again_ms)
            );
            assert_eq!(policy.decide(&call).actions.len(), actions);
            assert_eq!(policy.report(now_ms)["faults"][1]["state"], state);
        }
    }
}

#[test]
fn by_names_one_seed_hits_the_same_pods_in_any_order_and_on_any_node() {
    let run = |seed: u64, order: u64| {
        let rule = json!({ "point": "prepare", "error": "no", "percent": 30, "draw": "names", "seed": seed });
        let mut policy = policy(json!([rule]));
        let mut calls: Vec<_> = (0..900).map(|call| call % 300).collect();
        fastrand::Rng::with_seed(order).shuffle(&mut calls);
        let mut outcomes = vec![Vec::new(); 300];
        for pod in calls {
            outcomes[pod].push(attempt(&mut policy, pod, &format!("run{order}")));
        }
        outcomes
    };
    let outcomes = run(7, 1);
    assert_eq!(outcomes, run(7, 2));
    assert_ne!(outcomes, run(8, 1));
    assert!((220..320).contains(&outcomes.concat().iter().filter(|hit| **hit).count()));
    // Each attempt has a lot of its own.
    assert_eq!(BTreeSet::from_iter(outcomes).len(), 8);
}

#[test]
fn by_names_after_and_times_count_each_claims_attempts() {
    let rule =
        json!({ "point": "prepare", "error": "no", "after": 1, "times": 2, "draw": "names" });
    let mut policy = policy(json!([rule]));
    for expected in [false, true, true, false] {
        assert_eq!(
            [0, 1].map(|pod| attempt(&mut policy, pod, "run")),
            [expected; 2]
        );
    }
    assert_eq!(reported(&mut policy, "hits"), json!([4]));
    assert_eq!(reported(&mut policy, "state"), json!(["active"]));
}

#[test]
fn by_names_each_node_loses_another_whole_device() {
    let rule = json!({ "point": "device", "vanish": true, "times": 1, "draw": "names" });
    (0..4).fold(FakeScene::new(), |scene, gpu| {
        scene.partitions(2 * gpu + 1, &[2 * gpu])
    });
    let on_node = |node| {
        let mut event = event("device", 8);
        event
            .devices
            .iter_mut()
            .for_each(|device| device.pool = format!("node-{node}"));
        struck(rule.clone(), &event)
    };
    let lost: BTreeSet<_> = (0..40).map(on_node).collect();
    assert_eq!(Vec::from_iter(lost), [[0, 1], [2, 3], [4, 5], [6, 7]]);
}
