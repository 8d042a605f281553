//! The ledger's folder, the kept versions and the boot ID.

use std::fs;

use serde_json::{Value, json};
use wasdra::internal::model::ClaimRef;
use wasdra_harness::folders::entries;

use crate::support::drivers::{LONG_CALLS, SUBJECT, held, make_folder, misbehaving};
use crate::support::host::{Host, Node, wait_for, wait_until};

/// A version with one device, which alone removes the folders that it makes.
fn tidy_version() -> Value {
    let settings = json!({
        "prepare": [make_folder(), held()],
        "unprepare": [{"remove": "/data/{uid}"}],
    });
    misbehaving(SUBJECT, 1, settings)
}

/// A version with another module, and two devices.
fn other_version() -> Value {
    json!({"module": "builtin:sim", "name": SUBJECT, "settings": {"count": 2}})
}

/// After a restart on [`other_version`], only the kept files can say how to undo the claim.
#[track_caller]
fn assert_unprepared_by_the_kept_version(node: &Node, host: &mut Host, claim: &ClaimRef) {
    host.terminate();
    node.start_kubelet();
    node.configure(&[other_version()]);
    host.restart();
    assert_eq!(node.data(), [claim.uid.as_str()]);
    node.unprepare(SUBJECT, claim).unwrap();
    assert!(
        node.data().is_empty(),
        "another version unprepared the claim"
    );
}

#[test]
fn a_deleted_plugin_folder_is_restored_with_its_kept_versions() {
    assert_restored(&[""]);
}

#[test]
fn deleted_parts_of_the_plugin_folder_are_restored_although_the_records_are_whole() {
    assert_restored(&["modules", "versions", "last-good.json", "hosts"]);
}

fn assert_restored(deleted: &[&str]) {
    let node = Node::start();
    let mut host = node.run_drivers(&[tidy_version()], &[]);
    let claim = node.claim("c", SUBJECT, &["dev-0"]);
    node.prepare(SUBJECT, &claim).unwrap();
    let ledger = node.ledger(SUBJECT);
    let mut wanted = vec![ledger.join("last-good.json"), ledger.join("dra.sock")];
    for folder in ["claims", "modules", "versions"] {
        wanted.extend(entries(&ledger.join(folder)).unwrap());
    }
    wait_until("the ledger to be whole", || {
        wanted.iter().all(|path| path.exists())
    });

    for part in deleted {
        // A rename takes it all at once, where a recursive delete would race with the host.
        fs::rename(ledger.join(part), node.path(format!("gone-{part}"))).unwrap();
        fs::remove_dir_all(node.path(format!("gone-{part}"))).ok();
    }
    for path in &wanted {
        wait_until(&path.display().to_string(), || path.exists());
    }
    wait_until("wasdra's own file", || {
        entries(&ledger.join("hosts")).is_ok_and(|files| !files.is_empty())
    });
    assert_unprepared_by_the_kept_version(&node, &mut host, &claim);
}

#[test]
fn swapping_back_and_forth_keeps_the_version_of_a_prepare_that_is_under_way() {
    let node = Node::start();
    // This guest changes nothing until it is let go, so no record names its version meanwhile.
    let mut first = tidy_version();
    first["settings"]["prepare"] = json!([{"log": ["preparing", 1]}, held(), make_folder()]);
    let mut host = node.run_drivers(&[first.clone()], LONG_CALLS);
    node.hold();
    let claims = node.claims(SUBJECT, 1);
    let prepare = node.begin_prepares(SUBJECT, &claims);
    host.wait_for_log("preparing");

    for (version, devices) in [(other_version(), 2), (first, 1), (other_version(), 2)] {
        node.configure(&[version]);
        node.wait_devices(SUBJECT, devices);
    }
    // A further swap shows that the last one has finished its cleaning up.
    host.cli(&["swap", "builtin:sim", "--settings-json", r#"{"count": 3}"#]);
    node.let_go();
    prepare.assert_all_succeed();
    assert_unprepared_by_the_kept_version(&node, &mut host, &claims[0]);
}

#[test]
fn many_lost_records_share_one_list_of_claims() {
    const LOST: usize = 40;
    let node = Node::start();
    let mut host = node.run_drivers(&[misbehaving(SUBJECT, LOST, json!({}))], &[]);
    node.begin_prepares(SUBJECT, &node.claims(SUBJECT, LOST))
        .assert_all_succeed();
    host.terminate();
    fs::remove_dir_all(node.ledger(SUBJECT)).unwrap();

    host.restart();
    wait_until("each claim's name, which only the API server knows", || {
        let status = host.json(&["status"]);
        let claims = status["drivers"][0]["claims"]
            .as_array()
            .into_iter()
            .flatten();
        claims.filter(|held| held["claim"]["name"] != "").count() == LOST
    });
    let requests = node.api.requests();
    let lists = requests
        .iter()
        .filter(|request| request.path.ends_with("/resourceclaims"));
    assert_eq!(lists.count(), 1);
}

#[test]
fn an_unreadable_boot_id_is_an_error_and_not_a_reboot() {
    let node = Node::start();
    let boot_id = node.write("root/proc/sys/kernel/random/boot_id", "first\n");
    let driver = misbehaving(SUBJECT, 1, json!({"edits": {"env": {"RUN": "{random}"}}}));
    let mut host = node.run_drivers(&[driver], &[]);
    node.prepare(SUBJECT, &node.claim("c", SUBJECT, &["dev-0"]))
        .unwrap();
    host.terminate();
    let cdi_files = node.cdi_files();

    let assert_start_fails = || {
        let mut host = node.spawn_configured(&[]);
        let has_ended = wait_for("the host to end or to serve", || match host.is_running() {
            true => host.log().contains("serving").then_some(false),
            false => Some(true),
        });
        assert!(
            has_ended && !host.wait_exit().success(),
            "the host made up a boot ID"
        );
        assert!(
            host.log().contains(&boot_id),
            "the error does not name the file"
        );
        assert_eq!(node.cdi_files(), cdi_files);
    };
    fs::write(&boot_id, "").unwrap();
    assert_start_fails();
    // Not even root can read a folder.
    fs::remove_file(&boot_id).unwrap();
    fs::create_dir(&boot_id).unwrap();
    assert_start_fails();
}
