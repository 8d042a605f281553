//! Sleeping, waiting for a path, and the write that never creates.

use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use super::{Lab, assert_has, note};

#[test]
fn a_device_node_that_comes_late_costs_one_prepare_and_no_undo() {
    let lab = Lab::new(json!({
        "prepare": [note("bind"), {"waitFor": ["/dev/vfio/7", 80_000]}, {"lastedMs": 300}],
        "unprepare": [note("unbind")],
    }));
    let _host = lab.run(&["--max-call-time", "90s"]);
    let claim = lab.claim("a", "dev-0");
    thread::scope(|scope| {
        scope.spawn(|| {
            lab.wait_for_note("bind");
            thread::sleep(Duration::from_millis(300));
            lab.touch("/dev/vfio/7");
        });
        lab.prepare(&claim).unwrap();
    });
    assert_eq!(lab.notes(), ["bind"]);
}

#[test]
fn a_sleep_passes_on_the_clock_and_ends_at_the_time_limit() {
    let lab = Lab::new(json!({
        "discover": [{"sleepMs": 50}, {"lastedMs": 50}],
        "prepare": [{"sleepMs": u64::MAX}, note("awake")],
    }));
    let _host = lab.run(&["--max-call-time", "3s"]);
    let refusal = lab.refusal(&lab.claim("a", "dev-0"));
    assert_has(&refusal, "ran past the time limit of 3s");
    assert!(lab.notes().is_empty());
}

#[test]
fn a_wait_needs_a_read_grant_and_gives_up_in_time_for_the_guest_to_answer() {
    for (path, timeout, refusal) in [
        ("/dev/late", 50, "\"/dev/late\" did not appear within"),
        ("/dev/late", u64::MAX, "\"/dev/late\" did not appear within"),
        ("/etc/secret", u64::MAX, "no `read` grant covers it"),
    ] {
        let steps = [json!({"waitFor": [path, timeout]})];
        let lab = Lab::new(json!({"grants": {"read": ["/dev"]}, "prepare": steps}));
        let _host = lab.run(&["--max-call-time", "8s"]);
        assert_has(&lab.refusal(&lab.claim("a", "dev-0")), refusal);
    }
}

#[test]
fn write_existing_replaces_a_file_and_never_creates_one() {
    let lab = Lab::new(json!({"prepare": [{"writeExisting": ["/data/bind", "card"]}]}));
    lab.touch("/data/other");
    let _host = lab.run(&[]);
    let claim = lab.claim("a", "dev-0");
    assert_has(&lab.refusal(&claim), "it does not exist");
    assert!(!lab.real("/data/bind").exists());

    lab.touch("/data/bind");
    lab.prepare(&claim).unwrap();
    assert_eq!(fs::read_to_string(lab.real("/data/bind")).unwrap(), "card");
}
