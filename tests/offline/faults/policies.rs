//! Loading policies, and living with bad ones.

use std::fs::File;

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use super::{Bench, assert_fails, assert_has, column, words};
use crate::support::host::{Node, SIM, succeed, wait_until};

fn load_misbehaving(bench: &Bench, settings: Value) {
    let settings = settings.to_string();
    let args = ["policy", "load", "-", "--settings-json", &settings];
    let module = File::open(test_guest("misbehave-policy")).unwrap();
    succeed(bench.host.command(&args).stdin(module));
}

#[test]
fn without_the_flag_fault_and_policy_commands_refuse_and_name_it() {
    let node = Node::start();
    let host = node.run(&["--module", "builtin:sim"]);
    for command in [
        "fault add prepare --hold",
        "fault list",
        "fault remove r1",
        "fault clear",
        "policy load builtin:chaos",
        "policy clear",
    ] {
        assert_has(&host.cli_fails(&words(command)), "--allow-faults");
    }
    assert_eq!(host.json(&["status"])["faultsAllowed"], false);
    host.cli(&["calls"]);
}

#[test]
fn a_policy_from_the_flags_applies_from_the_start_and_may_be_edited() {
    let node = Node::start();
    let rules = "rules:
      - {point: device, vanish: true, device: 'gpu-[1-7]'}
      - {point: prepare, error: 500}";
    node.write("rules.yaml", rules);
    let flags = "--module builtin:sim --policy builtin:rules --policy-settings rules.yaml";
    let host = node.run(&words(&format!("{flags} --max-policy-time 30s")));
    let claim = node.claim("a", SIM, &["gpu-0"]);
    assert_fails(node.prepare(SIM, &claim), "500");
    wait_until("the slices", || !node.api.slices().is_empty());
    assert_eq!(node.api.device_names(SIM), ["gpu-0"]);

    let is_marked = || host.json(&["status"])["policy"]["changedOverAdminSocket"] == true;
    assert!(!is_marked());
    host.cli(&["fault", "remove", "r2"]);
    assert!(is_marked());
    node.prepare(SIM, &claim).unwrap();
}

#[test]
fn chaos_repeats_itself_for_a_seed() {
    let bench = Bench::start();
    let claim = bench.claim("a", "gpu-0");
    let run = || {
        bench.cli(
            r#"policy load builtin:chaos --settings-json {"seed":3,"percent":50,"maxDelay":"5ms"}"#,
        );
        let failed: Vec<_> = (0..20).map(|_| bench.unprepare(&claim).is_err()).collect();
        (failed, column(&bench.json("fault list")["faults"], "hits"))
    };
    let first = run();
    assert!(first.0.contains(&true) && first.0.contains(&false));
    assert_eq!(run(), first);
    assert_has(&bench.refusal("fault clear"), "wasdra policy clear");
}

#[test]
fn a_policy_that_does_not_load_leaves_the_old_one() {
    let bench = Bench::start();
    bench.cli("fault add prepare --error kept");
    bench.node.write("typo.yaml", "seed: 1\npercnt: 5\n");
    bench.node.write("text.wasm", "not a module");
    let pinned = format!("builtin:chaos --sha256 {}", "0".repeat(64));
    for (module, cause) in [
        ("builtin:chaos --settings typo.yaml", "typo.yaml:2"),
        ("builtin:chaos --settings typo.yaml", "`percent`"),
        ("builtin:sim", "driver"),
        ("builtin:nope", "choose one of"),
        ("text.wasm", "text.wasm"),
        ("absent.wasm", "cannot read absent.wasm"),
        (&pinned, "--sha256"),
    ] {
        assert_has(&bench.refusal(&format!("policy load {module}")), cause);
    }
    assert_fails(bench.prepare(&bench.claim("a", "gpu-0")), "kept");
}

#[test]
fn a_policy_that_traps_or_overruns_lets_calls_pass_and_is_counted() {
    let node = Node::start();
    let flags = "--module builtin:sim --allow-faults --max-policy-time 1s";
    let host = node.run(&words(flags));
    let bench = Bench { host, node };
    let claim = bench.claim("a", "gpu-0");
    for misdeed in ["panic", "loop"] {
        load_misbehaving(&bench, json!({ "points": ["prepare"], "decide": misdeed }));
        bench.prepare(&claim).unwrap();
        let status = bench.json("status");
        assert!(status["policy"]["failures"].as_u64() >= Some(1));
        let reasons = column(&status["problems"], "reason");
        assert_has(&reasons.to_string(), "PolicyFailed");
    }
    let errors = column(&bench.json("calls --point prepare")["calls"], "policyError");
    assert_has(errors[0].as_str().unwrap(), "panics on purpose");
    assert!(errors[1].is_string());
    bench.host.wait_for_log("panics on purpose");
}

#[test]
fn get_info_does_not_wait_for_a_policy_that_is_stuck() {
    // The policy has 30 s, so only the host's own bound lets a call meet the kubelet's 1 s.
    let bench = Bench::start();
    load_misbehaving(&bench, json!({ "points": ["get-info"], "decide": "loop" }));
    let since = &bench.json("calls")["lastId"];
    bench.cli("reregister");
    let call = bench.wait_for_call(&format!("--point get-info --outcome ok --since {since}"));
    assert_has(call["policyError"].as_str().unwrap(), "no decision in");
    bench.cli("policy clear");
}

#[test]
fn nonsense_from_a_policy_is_ignored_and_its_text_stays_text() {
    let bench = Bench::start();
    let actions = json!([
        { "effect": "melt" },
        { "effect": "error", "target": 9 },
        { "effect": "delay", "label": "\u{1b}[2J" },
    ]);
    let report = json!({ "faults": [7, { "id": "\u{1b}[2J" }], "mood": "grim" }).to_string();
    let settings = json!({ "points": ["prepare"], "actions": actions, "report": report });
    load_misbehaving(&bench, settings);
    bench.prepare(&bench.claim("a", "gpu-0")).unwrap();
    let printed = ["status", "calls", "fault list"].map(|command| bench.cli(command));
    assert_has(&printed[0], "PolicyActionIgnored");
    assert_has(&printed[2], "grim");
    assert!(!printed.concat().contains('\u{1b}'));
}
