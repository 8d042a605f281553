use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use super::{author, guest, tree};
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
