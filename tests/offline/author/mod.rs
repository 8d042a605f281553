//! `wasdra check`, `inspect` and `capture`.

mod capture;
mod changes;
mod check;
mod inspect;
mod output;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::host::wasdra;

fn guest(name: &str) -> String {
    wasdra_harness::test_guest(name).display().to_string()
}

/// A made-up node with these files.
fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    root
}

/// `wasdra VERB MODULE` with these settings on a made-up node, and time to spare for a busy machine.
fn author(verb: &str, module: &str, settings: &Value, root: &Path) -> Command {
    let mut command = wasdra();
    command
        .args([verb, module, "--settings-json", &settings.to_string()])
        .args([
            "--max-call-time",
            "2m",
            "--max-policy-time",
            "2m",
            "--host-root",
        ])
        .arg(root);
    command
}

/// The names of the checks with that outcome.
fn named<'a>(report: &'a Value, outcome: &str) -> Vec<&'a str> {
    let checks = report["checks"].as_array().unwrap().iter();
    checks
        .filter(|check| check["outcome"] == outcome)
        .map(|check| check["name"].as_str().unwrap())
        .collect()
}

fn report(command: &mut Command) -> Value {
    let output = command.args(["-o", "json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("no report: {}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(report["passed"], output.status.success(), "{report:#}");
    report
}

/// What the check with that name saw.
fn detail<'a>(report: &'a Value, name: &str) -> &'a str {
    let mut checks = report["checks"].as_array().unwrap().iter();
    let check = checks.find(|check| check["name"] == name).unwrap();
    check["detail"].as_str().unwrap()
}

/// A node for the guest `tuner`, with two widgets.
fn widgets() -> TempDir {
    let root = tree(&[
        ("sys/class/widget/w0/mode", "slow\n"),
        ("sys/class/widget/w1/mode", "slow\n"),
        ("etc/tuner/fast", "a profile"),
        ("etc/tuner/turbo", "another profile"),
        ("grants.yaml", "{write: [/sys], read: [/etc/tuner]}"),
    ]);
    std::os::unix::fs::symlink("../w1", root.path().join("sys/class/widget/w0/peer")).unwrap();
    root
}
