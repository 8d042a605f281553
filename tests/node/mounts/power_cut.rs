//! Cuts the power of the ledger's disk.
//!
//! The ledger is on an ext4 image. The image file holds only what ext4 has sent to its disk, so a
//! copy of it is what a power cut would leave.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustix::process::Signal;
use serde_json::{Value, json};
use wasdra::internal::model::ClaimRef;

use super::{Mount, in_private_mounts};
use crate::support::drivers::{SUBJECT, make_folder, misbehaving};
use crate::support::host::{Host, Node, block_on, succeed, wait_for, wait_until};
use crate::support::seed::{first_seed, knob, seeded};

const CLAIMS: usize = 12;
/// Without its periodic commit, ext4 makes durable only what the host syncs.
const MOUNT_OPTIONS: &[&str] = &["--options", "loop,commit=3600"];

#[test]
fn every_answered_call_outlasts_a_power_cut() {
    in_private_mounts(|| {
        let node = Node::start();
        let image = node.path("disk.img");
        File::create(&image).unwrap().set_len(16 << 20).unwrap();
        succeed(
            Command::new("mkfs.ext4")
                .args(["-q", "-b", "4096"])
                .arg(&image),
        );
        let _disk = Mount::new(MOUNT_OPTIONS, &image, &node.path("klet/plugins"));
        let settings =
            json!({"prepare": [make_folder()], "unprepare": [{"remove": "/data/{uid}"}]});
        let mut host = node.run_drivers(&[misbehaving(SUBJECT, CLAIMS, settings)], &[]);
        let (client, claims) = (node.dra(SUBJECT), node.claims(SUBJECT, CLAIMS));

        let (mut rng, cuts) = (seeded(first_seed()), knob("WASDRA_POWER_CUTS", 12));
        // Whether each claim is prepared, by its last answer. One with a call under way is absent.
        let mut answered: BTreeMap<_, _> = (0..CLAIMS).map(|n| (n, false)).collect();
        let mut prepares_found = 0;
        for _ in 0..cuts {
            let mut calls = FuturesUnordered::new();
            for n in rng.choose_multiple(0..CLAIMS, CLAIMS / 2) {
                let (client, claim, was_prepared) =
                    (&client, &claims[n], answered.remove(&n).unwrap());
                calls.push(async move {
                    match was_prepared {
                        true => client.unprepare_one(claim).await.unwrap(),
                        false => drop(client.prepare_one(claim).await.unwrap()),
                    }
                    (n, !was_prepared)
                });
            }
            // A cut after the last answer matters most, since no later call's sync can cover for it.
            let before_the_cut = if rng.bool() {
                calls.len()
            } else {
                rng.usize(1..calls.len())
            };
            answered.extend(block_on(
                calls.by_ref().take(before_the_cut).collect::<Vec<_>>(),
            ));

            let disk = cut(&mut host, &image);
            let promised: Vec<_> = answered
                .iter()
                .map(|(n, is_prepared)| (&claims[*n], *is_prepared))
                .collect();
            assert_recovers(&disk, &promised);
            prepares_found += answered
                .values()
                .filter(|is_prepared| **is_prepared)
                .count();
            answered.extend(block_on(calls.collect::<Vec<_>>()));
        }
        println!(
            "{cuts} cuts; an answered prepare was looked for and found {prepares_found} times"
        );
    });
}

/// The disk's content at one moment.
fn cut(host: &mut Host, image: &Path) -> Vec<u8> {
    host.signal(Signal::STOP);
    wait_until("every thread to pause", || {
        (host.of_each_thread("status").iter()).all(|status| status.contains("T (stopped)"))
    });
    // The kernel may still write by itself, which would tear a single copy.
    let disk = wait_for("two copies that agree", || {
        Some(fs::read(image).unwrap()).filter(|copy| *copy == fs::read(image).unwrap())
    });
    host.signal(Signal::CONT);
    disk
}

/// Repairs the disk as a boot would, and starts a host on it that has nothing else to go by.
fn assert_recovers(disk: &[u8], promised: &[(&ClaimRef, bool)]) {
    let node = Node::start();
    let image = node.write("disk.img", disk);
    let repair = Command::new("e2fsck")
        .args(["-f", "-y", &image])
        .output()
        .unwrap();
    assert!(matches!(repair.status.code(), Some(0 | 1)), "{repair:?}");
    let _disk = Mount::new(MOUNT_OPTIONS, &image, &node.path("klet/plugins"));
    node.reboot();
    let host = node.run_drivers(&[misbehaving(SUBJECT, CLAIMS, json!({}))], &[]);

    let status = host.json(&["status"]);
    let held = status["drivers"][0]["claims"].as_array().unwrap();
    assert!(
        held.iter().all(|held| held["phase"] != "damaged"),
        "{status:#}"
    );
    for (claim, is_prepared) in promised {
        let found = held
            .iter()
            .find(|held| held["claim"]["uid"] == claim.uid.as_str());
        // After a reboot, a prepared claim's CDI file is withheld until the kubelet asks again.
        let expected = is_prepared.then(|| Value::from("withheld"));
        assert_eq!(
            found.map(|held| &held["phase"]),
            expected.as_ref(),
            "{claim}"
        );
        if *is_prepared {
            // Only the kept version removes this folder, so that version is on the disk too.
            fs::create_dir(node.path(format!("root/data/{}", claim.uid))).unwrap();
            node.unprepare(SUBJECT, claim).unwrap();
            assert!(node.data().is_empty(), "another version unprepared {claim}");
        }
    }
}
