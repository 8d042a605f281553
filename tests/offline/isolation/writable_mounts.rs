//! A container with a writable mount can plant links in it for as long as its claim is prepared,
//! whatever has become of the driver that gave the mount.

use serde_json::{Value, json};

use crate::support::drivers::{BYSTANDER, SUBJECT, misbehaving};
use crate::support::host::{Node, wait_until};

#[test]
fn nothing_is_mounted_from_below_a_writable_mount_that_a_swapped_driver_gave() {
    assert_held_mount_counts(&[misbehaving(SUBJECT, 3, json!({}))], 3);
}

#[test]
fn nothing_is_mounted_from_below_a_writable_mount_that_a_removed_driver_gave() {
    assert_held_mount_counts(&[], 0);
}

/// `successor` takes the place of the driver that gave the mount, and publishes `devices`.
fn assert_held_mount_counts(successor: &[Value], devices: usize) {
    let mounting = |name: &str, path: &str, writable: bool| {
        let mounts = json!({"mounts": [{"path": path, "writable": writable}]});
        misbehaving(name, 1, json!({"grants": mounts, "edits": mounts}))
    };
    let node = Node::start();
    node.write("root/scratch/below/file", "");
    let mut host = node.run_drivers(&[mounting(SUBJECT, "/scratch", true)], &[]);
    let holder = node.claim("holder", SUBJECT, &["dev-0"]);
    node.prepare(SUBJECT, &holder).unwrap();
    node.wait_devices(SUBJECT, 1);

    node.configure(&[successor, &[mounting(BYSTANDER, "/scratch/below", false)]].concat());
    node.wait_devices(SUBJECT, devices);
    let below = node.claim("below", BYSTANDER, &["dev-0"]);
    let assert_refused = || {
        let refusal = format!("{:#}", node.prepare(BYSTANDER, &below).unwrap_err());
        assert!(refusal.contains("writable mount"), "{refusal}");
    };
    assert_refused();
    host.terminate();
    node.start_kubelet();
    host.restart();
    assert_refused();

    node.unprepare(SUBJECT, &holder).unwrap();
    wait_until("the mount to be allowed", || {
        node.prepare(BYSTANDER, &below).is_ok()
    });
}
