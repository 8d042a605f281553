use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use super::{author, guest, named, report, tree, widgets};
use crate::support::host::{fail, succeed};

#[test]
fn a_capture_holds_just_what_was_read_and_gives_the_same_answers() {
    let node = tree(&[
        ("sys/devices/usb1/idVendor", "0403"),
        ("sys/devices/usb1/serial", "never read"),
        ("sys/devices/usb1/power/state", "never seen"),
        ("sys/devices/pci1/vendor", "never seen"),
        ("sys/bus/other", "never seen"),
        ("etc/in-prepare", "read late"),
        ("dev/ttyUSB0", ""),
        (
            ".wasdra-devices.json",
            r#"{"/dev/ttyUSB0": {"kind": "char", "major": 188, "minor": 3}}"#,
        ),
    ]);
    symlink("../devices/usb1", node.path().join("sys/bus/1-1")).unwrap();
    let settings = json!({
        "grants": {"read": ["/sys", "/dev", "/etc"], "write": ["/data"]},
        "discover": [
            {"read": "/sys/bus/1-1/idVendor"},
            {"list": "/sys/bus/1-1"},
            {"stat": "/dev/ttyUSB0"},
            {"try": {"read": "/sys/absent"}},
        ],
        "prepare": [{"read": "/etc/in-prepare"}, {"makeDir": "/data"}],
    });
    let out = tree(&[]);
    let folder = out.path().join("capture");
    let capture = || {
        let mut command = author("capture", &guest("misbehave"), &settings, node.path());
        command.arg(&folder);
        command
    };
    assert!(succeed(&mut capture()).contains("captured 2 devices"));

    let content = |path| fs::read_to_string(folder.join(path)).ok();
    assert_eq!(
        content("sys/devices/usb1/idVendor").as_deref(),
        Some("0403")
    );
    assert_eq!(content("etc/in-prepare").as_deref(), Some("read late"));
    assert_eq!(content("sys/devices/usb1/serial").as_deref(), Some(""));
    for absent in [
        "sys/devices/pci1",
        "sys/devices/usb1/power/state",
        "sys/bus/other",
        "data",
    ] {
        assert!(!folder.join(absent).exists(), "{absent}");
    }
    assert!(!node.path().join("data").exists());

    let notes = |root: &Path| {
        let shown =
            succeed(author("inspect", &guest("misbehave"), &settings, root).args(["-o", "json"]));
        serde_json::from_str::<Value>(&shown).unwrap()["notes"].take()
    };
    assert_eq!(notes(&folder)[1], "idVendor power serial");
    assert_eq!(notes(&folder), notes(node.path()));
    assert!(fail(&mut capture()).contains("is not empty"));
}

#[test]
fn a_capture_that_does_not_give_the_same_devices_says_so() {
    let (node, out) = (tree(&[]), tree(&[]));
    let mut command = author(
        "capture",
        &guest("misbehave"),
        &json!({"fingerprint": "{random}"}),
        node.path(),
    );
    assert!(fail(command.arg(out.path())).contains("finds other devices"));
}

#[test]
fn check_passes_on_a_capture_of_a_driver_that_reads_after_its_first_change() {
    let (node, out) = (widgets(), tree(&[]));
    let tuner = |verb, settings: Value, root: &Path| {
        let mut command = author(verb, &guest("tuner"), &settings, root);
        command.args(["--claim-config", r#"{"mode": "turbo"}"#]);
        command
    };
    succeed(tuner("capture", json!({}), node.path()).arg(out.path()));
    for root in [&node, &out] {
        let mode = fs::read_to_string(root.path().join("sys/class/widget/w1/mode"));
        assert_eq!(mode.unwrap(), "slow\n");
    }
    assert!(!out.path().join("etc/tuner/fast").exists());

    succeed(tuner("check", json!({}), out.path()).arg("--strict"));
    let faulty = report(&mut tuner(
        "check",
        json!({"bug": "keeps-mode"}),
        out.path(),
    ));
    assert_eq!(named(&faulty, "failed"), ["restore"]);
}

#[test]
fn a_capture_says_when_a_failed_prepare_leaves_it_incomplete() {
    let (node, out) = (tree(&[]), tree(&[]));
    let settings = json!({"prepare": [{"fail": "no speed is given"}]});
    let mut command = author("capture", &guest("misbehave"), &settings, node.path());
    let output = command.arg(out.path()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    assert!(said.contains("the capture lacks") && said.contains("no speed is given"));
}
