//! The checks of what a driver changes, on the copy and on the node itself.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{author, detail, guest, named, report, tree, widgets};
use crate::support::host::{fail, succeed};

fn on_node<'a>(command: &'a mut Command, root: &Path) -> &'a mut Command {
    let flags = command.args(["--write-to-node", "--grants"]);
    flags.arg(root.join("grants.yaml"))
}

/// Each path below `folder`, with its mode and its content or target.
fn contents(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        // The model of the bus lists there the device nodes that it has ever made.
        if path.ends_with(".wasdra-devices.json") {
            continue;
        }
        let found = path.symlink_metadata().unwrap();
        let held = match fs::read_link(&path) {
            Ok(target) => target.display().to_string(),
            Err(_) if found.is_dir() => {
                all.extend(contents(&path));
                String::new()
            }
            Err(_) => fs::read_to_string(&path).unwrap(),
        };
        all.insert(path, format!("{:o} {}", found.mode(), held.trim_end()));
    }
    all
}

/// The reports on the copy and on the node. Neither run may leave the node changed.
fn both_ways(module: &str, settings: &Value, root: &Path) -> [Value; 2] {
    let before = contents(root);
    [false, true].map(|writes_to_node| {
        let mut command = author("check", &guest(module), settings, root);
        if writes_to_node {
            on_node(&mut command, root);
        }
        let report = report(&mut command);
        assert_eq!(contents(root), before, "{report:#}");
        report
    })
}

#[track_caller]
fn assert_finds(bug: &str, check: &str, words: &[&str]) {
    for report in both_ways("tuner", &json!({"bug": bug}), widgets().path()) {
        assert_eq!(named(&report, "failed"), [check], "{bug}: {report:#}");
        let detail = detail(&report, check);
        assert!(words.iter().all(|words| detail.contains(words)), "{detail}");
    }
}

const STILL_FAST: &str = r#""/sys/class/widget/w0/mode" was "slow", and is now "fast""#;

#[test]
fn a_sound_driver_that_changes_devices_passes() {
    for report in both_ways("tuner", &json!({}), widgets().path()) {
        let checks = report["checks"].as_array().unwrap();
        assert_eq!(named(&report, "passed").len(), checks.len(), "{report:#}");
        let tried = detail(&report, "interrupted");
        assert_eq!(tried, "undone after each of 6 interruptions");
    }
}

#[test]
fn a_driver_that_has_not_finished_is_resumed_in_every_check() {
    let settings = json!({"takesCalls": 3});
    let report = report(&mut author(
        "check",
        &guest("tuner"),
        &settings,
        widgets().path(),
    ));
    assert_eq!(named(&report, "passed").len(), 18, "{report:#}");
}

#[test]
fn a_file_or_link_that_is_not_put_back_fails() {
    assert_finds("keeps-mode", "restore", &["2 paths", STILL_FAST]);
    let gone = r#"w0/peer" was a link to "../w1", and is now absent"#;
    assert_finds("removes-link", "restore", &[gone]);
}

#[test]
fn state_that_is_not_on_disk_during_a_change_fails() {
    for (bug, story) in [
        ("saves-late", "prepare was stopped before saving its state"),
        (
            "only-returns-state",
            "prepare was stopped before its answer",
        ),
        ("ignores-failed-save", "prepare failed at saving its state"),
        ("forgets-early", "unprepare was stopped before writing to"),
    ] {
        assert_finds(bug, "interrupted", &[story, STILL_FAST]);
    }
}

#[test]
fn state_that_a_repeat_overwrites_fails() {
    let words = ["the saved state went from", STILL_FAST];
    assert_finds("saves-again", "saved-state", &words);
    assert_finds("saves-again-after-reboot", "saved-state", &["a reboot"]);
}

#[test]
fn an_admin_claim_that_touches_a_held_device_fails() {
    let rewritten = r#"by writing to "/sys/class/widget/w0/mode""#;
    assert_finds("tunes-for-admin", "admin-access", &[rewritten]);
    let reset = r#"w0/mode" was "fast", and is now "slow""#;
    assert_finds("resets-for-admin", "admin-access", &[reset]);
}

/// Widgets of which the first is a PCI function, on a made-up node that reacts.
fn widgets_on_a_bus() -> TempDir {
    let root = widgets();
    let card =
        json!({"address": "0000:01:00.0", "vendor": "8086", "device": "10c9", "driver": "igb"});
    let effects = json!({"pci": {"cards": [card]}}).to_string();
    fs::write(root.path().join(".wasdra-effects.json"), effects).unwrap();
    fs::write(
        root.path().join("sys/class/widget/w0/function"),
        "0000:01:00.0",
    )
    .unwrap();
    // The card is plugged in at the first call of a guest.
    succeed(&mut author(
        "inspect",
        &guest("tuner"),
        &json!({}),
        root.path(),
    ));
    root
}

#[test]
fn a_pci_function_must_get_its_driver_and_its_override_back() {
    let root = widgets_on_a_bus();
    for report in both_ways("tuner", &json!({}), root.path()) {
        let checks = report["checks"].as_array().unwrap();
        assert_eq!(named(&report, "passed").len(), checks.len(), "{report:#}");
    }
    for (bug, check, words) in [
        (
            "keeps-driver",
            "restore",
            r#"drivers/igb", and is now a link to "#,
        ),
        (
            "keeps-override",
            "restore",
            r#"override" was "(null)", and is now "igb""#,
        ),
        ("saves-late", "interrupted", STILL_FAST),
        ("tunes-for-admin", "admin-access", "/unbind"),
    ] {
        for report in both_ways("tuner", &json!({"bug": bug}), root.path()) {
            assert_eq!(named(&report, "failed"), [check], "{bug}: {report:#}");
            assert!(detail(&report, check).contains(words), "{bug}: {report:#}");
        }
    }
}

#[test]
fn a_side_effect_that_the_driver_sees_only_afterwards_must_be_undone_too() {
    let appears = json!({"path": "/dev/part", "becomes": {"file": "x"}});
    let rule = json!({"path": "/sys/card/create", "writeOnly": true, "then": [appears]});
    let effects = json!({"writes": [rule]}).to_string();
    let root = tree(&[("sys/card/create", ""), (".wasdra-effects.json", &effects)]);
    let settings = json!({
        "grants": {"write": ["/sys"], "read": ["/dev"]},
        "prepare": [{"write": ["/sys/card/create", "1"]}, {"stat": "/dev/part"}],
    });
    let report = report(&mut author(
        "check",
        &guest("misbehave"),
        &settings,
        root.path(),
    ));
    let left = r#""/dev/part" was absent, and is now a file"#;
    assert!(detail(&report, "restore").contains(left), "{report:#}");
}

#[test]
fn a_helpers_changing_methods_count_as_changes() {
    let root = widgets();
    let calls = json!([{"socket": "/run/tuner.sock", "method": "set", "answer": null}]);
    fs::write(root.path().join(".wasdra-helpers.json"), calls.to_string()).unwrap();
    for (bug, failed, warned) in [
        (None, None, None),
        (Some("saves-late"), Some("interrupted"), None),
        (Some("keeps-mode"), None, Some("restore")),
        (Some("tunes-for-admin"), None, Some("admin-access")),
    ] {
        let settings = json!({"hasHelper": true, "bug": bug});
        let report = report(&mut author(
            "check",
            &guest("tuner"),
            &settings,
            root.path(),
        ));
        assert_eq!(named(&report, "failed"), failed.as_slice(), "{report:#}");
        assert_eq!(named(&report, "warned"), warned.as_slice(), "{report:#}");
    }
}

#[test]
fn what_a_careless_driver_made_changed_or_removed_is_put_back() {
    let root = tree(&[
        ("data/old/deep/file", "x"),
        ("data/kept", "y"),
        ("grants.yaml", "write: [/data]"),
    ]);
    let private = fs::Permissions::from_mode(0o600);
    fs::set_permissions(root.path().join("data/old/deep/file"), private).unwrap();
    let settings = json!({
        "grants": {"write": ["/data"]},
        "prepare": [
            {"try": {"remove": "/data/old"}}, {"setMode": ["/data/kept", 0o400]},
            {"makeDir": "/data/new/{uid}"}, {"write": ["/data/new/{uid}/file", "z"]},
        ],
    });
    let [_, report] = both_ways("misbehave", &settings, root.path());
    assert_eq!(named(&report, "failed"), ["cleanup", "restore"]);
    assert!(detail(&report, "restore").contains("is now a file with the mode 400"));
    assert!(named(&report, "passed").contains(&"put-back"), "{report:#}");

    let mut ungranted = author("check", &guest("misbehave"), &settings, root.path());
    assert!(fail(ungranted.arg("--write-to-node")).contains("--write-to-node needs --grants"));
}

#[test]
fn a_command_is_not_a_value_to_restore_and_is_reported_as_not_taken_back() {
    let root = tree(&[("sys/card/reset", ""), ("grants.yaml", "write: [/sys]")]);
    let settings = json!({
        "grants": {"write": ["/sys"]},
        "prepare": [{"write": ["/sys/card/reset", "1"]}],
    });
    let [_, report] = both_ways("misbehave", &settings, root.path());
    assert!(named(&report, "passed").contains(&"restore"), "{report:#}");
    assert_eq!(named(&report, "warned"), ["put-back"]);
    assert!(detail(&report, "put-back").contains(r#"the writes to "/sys/card/reset" cannot"#));
}

#[test]
fn a_check_that_is_terminated_puts_the_node_back() {
    let root = tree(&[("sys/knob", "0\n"), ("grants.yaml", "write: [/sys]")]);
    let settings = json!({
        "grants": {"write": ["/sys"]},
        "prepare": [{"write": ["/sys/knob", "1"]}, {"failForNow": "not yet"}],
    });
    let mut command = author("check", &guest("misbehave"), &settings, root.path());
    let command = on_node(&mut command, root.path()).stderr(Stdio::piped());
    let mut check = command.spawn().unwrap();
    let mut stderr = BufReader::new(check.stderr.take().unwrap());
    let mut lines = stderr.by_ref().lines();
    let is_retry = |line: String| line.starts_with("prepare, ") && line.contains("not yet");
    assert!(lines.any(|line| is_retry(line.unwrap())));
    let knob = || fs::read_to_string(root.path().join("sys/knob")).unwrap();
    let pid = rustix::process::Pid::from_child(&check);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();

    let said = std::io::read_to_string(stderr).unwrap();
    assert_eq!(check.wait().unwrap().code(), Some(1));
    assert!(
        said.contains("terminated; the node is as it was found, with 1 path"),
        "{said}"
    );
    assert_eq!(knob(), "0\n");
}
