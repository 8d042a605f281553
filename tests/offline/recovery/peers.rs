//! A second host of the same driver, as in a rolling update.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use futures::future::join_all;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::json;
use wasdra::internal::rehearsal::DraClient;
use wasdra_harness::folders::entries;

use crate::support::drivers::{SUBJECT, held, misbehaving};
use crate::support::host::{Host, Node, block_on, wait_until};

/// Starts an old host and a new one, and gives a connection to each.
fn two_hosts(node: &Node, devices: usize) -> [(Host, DraClient); 2] {
    [("old", 1), ("new", 2)].map(|(uid, hosts)| {
        let driver = misbehaving(SUBJECT, devices, json!({}));
        let host = node.run_drivers(&[driver], &["--pod-uid", uid]);
        wait_until("its registration", || {
            node.kubelet().registrations().len() == hosts
        });
        (host, node.dra(SUBJECT))
    })
}

#[test]
fn a_new_host_leads_only_once_it_serves() {
    let node = Node::start();
    let _old = node.run_drivers(&[misbehaving(SUBJECT, 3, json!({}))], &["--pod-uid", "old"]);
    node.wait_devices(SUBJECT, 3);

    node.hold();
    let slow = misbehaving(
        SUBJECT,
        2,
        json!({"discover": [{"log": ["discovering", 1]}, held()]}),
    );
    node.write("new/config.json", json!({"drivers": [slow]}).to_string());
    let new = node.spawn(&[
        "--config",
        "new/config.json",
        "--pod-uid",
        "new",
        "--max-call-time",
        "5m",
    ]);
    new.wait_for_log("discovering");
    node.api.wipe_slices();
    node.wait_devices(SUBJECT, 3);

    node.let_go();
    node.wait_devices(SUBJECT, 2);
}

#[test]
fn a_host_that_runs_out_of_file_descriptors_does_not_take_its_peer_for_dead() {
    let node = Node::start();
    let [(old_host, old), (_new_host, new)] = two_hosts(&node, 1);
    let pid = Pid::from_raw(old_host.pid().try_into().unwrap());
    let open_files = || {
        fs::read_dir(format!("/proc/{}/fd", old_host.pid()))
            .unwrap()
            .count()
    };
    let (usual, claims) = (getrlimit(Resource::Nofile), node.claims(SUBJECT, 60));

    // Which open fails depends on the limit and on the race between the calls.
    let mut failures = 0;
    for spare in (0..16).cycle().take(48) {
        let current = Some((open_files() + spare) as u64);
        prlimit(pid, Resource::Nofile, Rlimit { current, ..usual }).unwrap();
        let answers = block_on(join_all(
            claims.iter().map(|claim| old.unprepare_one(claim)),
        ));
        failures += answers.iter().filter(|answer| answer.is_err()).count();
    }
    prlimit(pid, Resource::Nofile, usual).unwrap();
    assert!(failures > 0, "the host never ran out");

    // The old host catches up first, so that it can only know of the next claim through its peer.
    block_on(old.unprepare_one(&claims[0])).unwrap();
    block_on(new.prepare_one(&claims[0])).unwrap();
    let rival = node.claim("rival", SUBJECT, &["dev-0"]);
    let refusal = block_on(old.prepare_one(&rival)).expect_err("the device is booked twice");
    assert!(format!("{refusal:#}").contains("is held by"), "{refusal:#}");
}

/// The kernel counts reads but not `stat`s. So each round changes the records' times, after which
/// a host that looks at a record must also read it.
#[test]
fn a_call_beside_a_second_host_does_not_read_every_record() {
    const HELD: usize = 100;
    let node = Node::start();
    let [(old_host, old), (_new_host, new)] = two_hosts(&node, HELD + 2);
    let claims = node.claims(SUBJECT, HELD + 2);
    node.begin_prepares(SUBJECT, &claims[2..])
        .assert_all_succeed();

    let reads_of_a_round = |_| {
        let before = old_host.kernel_count("io", "syscr");
        for record in entries(&node.ledger(SUBJECT).join("claims")).unwrap() {
            // The host may be renaming a file of its own just now.
            fs::set_permissions(record, Permissions::from_mode(0o600)).ok();
        }
        block_on(new.prepare_one(&claims[0])).unwrap();

        block_on(old.prepare_one(&claims[1])).unwrap();
        block_on(old.unprepare_one(&claims[1])).unwrap();
        let reads = old_host.kernel_count("io", "syscr") - before;
        block_on(new.unprepare_one(&claims[0])).unwrap();
        reads
    };
    // The first round catches up, and a periodic check of all records may fall into another.
    let mut rounds = (0..6)
        .map(reads_of_a_round)
        .inspect(|reads| println!("{reads} reads"));
    assert!(
        rounds.any(|reads| reads < HELD),
        "two calls read every record"
    );
}

#[test]
fn records_that_are_deleted_beside_a_second_host_are_written_again() {
    let node = Node::start();
    let [(_old_host, old), (_new_host, new)] = two_hosts(&node, 2);
    let claims = node.claims(SUBJECT, 2);
    block_on(old.prepare_one(&claims[0])).unwrap();
    block_on(new.prepare_one(&claims[1])).unwrap();
    let records = claims.iter().map(|claim| {
        node.ledger(SUBJECT)
            .join(format!("claims/{}.json", claim.uid))
    });
    let records: Vec<_> = records.collect();
    fs::rename(node.ledger(SUBJECT), node.path("gone")).unwrap();
    fs::remove_dir_all(node.path("gone")).unwrap();
    wait_until("the records", || {
        records.iter().all(|record| record.exists())
    });
    assert!(!node.ledger(SUBJECT).join("damaged").exists());
}
