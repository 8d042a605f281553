//! Two hosts serve one driver at once.

use std::thread::sleep;
use std::time::Duration;

use futures::future::join;
use wasdra::internal::rehearsal::DraClient;

use super::workshop::{DRIVER, Workshop, brisk_settings};
use crate::support::host::{Host, block_on, wait_for, wait_until};

/// Starts an old host with three devices and a new one with two, and gives a client for each.
fn two_hosts(shop: &Workshop) -> [(Host, DraClient); 2] {
    let start = |uid: &str, hosts: usize| {
        let host = shop.run(&["--pod-uid", uid]);
        wait_for("its registration", || {
            (shop.node.kubelet().registrations().len() == hosts).then_some(())
        });
        (host, shop.node.dra(DRIVER))
    };
    let old = start("old", 1);
    wait_until("the old slices", || {
        shop.node.api.device_names(DRIVER).len() == 3
    });
    shop.node.api.fewest_slices();
    let mut settings = brisk_settings("new");
    settings["devices"] = serde_json::json!(["dev-0", "dev-1"]);
    shop.node.write("settings.json", settings.to_string());
    [old, start("new", 2)]
}

#[test]
fn either_host_unprepares_what_the_other_prepared_and_a_device_is_booked_once() {
    let shop = Workshop::with(&brisk_settings("old"));
    let [(_old_host, old), (_new_host, new)] = two_hosts(&shop);
    for (name, one, other, tag) in [("a", &old, &new, "old"), ("b", &new, &old, "new")] {
        let claim = shop.claim(name, "dev-0");
        let answer = block_on(one.prepare_one(&claim)).unwrap();
        assert_eq!(block_on(other.prepare_one(&claim)).unwrap(), answer);
        assert_eq!(shop.folders(&claim)[0].extension().unwrap(), tag);
        block_on(other.unprepare_one(&claim)).unwrap();
        shop.assert_no_trace(&claim);
    }

    let rivals = [shop.claim("x", "dev-1"), shop.claim("y", "dev-1")];
    for _ in 0..20 {
        let (x, y) = block_on(join(
            old.prepare_one(&rivals[0]),
            new.prepare_one(&rivals[1]),
        ));
        assert!(x.is_ok() != y.is_ok(), "{x:?} {y:?}");
        let (x, y) = block_on(join(
            new.unprepare_one(&rivals[0]),
            old.unprepare_one(&rivals[1]),
        ));
        x.and(y).unwrap();
    }
}

#[test]
fn a_claim_of_the_old_host_is_judged_by_the_old_versions_devices() {
    let mut settings = brisk_settings("old");
    settings["fingerprint"] = "same".into();
    let shop = Workshop::with(&settings);
    let [(_old_host, old), (_new_host, new)] = two_hosts(&shop);
    // The new version has no such device.
    let claim = shop.claim("a", "dev-2");
    let answer = block_on(old.prepare_one(&claim)).unwrap();
    let file = shop.cdi(&claim).unwrap();
    assert_eq!(block_on(new.prepare_one(&claim)).unwrap(), answer);
    assert_eq!(shop.cdi(&claim), Some(file));
}

#[test]
fn the_newest_host_publishes_and_the_slices_never_disappear() {
    let shop = Workshop::with(&brisk_settings("old"));
    let [(_old_host, old), (mut new_host, _)] = two_hosts(&shop);
    wait_until("the new slices", || {
        shop.node.api.device_names(DRIVER).len() == 2
    });
    let writes = shop.node.api.writes("resourceslices");
    sleep(Duration::from_secs(2));
    assert_eq!(shop.node.api.writes("resourceslices"), writes);

    // A rollback.
    new_host.terminate();
    wait_until("the old slices again", || {
        shop.node.api.device_names(DRIVER).len() == 3
    });
    assert_eq!(shop.node.api.fewest_slices(), 1);
    block_on(old.prepare_one(&shop.claim("a", "dev-2"))).unwrap();
    shop.prepared("through-dra-sock", "dev-0");
}
