//! `wasdra check --config`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use wasdra_harness::folders::{entries, repository};
use wasdra_harness::test_guest;

use crate::support::host::{fail, succeed, wasdra};

fn check(file: &Path) -> Command {
    let mut command = wasdra();
    command.args([
        "check",
        "--max-call-time=2m",
        "--max-policy-time=2m",
        "--config",
    ]);
    command.arg(file);
    command
}

/// Each check's outcome and detail, by its name.
#[track_caller]
fn findings(text: &str, flags: &[&str]) -> BTreeMap<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("c.yaml"), text).unwrap();
    let mut command = check("c.yaml".as_ref());
    command
        .current_dir(&folder)
        .args(flags)
        .args(["-o", "json"]);
    let output = command.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["passed"], output.status.success());
    let text = |check: &Value, key: &str| check[key].as_str().unwrap().to_owned();
    let checks = report["checks"].as_array().unwrap().iter();
    checks
        .map(|check| {
            (
                text(check, "name"),
                text(check, "outcome") + ": " + &text(check, "detail"),
            )
        })
        .collect()
}

#[track_caller]
fn assert_finds(findings: &BTreeMap<String, String>, expected: &[(&str, &str, &str)]) {
    for (name, outcome, words) in expected {
        let found = &findings[*name];
        assert!(
            found.starts_with(outcome) && found.contains(words),
            "{name}: {found}"
        );
    }
    assert_eq!(findings.len(), expected.len(), "{findings:#?}");
}

#[test]
fn every_entry_override_and_policy_is_judged_and_one_failure_hides_no_other() {
    let scratch = test_guest("scratch").display().to_string();
    let config = format!(
        "drivers:
- module: builtin:sim
  settings: {{count: 4}}
  overrides:
  - {{percent: 50, settings: {{count: 2}}}}
  - {{percent: 5, settings: {{cuont: 2}}}}
- module: {scratch}
  name: scratch.example.com
  grants: {{write: [/var/lib/scratch], mounts: [{{path: /var/lib/scratch/*, writable: true}}]}}
  overrides:
  - {{nodeSelector: {{pool: b}}, grants: {{read: [/var/lib/scratch]}}}}
  - {{nodeSelector: {{pool: c}}, sha256: {}}}
  - {{nodeSelector: {{pool: d}}, limits: {{memory: 1Gi}}}}
- {{module: 'builtin:sim', name: sim.wasdra.local}}
policy: {{module: 'builtin:rules', settings: {{rules: [{{point: nowhere}}]}}}}",
        "a".repeat(64)
    );
    assert_finds(
        &findings(&config, &[]),
        &[
            ("file", "passed", "a config, with 3 drivers"),
            ("drivers[0]", "passed", "finds 4 devices"),
            ("drivers[0].overrides[0]", "passed", "finds 2 devices"),
            (
                "drivers[0].overrides[1]",
                "failed",
                "c.yaml:6: drivers[0].overrides[1].settings",
            ),
            ("drivers[1]", "passed", "scratch.example.com loads"),
            (
                "drivers[1].overrides[0]",
                "failed",
                "granted. If you trust it with the following, add it to the driver's `grants` in the config",
            ),
            ("drivers[1].overrides[1]", "failed", "aaaaaaaa"),
            ("drivers[1].overrides[2]", "failed", "--max-total-memory"),
            (
                "drivers[2]",
                "failed",
                "drivers[0] is named sim.wasdra.local too",
            ),
            (
                "overrides",
                "warned",
                "no node gets drivers[0].overrides[1]",
            ),
            ("policy", "failed", "c.yaml:15: policy.settings.rules[0]"),
        ],
    );
}

#[test]
fn the_charts_values_are_read_as_the_chart_reads_them() {
    let image = tempfile::tempdir().unwrap();
    fs::copy(test_guest("scratch"), image.path().join("scratch.wasm")).unwrap();
    let values = "
limits: {totalMemory: 2Gi}
policy: {}
drivers:
- module: builtin:sim
  deviceClass: false
  limits: {memory: 1Gi}
  overrides: [{percent: 5, module: /scratch.wasm, partialGrants: true}]";
    assert_finds(
        &findings(values, &["--module-root", image.path().to_str().unwrap()]),
        &[
            ("file", "passed", "values for the chart"),
            ("drivers[0]", "passed", "finds 8 devices"),
            ("drivers[0].overrides[0]", "passed", "without {"),
            ("overrides", "passed", "1 override"),
        ],
    );
    for (text, words) in [
        ("", "missing field `drivers`"),
        ("drivers: [", "c.yaml:1"),
        (
            "driver: []",
            "c.yaml:1: driver: neither a config nor the chart has this key; did you mean `drivers`?",
        ),
        (
            "events: true\nrollingUpdate:\n  serge: true",
            "c.yaml:3: rollingUpdate.serge",
        ),
        (
            "events: true\ndrivers:\n- module: builtin:sim\n  api: drb",
            "c.yaml:4: drivers[0].api",
        ),
        ("events: true\ndrivers: [7]", "c.yaml:2: drivers[0]"),
    ] {
        assert_finds(&findings(text, &[]), &[("file", "failed", words)]);
    }
}

#[test]
fn unquoted_values_mean_what_they_mean_to_helm() {
    let values = |entry| format!("events: true\ndrivers:\n- {entry}");
    let entry = "{module: 'builtin:sim', settings: {count: 010}, deviceMetadata: yes}";
    assert_finds(
        &findings(&values(entry), &[]),
        &[
            ("file", "passed", "values"),
            ("drivers[0]", "passed", "finds 8 devices"),
        ],
    );
}

#[test]
fn the_projects_own_values_pass() {
    let mut files = entries(&repository().join("deploy/examples/values")).unwrap();
    files.push(repository().join("deploy/chart/values.yaml"));
    for file in files {
        assert!(
            succeed(check(&file).arg("--strict")).contains("finds"),
            "{file:?}"
        );
    }
}

#[test]
fn a_flag_for_one_module_does_not_go_with_a_config() {
    for extra in ["builtin:sim", "--settings-json={}", "--write-to-node"] {
        assert!(fail(check("c.yaml".as_ref()).arg(extra)).contains("cannot be used with"));
    }
    assert!(fail(wasdra().arg("check")).contains("<MODULE>"));
}
