//! Damaged state is set aside, and its devices stay held.

use std::fs;

use wasdra::internal::model::ClaimRef;

use super::workshop::Workshop;
use crate::support::host::Host;

/// Prepares `dev-0` and `dev-1`, and stops the host with the first claim's record cut short.
fn damaged() -> (Workshop, Host, ClaimRef, ClaimRef) {
    let shop = Workshop::new();
    let mut host = shop.run(&[]);
    let (hurt, whole) = (
        shop.prepared("hurt", "dev-0"),
        shop.prepared("whole", "dev-1"),
    );
    host.terminate();
    fs::write(shop.record(&hurt), "{\"format\": 1, \"pha").unwrap();
    (shop, host, hurt, whole)
}

#[test]
fn the_cdi_file_keeps_the_device_held_and_the_claim_can_be_unprepared() {
    let (shop, mut host, hurt, whole) = damaged();
    shop.node.api.remove_claim(&hurt);
    host.restart();
    let aside = shop.state(&format!("damaged/{}.json", hurt.uid));
    assert_eq!(fs::read_to_string(&aside).unwrap(), "{\"format\": 1, \"pha");
    assert!(host.cli(&["status"]).contains(aside.to_str().unwrap()));

    let rival = shop.claim("rival", "dev-0");
    assert!(shop.refusal(&rival).contains("dev-0 is held"));
    shop.prepared("free", "dev-2");
    shop.assert_whole(&whole);

    shop.unprepare(&hurt).unwrap();
    shop.assert_no_trace(&hurt);
    shop.prepare(&rival).unwrap();
    assert!(!host.cli(&["status"]).contains("damaged"));
}

#[test]
fn the_api_keeps_the_device_held_and_the_claim_can_be_prepared() {
    let (shop, mut host, hurt, _) = damaged();
    shop.node.reboot();
    host.restart();
    assert!(
        shop.refusal(&shop.claim("rival", "dev-0"))
            .contains("dev-0 is held")
    );
    shop.prepared("free", "dev-2");

    let pods_data = shop.folders(&hurt)[0].join("data");
    fs::write(&pods_data, "").unwrap();
    shop.prepare(&hurt).unwrap();
    shop.assert_whole(&hurt);
    assert!(pods_data.exists());
}

#[test]
fn where_neither_tells_new_claims_are_refused_with_the_way_out() {
    let (shop, mut host, hurt, whole) = damaged();
    shop.node.reboot();
    shop.node.api.remove_claim(&hurt);
    host.restart();
    // The refusal outlasts a restart.
    host.restart();
    let new = shop.claim("new", "dev-2");
    let refusal = shop.refusal(&new);
    assert!(
        refusal.contains(&format!("damaged/{}.json", hurt.uid)),
        "{refusal}"
    );
    assert!(
        refusal.contains(&format!("wasdra release --force {}", hurt.uid)),
        "{refusal}"
    );
    shop.prepare(&whole).unwrap();

    host.cli(&["release", "--force", hurt.uid.as_str()]);
    shop.prepare(&new).unwrap();
}

#[test]
fn a_record_that_vanished_is_noticed_by_its_cdi_file() {
    let (shop, mut host, hurt, _) = damaged();
    fs::remove_file(shop.record(&hurt)).unwrap();
    host.restart();
    assert!(
        shop.refusal(&shop.claim("rival", "dev-0"))
            .contains("dev-0 is held")
    );
}

#[test]
fn a_record_damaged_under_a_running_host_is_written_again_before_the_next_answer() {
    let shop = Workshop::new();
    let _host = shop.run(&[]);
    let claim = shop.prepared("c", "dev-0");
    let record = fs::read(shop.record(&claim)).unwrap();
    fs::write(shop.record(&claim), "rot").unwrap();
    shop.prepare(&claim).unwrap();
    assert_eq!(fs::read(shop.record(&claim)).unwrap(), record);
}

#[test]
fn a_damaged_copy_of_the_running_module_is_mended() {
    let (shop, mut host, _, whole) = damaged();
    let kept = fs::read_dir(shop.state("modules"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    fs::write(&kept, "rot").unwrap();
    host.restart();
    assert!(fs::read(kept).unwrap() == fs::read(&shop.module).unwrap());
    shop.unprepare(&whole).unwrap();
    shop.assert_no_trace(&whole);
}
