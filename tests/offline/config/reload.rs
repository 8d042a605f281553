//! A config that changes while the host runs, or while it is down.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::lifecycle::workshop::{DRIVER, Workshop, brisk_settings};
use crate::support::host::{Host, Node, SIM, wait_until};

fn sim(name: &str, settings: Value) -> Value {
    json!({"module": "builtin:sim", "name": name, "settings": settings})
}

fn write(node: &Node, drivers: &[Value]) -> String {
    node.write("config.yaml", json!({"drivers": drivers}).to_string())
}

#[track_caller]
fn wait_status(host: &Host, text: &str, present: bool) {
    wait_until(text, || host.cli(&["status"]).contains(text) == present);
}

#[test]
fn a_flipped_configmap_changes_adds_and_removes_drivers_and_sets_the_policy() {
    let node = Node::start();
    let flip = |version: &str, config: Value| {
        node.write(&format!("map/{version}/config.yaml"), config.to_string());
        symlink(version, node.path("map/..data_tmp")).unwrap();
        fs::rename(node.path("map/..data_tmp"), node.path("map/..data")).unwrap();
    };
    flip(
        "..1",
        json!({"drivers": [sim("a.io", json!({"count": 1})), sim("b.io", json!({"count": 2}))]}),
    );
    symlink("..data/config.yaml", node.path("map/config.yaml")).unwrap();
    let host = node.run(&["--config", "map/config.yaml"]);
    node.wait_devices("a.io", 1);
    node.wait_devices("b.io", 2);
    let connection = node.dra("a.io");

    let drivers = [
        sim("a.io", json!({"count": 3})),
        sim("c.io", json!({"count": 4})),
    ];
    flip(
        "..2",
        json!({"drivers": drivers, "policy": {"module": "builtin:rules"}}),
    );
    for (driver, count) in [("a.io", 3), ("b.io", 0), ("c.io", 4)] {
        node.wait_devices(driver, count);
    }
    wait_until("b.io's socket to go", || {
        node.kubelet()
            .registrations()
            .iter()
            .all(|known| known.name != "b.io")
    });
    crate::support::host::block_on(connection.prepare_one(&node.claim("c", "a.io", &["gpu-2"])))
        .unwrap();
    assert!(host.cli(&["status"]).contains("builtin:rules"));
}

#[test]
fn a_bad_config_or_entry_never_replaces_a_good_one_even_across_a_restart() {
    let node = Node::start();
    let unnamed = |settings: Value| json!({"module": "builtin:sim", "settings": settings});
    let config = write(&node, &[unnamed(json!({"count": 2}))]);
    let mut host = node.run(&["--config", &config]);
    node.wait_devices(SIM, 2);

    node.write("config.yaml", "");
    wait_status(&host, "missing field `drivers`", true);
    write(&node, &[json!({"module": "builtin:smi"})]);
    wait_status(&host, "no bundled guest", true);
    let absent = json!({"module": "absent.wasm", "name": "absent.io"});
    write(
        &node,
        &[
            unnamed(json!({"cuont": 5})),
            absent,
            sim("fine.io", json!({"count": 1})),
        ],
    );
    node.wait_devices("fine.io", 1);

    for claim in [
        node.claim("before", SIM, &["gpu-0"]),
        node.claim("after", SIM, &["gpu-1"]),
    ] {
        wait_status(&host, "keeps its last good version", true);
        wait_status(&host, "absent.wasm", true);
        assert_eq!(node.api.device_names(SIM).len(), 2);
        wait_until("a prepare", || node.prepare(SIM, &claim).is_ok());
        host.restart();
    }
    write(&node, &[unnamed(json!({"count": 5}))]);
    node.wait_devices(SIM, 5);
    wait_status(&host, "LoadFailed", false);
}

#[test]
fn a_change_of_api_that_fails_leaves_the_driver_on_the_old_one() {
    let node = Node::start();
    let with_api = |api| {
        write(
            &node,
            &[json!({"module": "builtin:sim", "name": "a.io", "api": api})],
        )
    };
    node.write("cdi", "not a folder");
    let host = node.run(&["--config", &with_api("device-plugin")]);
    let api = || host.json(&["status"])["drivers"][0]["api"].clone();
    with_api("dra");
    wait_status(&host, "keeps its last good version", true);
    assert_eq!(api(), "device-plugin");

    fs::remove_file(node.cdi_dir()).unwrap();
    with_api("dra");
    node.wait_devices("a.io", 8);
    assert_eq!(api(), "dra");
}

#[test]
fn a_swap_lasts_until_its_own_entry_changes() {
    let node = Node::start();
    let config = write(&node, &[sim("a.io", json!({"count": 1}))]);
    let host = node.run(&["--config", &config]);
    host.cli(&["swap", "builtin:sim", "--settings-json", r#"{"count": 7}"#]);
    node.wait_devices("a.io", 7);

    write(
        &node,
        &[
            sim("a.io", json!({"count": 1})),
            sim("b.io", json!({"count": 1})),
        ],
    );
    node.wait_devices("b.io", 1);
    assert_eq!(node.api.device_names("a.io").len(), 7);
    write(&node, &[sim("a.io", json!({"count": 2}))]);
    node.wait_devices("a.io", 2);
}

#[test]
fn a_removed_driver_withdraws_its_slices_and_unprepares_until_its_ledger_is_empty() {
    let settings = brisk_settings("a");
    let shop = Workshop::with(&settings);
    let node = &shop.node;
    let entry = json!({"module": shop.module, "name": DRIVER, "grants": settings["grants"], "settings": settings});
    let mut host = node.run(&["--config", &write(node, &[entry])]);
    let (first, last) = (
        shop.prepared("first", "dev-0"),
        shop.prepared("last", "dev-1"),
    );
    node.wait_devices(DRIVER, 3);

    write(node, &[]);
    node.wait_devices(DRIVER, 0);
    assert!(
        shop.refusal(&shop.claim("new", "dev-2"))
            .contains("was removed")
    );
    shop.unprepare(&first).unwrap();

    host.restart();
    shop.unprepare(&last).unwrap();
    [first, last]
        .iter()
        .for_each(|claim| shop.assert_no_trace(claim));
    wait_status(&host, DRIVER, false);
    assert_eq!(node.api.device_names(DRIVER).len(), 0);
}
