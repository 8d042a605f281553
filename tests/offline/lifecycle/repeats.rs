//! A claim gets one answer, and a device one claim.

use std::fs;

use serde_json::{Value, json};

use super::workshop::{Workshop, settings};
use crate::support::host::{wait_for, wait_until};

#[test]
fn a_restart_gives_the_same_answer_without_running_the_guest() {
    let shop = Workshop::new();
    let mut host = shop.run(&[]);
    let claim = shop.claim("c", "dev-0");
    let (answer, file) = (shop.prepare(&claim).unwrap(), shop.cdi(&claim).unwrap());
    host.kill();
    host.restart();
    assert_eq!(shop.prepare(&claim).unwrap(), answer);
    assert_eq!(shop.cdi(&claim).unwrap(), file);
}

#[test]
fn after_a_reboot_the_guest_prepares_once_more_and_a_failure_undoes_nothing() {
    let shop = Workshop::new();
    let mut host = shop.run(&[]);
    let claim = shop.claim("c", "dev-0");
    let (answer, before) = (shop.prepare(&claim).unwrap(), shop.cdi(&claim).unwrap());
    host.kill();
    shop.node.reboot();
    // As where the CDI folder is on disk.
    fs::create_dir(shop.node.cdi_dir()).unwrap();
    fs::write(shop.cdi_path(&claim), &before).unwrap();
    host.restart();
    wait_until("the stale file to be withheld", || {
        shop.cdi(&claim).is_none()
    });

    shop.switch("fail", true);
    assert!(shop.refusal(&claim).contains("told to fail"));
    assert!(shop.folders(&claim)[0].join("done").exists() && shop.cdi(&claim).is_none());

    shop.switch("fail", false);
    assert_eq!(shop.prepare(&claim).unwrap(), answer);
    let after = shop.cdi(&claim).unwrap();
    assert!(
        after != before && after.contains(&format!("EARLIER=saved-by-{}", claim.uid)),
        "{after}"
    );
    shop.prepare(&claim).unwrap();
    assert_eq!(shop.cdi(&claim).unwrap(), after);
}

#[test]
fn a_lost_cdi_file_comes_back_while_running_and_at_start() {
    let shop = Workshop::new();
    let mut host = shop.run(&[]);
    let claim = shop.prepared("c", "dev-0");
    let file = shop.cdi(&claim).unwrap();
    let comes_back = || assert_eq!(wait_for("the file", || shop.cdi(&claim)), file);

    fs::remove_file(shop.cdi_path(&claim)).unwrap();
    comes_back();
    fs::rename(shop.node.cdi_dir(), shop.node.path("moved")).unwrap();
    comes_back();
    host.kill();
    fs::remove_dir_all(shop.node.cdi_dir()).unwrap();
    host.restart();
    comes_back();
}

#[test]
fn a_changed_allocation_is_unprepared_first() {
    let shop = Workshop::new();
    let _host = shop.run(&[]);
    let claim = shop.prepared("c", "dev-0");
    let leftover = shop.folders(&claim)[0].join("leftover");
    fs::write(&leftover, "").unwrap();
    shop.node
        .api
        .edit_claim(&claim, |claim| result(claim)["device"] = "dev-1".into());
    assert_eq!(shop.prepare(&claim).unwrap()[0].device.name, "dev-1");
    assert!(!leftover.exists());
    shop.prepared("next", "dev-0");
}

#[test]
fn a_held_device_is_refused_by_its_holders_name_except_for_admin_access_and_shares() {
    let shop = Workshop::new();
    let _host = shop.run(&[]);
    let holder = shop.prepared("holder", "dev-0");
    let second = shop.claim("second", "dev-0");
    assert!(
        shop.refusal(&second)
            .contains("is held by claim default/holder")
    );
    shop.assert_no_trace(&second);

    let with = |name: &str, device: &str, field: &str, value: Value| {
        let claim = shop.claim(name, device);
        shop.node
            .api
            .edit_claim(&claim, |claim| result(claim)[field] = value);
        claim
    };
    shop.prepare(&with("monitor", "dev-0", "adminAccess", true.into()))
        .unwrap();
    shop.prepare(&with("share-1", "dev-1", "shareID", "1".into()))
        .unwrap();
    shop.prepare(&with("share-2", "dev-1", "shareID", "2".into()))
        .unwrap();
    assert!(
        shop.refusal(&shop.claim("whole", "dev-1"))
            .contains("is held by claim default/share-")
    );

    shop.unprepare(&holder).unwrap();
    shop.prepare(&second).unwrap();
}

#[test]
fn the_settings_that_prepared_a_claim_unprepare_it_after_a_swap_and_a_restart() {
    let shop = Workshop::new();
    let mut host = shop.run(&[]);
    let old = shop.prepared("old", "dev-0");
    let next = shop.node.write("settings.json", settings("b").to_string());
    host.cli(&["swap", &shop.module, "--settings", &next]);
    let new = shop.prepared("new", "dev-1");
    assert_eq!(shop.folders(&new)[0].extension().unwrap(), "b");
    host.restart();
    for claim in [old, new] {
        shop.unprepare(&claim).unwrap();
        shop.assert_no_trace(&claim);
    }
}

#[test]
fn what_a_later_release_added_to_a_record_survives_a_rollback() {
    let shop = Workshop::new();
    let mut host = shop.run(&[]);
    let claim = shop.prepared("c", "dev-0");
    host.kill();
    let read = || serde_json::from_slice::<Value>(&fs::read(shop.record(&claim)).unwrap()).unwrap();
    let mut record = read();
    record["later"] = json!({"field": [1]});
    fs::write(shop.record(&claim), record.to_string()).unwrap();
    shop.node.reboot();
    host.restart();
    shop.prepare(&claim).unwrap();
    assert_ne!(read()["bootId"], record["bootId"]);
    assert_eq!(read()["later"], record["later"]);
}

fn result(claim: &mut Value) -> &mut Value {
    &mut claim["status"]["allocation"]["devices"]["results"][0]
}
