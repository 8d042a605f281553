use std::fs;

use serde_json::{Value, json};

use super::{author, guest, named, report, tree};
use crate::support::host::succeed;

#[track_caller]
fn assert_fails_only(check: &str, module: &str, settings: Value, flags: &[&str]) {
    let report = report(author("check", &guest(module), &settings, tree(&[]).path()).args(flags));
    assert_eq!(named(&report, "failed"), [check], "{report:#}");
    let finding = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|found| found["name"] == check);
    assert!(finding.unwrap()["advice"].is_string() && report["passed"] == false);
}

/// A driver that keeps a file for each claim.
fn keeper() -> Value {
    json!({
        "grants": {"write": ["/run/keeper"], "mounts": [{"path": "/run/keeper"}], "read": ["/etc/model"]},
        "prepare": [{"makeDir": "/run/keeper"}, {"write": ["/run/keeper/{uid}", "x"]}, {"try": {"read": "/etc/model"}}],
        "edits": {"mounts": [{"path": "/run/keeper/{uid}"}]},
        "unprepare": [{"remove": "/run/keeper/{uid}"}],
    })
}

fn keeper_but(field: &str, value: Value) -> Value {
    let mut settings = keeper();
    settings[field] = value;
    settings
}

#[test]
fn a_sound_driver_passes_every_check_with_a_line_for_each() {
    let root = tree(&[]);
    let text =
        succeed(author("check", &guest("misbehave"), &keeper(), root.path()).arg("--strict"));
    assert_eq!(
        text.lines()
            .filter(|line| line.starts_with("ok ") && line.contains(" ms "))
            .count(),
        18,
        "{text}"
    );
    assert!(text.trim_end().ends_with(": 18 passed"), "{text}");
}

#[test]
fn each_fault_in_discovery_fails_exactly_its_check() {
    let nothing = tree(&[("grants.yaml", "{}")]);
    let no_grants = nothing.path().join("grants.yaml");
    assert_fails_only(
        "grants",
        "misbehave",
        keeper(),
        &["--grants", no_grants.to_str().unwrap()],
    );
    for (check, settings) in [
        ("load", json!({"describe": [{"panic": "oops"}]})),
        ("discover", json!({"discover": [{"fail": "no bus"}]})),
        ("api-limits", json!({"devices": ["Not_A_Label"]})),
        (
            "stable",
            json!({"published": {"attributes": {"id": {"string": "{random}"}}}}),
        ),
        ("stable", json!({"devices": ["dev-{boot}"]})),
    ] {
        assert_fails_only(check, "misbehave", settings, &[]);
    }
}

#[test]
fn each_fault_in_a_claims_life_fails_exactly_its_check() {
    let when = |condition: Value, step: Value| json!({"prepare": [{"when": [condition, [step]]}]});
    let first_time_only = json!([{"try": {"read": "/etc/model"}}, {"makeDir": "/run/keeper"},
        {"when": ["reboot", [{"read": "/run/keeper/{uid}"}]]}, {"write": ["/run/keeper/{uid}", "x"]}]);
    for (check, settings) in [
        (
            "prepare",
            when(json!({"device": "dev-1"}), json!({"fail": "stuck"})),
        ),
        (
            "unprepare",
            json!({"needsUnprepare": true, "unprepare": [{"fail": "stuck"}]}),
        ),
        ("cleanup", keeper_but("unprepare", json!([]))),
        (
            "repeat",
            keeper_but(
                "unprepare",
                json!([{"read": "/run/keeper/{uid}"}, {"remove": "/run/keeper/{uid}"}]),
            ),
        ),
        ("restart", json!({"fingerprint": "{others}"})),
        ("reboot", keeper_but("prepare", first_time_only)),
        (
            "bad-config",
            when(json!("hasConfig"), json!({"panic": "unwrap on None"})),
        ),
    ] {
        assert_fails_only(check, "misbehave", settings, &[]);
    }
}

#[test]
fn a_driver_that_serves_one_claim_at_most_fails_exactly_the_concurrency_check() {
    let settings = json!({
        "oneAtATime": true,
        "prepare": [{"when": ["otherClaims", [{"fail": "the one slot is taken"}]]}],
    });
    assert_fails_only("concurrency", "misbehave", settings, &[]);
}

#[test]
fn unused_grants_are_pointed_out_and_fail_only_under_strict() {
    let settings = json!({
        "grants": {"read": ["/sys", "/etc"], "groups": [5, 6], "labels": ["example.com"]},
        "discover": [{"try": {"list": "/sys"}}],
        "edits": {"groups": [5]},
    });
    let text = succeed(&mut author(
        "check",
        &guest("misbehave"),
        &settings,
        tree(&[]).path(),
    ));
    assert!(
        text.contains(r#"never used: {"read":["/etc"],"groups":[6],"labels":["example.com"]}"#),
        "{text}"
    );
    assert_fails_only("unused-grants", "misbehave", settings, &["--strict"]);
}

#[test]
fn each_fault_under_the_device_plugin_api_fails_exactly_its_check() {
    let api = ["--api", "device-plugin"];
    let with_group = json!({"grants": {"groups": [5]}, "edits": {"groups": [5]}});
    assert_fails_only("allocate", "misbehave", with_group, &api);
    assert_fails_only("select", "misbehave", json!({"chosen": [0]}), &api);
}

#[test]
fn each_fault_in_a_policy_fails_exactly_its_check() {
    for (check, settings) in [
        ("configure", json!({"configure": "panic"})),
        ("decide", json!({"points": ["allocate"], "decide": "panic"})),
        (
            "actions",
            json!({"points": ["prepare"], "actions": [{"effect": "melt"}]}),
        ),
        (
            "actions",
            json!({"points": ["device"], "actions": [{"effect": "vanish", "target": 1}]}),
        ),
        (
            "unknown-point",
            json!({"points": ["a-later-point"], "decide": "panic"}),
        ),
        ("report", json!({"report": "all is well"})),
        ("bad-settings", json!({"panicOnBadSettings": true})),
    ] {
        assert_fails_only(check, "misbehave-policy", settings, &[]);
    }
}

#[test]
fn a_guest_built_for_wasip2_passes() {
    let (module, root) = (guest("clock-wasip2"), tree(&[]));
    let text = String::from_utf8_lossy(&fs::read(&module).unwrap()).into_owned();
    assert!(text.contains("wasi:clocks/wall-clock@0.2"));
    let report = report(author("check", &module, &json!({}), root.path()).arg("--strict"));
    assert_eq!(named(&report, "passed").len(), 18, "{report:#}");
}

#[test]
fn every_bundled_guest_passes() {
    let root = tree(&[
        ("dev/kvm", ""),
        (
            ".wasdra-devices.json",
            r#"{"/dev/kvm": {"kind": "char", "major": 10, "minor": 232}}"#,
        ),
        ("proc/sys/kernel/osrelease", "6.1.0\n"),
        (
            "etc/cdi/a.yaml",
            "{kind: a.io/b, devices: [{name: c, containerEdits: {env: [D=e]}}]}",
        ),
        (
            ".wasdra-effects.json",
            r#"{"pci": {"cards": [{"address": "0000:01:00.0", "vendor": "8086", "device": "10c9",
            "driver": "igb", "functions": {"total": 7, "device": "10ca", "driver": "igbvf"}}]}}"#,
        ),
    ]);
    crate::nri::add_hardware(root.path());
    let mut links = json!({"cards": [{"vendor": "8086", "device": "10c9", "functions": 2}]});
    links["cards"][0]["mode"] = "link".into();
    let sriov = json!({"cards": [{"vendor": "8086", "device": "10c9", "functions": 2}]});
    let hostdev =
        json!({"devices": [{"name": "kvm", "groups": [{"paths": [{"path": "/dev/kvm"}]}]}]});
    let cases = [
        ("sim", json!({"count": 3}), "dra", "reboot"),
        ("sim", json!({"count": 3}), "device-plugin", "select"),
        ("hostdev", hostdev.clone(), "dra", "reboot"),
        ("hostdev", hostdev, "device-plugin", "select"),
        ("sriov", sriov, "dra", "reboot"),
        ("sriov", links, "dra", "cpus-and-links"),
        ("cpu", json!({"reserved": 0}), "dra", "cpus-and-links"),
        ("net", json!({"links": ["lent0"]}), "dra", "cpus-and-links"),
        ("features", json!({}), "dra", "stable"),
        ("cdi", json!({"kinds": ["a.io/b"]}), "dra", "reboot"),
        (
            "cdi",
            json!({"kinds": ["a.io/b"]}),
            "device-plugin",
            "select",
        ),
        (
            "rules",
            json!({"rules": [{"point": "prepare", "rpcError": "injected"}]}),
            "dra",
            "bad-settings",
        ),
        (
            "chaos",
            json!({"percent": 80, "points": ["prepare", "publish", "device"]}),
            "dra",
            "bad-settings",
        ),
    ];
    for name in wasdra::internal::source::builtin_names() {
        assert!(
            cases.iter().any(|(known, ..)| *known == name),
            "{name} is not checked"
        );
    }
    for (name, settings, api, reached) in cases {
        let report = report(
            author("check", &format!("builtin:{name}"), &settings, root.path())
                .args(["--api", api]),
        );
        assert!(
            report["passed"] == true && named(&report, "passed").contains(&reached),
            "{report:#}"
        );
    }
}
