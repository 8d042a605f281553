//! The answer "not finished".

use std::{fs, thread};

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use super::{DRIVER, Lab, assert_has, note};
use crate::support::host::{Node, block_on, succeed, wait_until, wasdra};

const RESUMED: &str = "prepare NotFinished begun";

fn settings() -> Value {
    json!({
        "folder": "/cards",
        "prepare": [note("prepare"), {"save": "begun"}, {"failIf": "/broken"}, {"until": "/ready"}],
        "unprepare": [note("unprepare"), {"failIf": "/stuck"}],
    })
}

fn lab() -> Lab {
    let lab = Lab::new(settings());
    lab.touch("/cards/a");
    lab.touch("/cards/b");
    lab
}

#[test]
fn an_unfinished_prepare_is_called_again_with_its_state_and_never_undone() {
    let lab = lab();
    let _host = lab.run(&[]);
    let claim = lab.claim("one", "a");
    thread::scope(|scope| {
        scope.spawn(|| {
            lab.wait_for_note(RESUMED);
            lab.touch("/ready");
        });
        lab.prepare(&claim).unwrap();
    });
    assert_eq!(lab.story(), ["prepare", RESUMED]);
    assert_eq!(lab.node.cdi_files().len(), 1);

    let notes = lab.notes();
    lab.prepare(&claim).unwrap();
    assert_eq!(lab.notes(), notes);
}

#[test]
fn it_holds_its_devices_and_goes_on_with_its_own_version_after_a_restart() {
    let lab = lab();
    let mut host = lab.run(&[]);
    let claim = lab.claim("one", "a");
    lab.abandon_prepare(&claim, RESUMED);
    assert_has(&lab.refusal(&lab.claim("two", "a")), "is held by claim");
    assert!(lab.node.cdi_files().is_empty());

    lab.configure(json!({"folder": "/cards", "prepare": [note("successor")]}));
    host.restart();
    lab.node.start_kubelet();
    lab.touch("/ready");
    lab.prepare(&claim).unwrap();
    assert_eq!(lab.story(), ["prepare", RESUMED]);
}

#[test]
fn an_unprepare_undoes_it_and_one_that_fails_rules_out_resuming() {
    let lab = lab();
    let _host = lab.run(&[]);
    let claim = lab.claim("one", "a");
    lab.touch("/stuck");
    thread::scope(|scope| {
        let prepare = scope.spawn(|| lab.prepare(&claim));
        lab.wait_for_note(RESUMED);
        lab.node.unprepare(DRIVER, &claim).unwrap_err();
        prepare.join().unwrap().unwrap_err();
    });
    fs::rename(lab.real("/stuck"), lab.real("/ready")).unwrap();
    lab.prepare(&claim).unwrap();
    assert_eq!(
        lab.story(),
        ["prepare", RESUMED, "unprepare begun", "prepare"]
    );
}

#[test]
fn a_failure_after_it_is_undone_like_any_other() {
    let lab = lab();
    let _host = lab.run(&[]);
    let claim = lab.claim("one", "a");
    lab.abandon_prepare(&claim, RESUMED);
    lab.touch("/broken");
    assert_has(&lab.refusal(&claim), "/broken exists");
    assert_eq!(lab.story()[..3], ["prepare", RESUMED, "unprepare begun"]);

    fs::rename(lab.real("/broken"), lab.real("/ready")).unwrap();
    lab.prepare(&lab.claim("two", "a")).unwrap();
}

#[test]
fn a_changed_allocation_undoes_it() {
    let lab = lab();
    let _host = lab.run(&[]);
    let claim = lab.claim("one", "a");
    lab.abandon_prepare(&claim, RESUMED);
    lab.node.api.edit_claim(&claim, |claim| {
        claim["status"]["allocation"]["devices"]["results"][0]["device"] = "b".into();
    });
    lab.abandon_prepare(&claim, "prepare");
    assert_eq!(
        lab.story()[..4],
        ["prepare", RESUMED, "unprepare begun", "prepare"]
    );
}

#[test]
fn a_reboot_undoes_a_first_prepare_but_starts_a_repeat_over() {
    let lab = lab();
    let mut host = lab.run(&[]);
    let claim = lab.claim("one", "a");
    let mut reboot = |is_ready: bool| {
        host.terminate();
        fs::remove_file(lab.real("/ready")).ok();
        is_ready.then(|| lab.touch("/ready"));
        lab.node.reboot();
        host.restart();
    };
    lab.abandon_prepare(&claim, RESUMED);
    reboot(true);
    lab.prepare(&claim).unwrap();
    assert_eq!(
        lab.story(),
        ["prepare", RESUMED, "unprepare begun", "prepare"]
    );

    for _ in 0..2 {
        reboot(false);
        lab.abandon_prepare(&claim, RESUMED);
        assert!(lab.node.cdi_files().is_empty());
    }
    lab.touch("/ready");
    lab.prepare(&claim).unwrap();
    let repeat = ["prepare Reboot begun", RESUMED];
    assert_eq!(lab.story()[4..], [repeat, repeat].concat());
    assert_eq!(lab.node.cdi_files().len(), 1);
}

#[test]
fn a_crash_while_it_changes_the_node_again_undoes_it() {
    let steps = [
        note("prepare"),
        json!({"until": "/half"}),
        note("halfway"),
        json!({"waitFor": ["/ready", 80_000]}),
    ];
    let lab = Lab::new(json!({"prepare": steps, "unprepare": [note("unprepare")]}));
    let mut host = lab.run(&["--max-call-time", "90s"]);
    let claim = lab.claim("one", "dev-0");
    lab.abandon_prepare(&claim, "prepare NotFinished");
    let client = lab.node.dra(DRIVER);
    thread::scope(|scope| {
        scope.spawn(|| block_on(client.prepare_one(&claim)));
        lab.touch("/half");
        lab.wait_for_note("halfway NotFinished");
        host.kill();
    });
    lab.touch("/ready");
    lab.node.start_kubelet();
    host.restart();
    lab.prepare(&claim).unwrap();
    assert_eq!(lab.story()[3..], ["unprepare", "prepare", "halfway"]);
}

#[test]
fn an_unfinished_unprepare_is_called_again() {
    let lab = Lab::new(json!({"unprepare": [note("unprepare"), {"until": "/ready"}]}));
    let _host = lab.run(&[]);
    let claim = lab.claim("one", "dev-0");
    lab.prepare(&claim).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("a second call", || lab.notes().len() > 1);
            lab.touch("/ready");
        });
        lab.node.unprepare(DRIVER, &claim).unwrap();
    });
}

#[test]
fn under_the_device_plugin_api_it_is_called_again_within_one_allocate() {
    let (node, module) = (Node::start(), test_guest("hesitant"));
    let module = ["--module", module.to_str().unwrap()];
    let _host = node.run(
        &[
            &module[..],
            &["--driver-name", DRIVER, "--api", "device-plugin"],
        ]
        .concat(),
    );
    let plugin = block_on(node.kubelet().resource(&format!("{DRIVER}/card"))).unwrap();
    let edits = block_on(plugin.allocate(&[&plugin.devices()[0].id])).unwrap();
    assert_eq!(edits.envs["RESUMED"], "yes");
}

#[test]
fn check_calls_an_unfinished_prepare_again() {
    let report = succeed(wasdra().arg("check").arg(test_guest("hesitant")));
    assert_has(&report, "prepare and unprepare can each run twice");
}
