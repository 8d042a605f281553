//! `setup`: when it runs, what it may change, and what its failure does.

use std::os::unix::fs::symlink;
use std::{fs, thread};

use serde_json::{Value, json};

use super::{DRIVER, Lab, assert_has, note};
use crate::support::host::{Host, succeed, wait_until, wasdra};

/// A driver whose setup notes `name` and makes a device of that name.
fn making(name: &str) -> Value {
    let device = json!({"makeDir": format!("/sys/parts/{name}")});
    json!({"folder": "/sys/parts", "setup": [note(name), {"failIf": format!("/no-{name}")}, device]})
}

/// Swaps the driver's settings, keeping its grants.
fn swap(lab: &Lab, host: &Host, settings: Value) -> std::process::Command {
    lab.configure(settings);
    host.command(&["swap", &lab.module, "--settings", "settings.json"])
}

#[track_caller]
fn refused_swap(lab: &Lab, host: &Host, settings: Value) -> String {
    crate::support::host::fail(&mut swap(lab, host, settings))
}

#[test]
fn it_runs_before_discover_once_for_each_boot_and_change_of_settings() {
    let lab = Lab::new(making("a"));
    let mut host = lab.run(&[]);
    lab.wait_for_devices(&["a"]);
    host.restart();
    assert_eq!(lab.notes(), ["a"]);

    succeed(&mut swap(&lab, &host, making("b")));
    lab.wait_for_devices(&["a", "b"]);
    succeed(&mut swap(&lab, &host, making("b")));
    host.restart();
    assert_eq!(lab.notes(), ["a", "b"]);

    host.terminate();
    lab.node.reboot();
    host.restart();
    assert_eq!(lab.notes(), ["a", "b", "b"]);
}

#[test]
fn in_a_rolling_update_the_newest_host_has_the_node_set_up_its_way() {
    let lab = Lab::new(making("a"));
    let _old = lab.run(&["--pod-uid", "old"]);
    lab.run(&["--pod-uid", "same"]).terminate();
    assert_eq!(lab.notes(), ["a"]);

    lab.configure(making("b"));
    let mut new = lab.run(&["--pod-uid", "new"]);
    lab.wait_for_devices(&["a", "b"]);
    // Long enough for the old host to look several times.
    thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(lab.notes(), ["a", "b"]);

    new.terminate();
    wait_until("the rollback", || lab.notes() == ["a", "b", "a"]);
}

#[test]
fn after_a_failed_swap_the_old_version_serves_and_sets_the_node_up_again() {
    let lab = Lab::new(making("a"));
    let host = lab.run(&[]);
    lab.touch("/no-b");
    let refusal = refused_swap(&lab, &host, making("b"));
    assert_has(&refusal, "failed to set the node up: /no-b exists");
    wait_until("the old setup", || lab.notes() == ["a", "b", "a"]);
    lab.prepare(&lab.claim("one", "a")).unwrap();
}

#[test]
fn a_failure_fails_the_start_unless_claims_are_held_and_is_then_tried_again() {
    let lab = Lab::new(making("a"));
    lab.touch("/no-a");
    assert_has(&lab.node.run_fails(&lab.args(&[])), "/no-a exists");
    fs::rename(lab.real("/no-a"), lab.real("/no-b")).unwrap();
    let mut host = lab.run(&[]);
    let claim = lab.claim("one", "a");
    lab.prepare(&claim).unwrap();

    lab.configure(making("b"));
    host.restart();
    lab.node.start_kubelet();
    assert_has(&host.cli(&["status"]), "SetupFailed");
    lab.node.unprepare(DRIVER, &claim).unwrap();
    fs::remove_file(lab.real("/no-b")).unwrap();
    lab.wait_for_devices(&["a", "b"]);
    wait_until("the problem to end", || {
        !host.cli(&["status"]).contains("SetupFailed")
    });
}

#[test]
fn under_a_config_a_failure_at_the_start_runs_the_last_good_version() {
    let lab = Lab::new(json!({}));
    let configure = |mut settings: Value| {
        let grants = json!({"read": ["/"], "setup": ["/notes", "/sys"]});
        settings["grants"] = grants.clone();
        let driver =
            json!({"name": DRIVER, "module": lab.module, "settings": settings, "grants": grants});
        lab.node
            .write("config.json", json!({"drivers": [driver]}).to_string());
    };
    configure(making("a"));
    let mut host = lab.node.run(&["--config", "config.json"]);
    lab.prepare(&lab.claim("one", "a")).unwrap();
    host.terminate();

    lab.touch("/no-b");
    configure(making("b"));
    host.restart();
    assert_eq!(lab.notes()[..3], ["a", "b one", "a one"]);
    wait_until("the problem", || {
        host.cli(&["status"])
            .contains("keeps its last good version")
    });
}

#[test]
fn setup_and_prepare_each_have_their_own_write_grants() {
    let grants = json!({"write": ["/data"], "setup": ["/sys"]});
    let step = |path: &str| json!([{"makeDir": path}]);
    let lab = Lab::new(json!({"grants": grants, "setup": step("/data/x")}));
    assert_has(
        &lab.node.run_fails(&lab.args(&[])),
        "no `setup` grant covers it",
    );

    lab.configure(json!({"grants": grants, "setup": step("/sys/x"), "prepare": step("/sys/y")}));
    let mut host = lab.run(&[]);
    assert_has(
        &lab.refusal(&lab.claim("one", "dev-0")),
        "no `write` grant covers it",
    );
    assert!(lab.real("/sys/x").exists() && !lab.real("/sys/y").exists());
    host.terminate();

    lab.node.write(
        "grants.json",
        json!({"write": ["/data", "/sys"]}).to_string(),
    );
    assert_has(&lab.node.run_fails(&lab.args(&[])), "setup:\n- /sys");
}

#[test]
fn it_cannot_disturb_hardware_in_use_until_the_claim_or_the_boot_ends() {
    let with = |step: Value| json!({"folder": "/sys/bus/vfs", "setup": [step]});
    let lab = Lab::new(with(note("first")));
    let (card, function) = (
        "/sys/devices/root/bridge/card",
        "/sys/devices/root/bridge/vf0",
    );
    lab.touch(&format!("{card}/sriov_numvfs"));
    lab.touch(&format!("{function}/reset"));
    lab.touch("/sys/devices/root/bridge/spare/sriov_numvfs");
    lab.touch("/sys/bus/unbind");
    fs::create_dir(lab.real("/sys/bus/vfs")).unwrap();
    symlink(function, lab.real("/sys/bus/vfs/vf0")).unwrap();
    symlink("../card", lab.real(&format!("{function}/physfn"))).unwrap();
    let mut host = lab.run(&[]);
    let claim = lab.claim("one", "vf0");
    lab.prepare(&claim).unwrap();

    let write = |path: &str, text: &str| json!({"write": [path, text]});
    let resize = write(&format!("{card}/sriov_numvfs"), "0");
    for step in [
        resize.clone(),
        write(&format!("{function}/reset"), "1"),
        write("/sys/devices/root/bridge/remove", "1"),
        write("/sys/bus/unbind", "vf0\n"),
        write("/sys/bus/unbind", "card"),
        json!({"remove": "/sys/bus/vfs"}),
    ] {
        let refusal = refused_swap(&lab, &host, with(step));
        assert_has(
            &refusal,
            "would disturb \"/sys/bus/vfs/vf0\", which the claim default/one",
        );
    }
    assert_eq!(lab.notes(), ["first"]);
    for step in [
        write("/sys/devices/root/bridge/spare/sriov_numvfs", "2"),
        write("/sys/bus/unbind", "spare"),
        note("told of"),
    ] {
        succeed(&mut swap(&lab, &host, with(step)));
    }
    assert_eq!(lab.notes(), ["first", "told of one"]);

    host.terminate();
    lab.node.reboot();
    lab.configure(with(resize));
    host.restart();
    let count = lab.real(&format!("{card}/sriov_numvfs"));
    assert_eq!(fs::read_to_string(count).unwrap(), "0");
}

#[test]
fn it_changes_nothing_while_a_damaged_record_hides_what_is_in_use() {
    let lab = Lab::new(making("a"));
    let mut host = lab.run(&[]);
    let claim = lab.claim("one", "a");
    lab.prepare(&claim).unwrap();
    host.terminate();
    lab.node.write(
        &format!("klet/plugins/{DRIVER}/claims/{}.json", claim.uid),
        "{",
    );
    lab.configure(making("b"));
    host.restart();
    lab.node.start_kubelet();
    assert_has(&host.log(), "cannot tell which devices are in use");
    assert_eq!(lab.notes(), ["a"]);

    lab.node.unprepare(DRIVER, &claim).unwrap();
    lab.wait_for_devices(&["a", "b"]);
}

#[test]
fn it_overlaps_with_no_prepare() {
    let pausing = |name: &str| {
        let gate = json!({"waitFor": [format!("/end-{name}"), 80_000]});
        json!([note(name), gate, note(&format!("{name} ends"))])
    };
    let lab = Lab::new(json!({"folder": "/cards", "prepare": pausing("prepare")}));
    lab.touch("/cards/a");
    lab.touch("/cards/b");
    let host = lab.run(&["--max-call-time", "90s"]);
    let (one, two) = (lab.claim("one", "a"), lab.claim("two", "b"));
    let next =
        json!({"folder": "/cards", "setup": pausing("setup"), "prepare": [note("new prepare")]});
    let mut swap = swap(&lab, &host, next);
    // Each pause gives the other call time to barge in.
    let pause = || thread::sleep(std::time::Duration::from_secs(1));
    thread::scope(|scope| {
        scope.spawn(|| lab.prepare(&one).unwrap());
        lab.wait_for_note("prepare");
        scope.spawn(|| succeed(&mut swap));
        pause();
        lab.touch("/end-prepare");
        lab.wait_for_note("setup one");
        scope.spawn(|| lab.prepare(&two).unwrap());
        pause();
        lab.touch("/end-setup");
    });
    assert_eq!(
        lab.notes(),
        [
            "prepare",
            "prepare ends",
            "setup one",
            "setup ends one",
            "new prepare"
        ]
    );
}

#[test]
fn the_device_plugin_api_refuses_a_driver_with_a_setup() {
    let lab = Lab::new(making("a"));
    let refusal = lab.node.run_fails(&lab.args(&["--api", "device-plugin"]));
    assert_has(&refusal, "has a setup");
    assert!(lab.notes().is_empty());
}

#[test]
fn inspect_capture_and_publish_never_run_it_on_the_node_and_check_runs_it_on_the_copy() {
    let lab = Lab::new(making("a"));
    fs::create_dir_all(lab.real("/sys/parts")).unwrap();
    let tool = |args: &[&str]| {
        let mut command = wasdra();
        command
            .current_dir(lab.node.path(""))
            .args([args[0], &lab.module]);
        succeed(
            command
                .args(["--settings", "settings.json", "--host-root", "root"])
                .args(&args[1..]),
        )
    };
    assert_has(&tool(&["inspect"]), "setup:");
    tool(&["capture", "captured"]);
    let report = tool(&["check"]);
    assert_has(&report, "1 device");

    let run = lab.node.command(&[]);
    let mut publish = wasdra();
    publish
        .arg("publish")
        .args(lab.args(&[]))
        .current_dir(lab.node.path(""));
    publish.envs(
        run.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    lab.node
        .spawn_command(publish)
        .wait_for_log("publishing shared pools");
    assert!(lab.notes().is_empty() && !lab.real("/sys/parts/a").exists());
}
