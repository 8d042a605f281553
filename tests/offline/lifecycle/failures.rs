//! No failure leaves a claim halfway, or touches another.

use std::fs;
use std::thread::scope;
use std::time::Duration;

use super::workshop::Workshop;
use crate::support::host::{block_on, wait_until};

#[test]
fn a_failed_prepare_is_undone_at_once_or_by_the_next_call() {
    let shop = Workshop::new();
    let _host = shop.run(&[]);
    let claim = shop.claim("c", "dev-0");
    shop.switch("fail", true);
    assert!(shop.refusal(&claim).contains("told to fail"));
    shop.assert_no_trace(&claim);

    shop.switch("stuck", true);
    assert!(shop.refusal(&claim).contains("told to fail"));
    assert!(
        shop.refusal(&shop.claim("other", "dev-0"))
            .contains("is held by claim default/c")
    );
    shop.switch("stuck", false);
    shop.unprepare(&claim).unwrap();
    shop.assert_no_trace(&claim);
}

#[test]
fn a_guest_that_asks_is_tried_again_within_the_call() {
    let shop = Workshop::new();
    let _host = shop.run(&[]);
    let claim = shop.claim("c", "dev-0");
    shop.switch("busy", true);
    scope(|threads| {
        let call = threads.spawn(|| shop.prepare(&claim));
        wait_until("a first try", || {
            shop.node.host_root().join("data/was-busy").exists()
        });
        shop.switch("busy", false);
        call.join().unwrap().unwrap();
    });
    shop.assert_whole(&claim);
}

#[test]
fn a_prepare_killed_halfway_is_undone_by_the_next_call() {
    let shop = Workshop::new();
    let mut host = shop.run(&[]);
    let claim = shop.claim("c", "dev-0");
    shop.switch("pause-dev-0", true);
    scope(|threads| {
        threads.spawn(|| shop.prepare(&claim).unwrap_err());
        shop.wait_begun(&claim);
        host.kill();
    });
    host.restart();
    shop.unprepare(&claim).unwrap();
    shop.assert_no_trace(&claim);
}

#[test]
fn an_unprepare_killed_halfway_is_finished_before_the_next_prepare() {
    let shop = Workshop::new();
    let mut host = shop.run(&[]);
    let claim = shop.prepared("c", "dev-0");
    shop.switch("halfway", true);
    scope(|threads| {
        threads.spawn(|| shop.unprepare(&claim).unwrap_err());
        wait_until("half of it", || {
            !shop.folders(&claim)[0].join("done").exists()
        });
        host.kill();
    });
    shop.switch("halfway", false);
    host.restart();
    assert_eq!(shop.cdi(&claim), None);
    shop.prepare(&claim).unwrap();
    shop.assert_whole(&claim);
}

#[test]
fn a_failed_cdi_write_fails_the_call_and_the_next_completes_the_claim() {
    let shop = Workshop::new();
    let _host = shop.run(&[]);
    let claim = shop.claim("c", "dev-0");
    fs::remove_dir(shop.node.cdi_dir()).unwrap();
    fs::write(shop.node.cdi_dir(), "not a folder").unwrap();
    assert!(shop.refusal(&claim).contains("cannot write"));
    fs::remove_file(shop.node.cdi_dir()).unwrap();
    shop.prepare(&claim).unwrap();
    shop.assert_whole(&claim);
}

#[test]
fn a_prepare_still_waiting_for_the_api_cannot_land_after_its_unprepare() {
    let shop = Workshop::new();
    let _host = shop.run(&[]);
    let claim = shop.claim("slow", "dev-0");
    shop.node
        .api
        .delay("GET", "resourceclaims/slow", Duration::from_secs(3), 1);
    scope(|threads| {
        let late = threads.spawn(|| shop.prepare(&claim));
        wait_until("the fetch", || {
            shop.node.api.count("GET", "resourceclaims/slow") > 0
        });
        shop.unprepare(&claim).unwrap();
        // Only on a machine so slow that the unprepare came second may the prepare succeed.
        if let Err(error) = late.join().unwrap() {
            assert!(format!("{error:#}").contains("overtaken"), "{error:#}");
        }
    });
    shop.assert_no_trace(&claim);
}

#[test]
fn a_prepare_that_timed_out_inside_the_guest_is_undone_and_delays_no_other_claim() {
    let shop = Workshop::new();
    let _host = shop.run(&[]);
    let claim = shop.claim("slow", "dev-0");
    shop.switch("pause-dev-0", true);
    let impatient = shop.client().with_timeout(Duration::from_secs(1));
    wait_until("the guest to begin", || {
        block_on(impatient.prepare_one(&claim)).unwrap_err();
        !shop.folders(&claim).is_empty()
    });
    shop.assert_whole(&shop.prepared("other", "dev-1"));
    scope(|threads| {
        let unprepare = threads.spawn(|| shop.unprepare(&claim));
        shop.switch("pause-dev-0", false);
        unprepare.join().unwrap().unwrap();
    });
    shop.assert_no_trace(&claim);
}
