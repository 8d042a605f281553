//! Watches, repairs and slices.

use std::time::Duration;

use serde_json::json;
use wasdra_harness::holds_for;

use crate::support::drivers::{LONG_CALLS, SUBJECT, bystander, held, misbehaving};
use crate::support::host::{Host, Node, wait_until};

/// Adds a file to a watched folder, and waits until the guest's `discover` has listed it.
#[track_caller]
fn plug(node: &Node, host: &Host, folder: &str, name: &str) {
    node.write(&format!("root{folder}/{name}"), "");
    wait_until(&format!("{name} to be discovered"), || {
        host.json(&["status"])["drivers"][0]["notes"]
            .to_string()
            .contains(name)
    });
}

#[test]
fn the_300th_and_the_1000th_watch_path_are_watched() {
    let node = Node::start();
    let folders: Vec<_> = (1..=1000).map(|n| format!("/control/{n}")).collect();
    for folder in &folders {
        std::fs::create_dir_all(node.path(format!("root{folder}"))).unwrap();
    }
    let tried = ["/control/300", "/control/1000"];
    let settings =
        json!({"watch": folders, "discover": tried.map(|folder| json!({"list": folder}))});
    let host = node.run_drivers(&[misbehaving(SUBJECT, 1, settings)], &[]);

    // The host discovers once more after it begins to watch, which could find the first file.
    for (n, folder) in tried.repeat(2).into_iter().enumerate() {
        plug(&node, &host, folder, &format!("plugged-{n}"));
    }
}

/// Each discovery finds the claim's device changed while the first repair is still in the guest.
/// That repair fails, so any that had queued up behind it would each run the guest too.
#[test]
fn a_claim_has_one_repair_at_a_time() {
    const DISCOVERIES: usize = 15;
    let node = Node::start();
    node.write("root/control/bus/first", "");
    let repair = json!([{"makeDir": "/data/{random}"}, held(), {"fail": "still broken"}]);
    let settings = json!({
        "fingerprint": "{random}",
        "watch": ["/control/bus"],
        "discover": [{"list": "/control/bus"}],
        "prepare": [{"when": [{"exists": "/control/broken"}, repair]}],
    });
    let host = node.run_drivers(&[misbehaving(SUBJECT, 1, settings)], LONG_CALLS);
    let claim = node.claim("c", SUBJECT, &["dev-0"]);
    node.prepare(SUBJECT, &claim).unwrap();

    node.hold();
    node.write("root/control/broken", "");
    for n in 0..DISCOVERIES {
        plug(&node, &host, "/control/bus", &format!("plugged-{n}"));
    }
    wait_until("the first repair", || node.data().len() == 1);
    node.let_go();
    host.wait_for_log("still broken");
    holds_for(
        Duration::from_secs(2),
        "the repairs did not queue up",
        || node.data().len() <= DISCOVERIES / 3,
    );
}

#[test]
fn a_withdrawal_of_slices_that_failed_is_tried_again() {
    let node = Node::start();
    let host = node.run_drivers(&[misbehaving(SUBJECT, 2, json!({})), bystander(1)], &[]);
    node.wait_devices(SUBJECT, 2);

    node.api.fail("", "resourceslices", 500, usize::MAX);
    node.configure(&[bystander(1)]);
    wait_until("a warning that the withdrawal failed", || {
        (host.log().lines()).any(|line| line.contains("WARN") && line.contains("withdraw"))
    });
    assert_eq!(node.api.device_names(SUBJECT).len(), 2);

    node.api.heal();
    wait_until("the slices to go", || {
        (node.api.slices().iter()).all(|slice| slice["spec"]["driver"] != SUBJECT)
    });
}

#[test]
fn a_device_that_comes_while_a_swap_discovers_is_found() {
    let node = Node::start();
    node.write("root/control/bus/first", "");
    let watching = |discover| {
        misbehaving(
            SUBJECT,
            1,
            json!({"watch": ["/control/bus"], "discover": discover}),
        )
    };
    let list = json!({"list": "/control/bus"});
    let host = node.run_drivers(&[watching(json!([list]))], LONG_CALLS);
    plug(&node, &host, "/control/bus", "before");
    node.hold();
    node.configure(&[watching(
        json!([list, {"log": ["listed", 1]}, held(), {"say": "new guest"}]),
    )]);
    host.wait_for_log("listed");
    plug(&node, &host, "/control/bus", "during");
    node.let_go();
    wait_until("the new guest to find it", || {
        let notes = host.json(&["status"])["drivers"][0]["notes"].to_string();
        notes.contains("new guest") && notes.contains("during")
    });
}

#[test]
fn slices_that_a_move_to_the_device_plugin_api_left_behind_go_after_a_restart() {
    let node = Node::start();
    let mut driver = misbehaving(SUBJECT, 2, json!({}));
    let mut host = node.run_drivers(&[driver.clone()], &[]);
    node.wait_devices(SUBJECT, 2);
    host.terminate();
    driver["api"] = "device-plugin".into();
    node.configure(&[driver]);
    node.api.fail("DELETE", "resourceslices", 403, 1);
    host.restart();
    wait_until("the slices to go", || node.api.slices().is_empty());
}
