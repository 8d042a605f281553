//! Health, device status, gates, shared pools and wipes.

use std::time::Duration;

use serde_json::{Value, json};
use wasdra_harness::{Claim, Host, Node, Pod, holds_for, wait_for, wait_until};

use super::{node_with_all_gates, run_pod, start_sim};

/// Longer than the publisher takes to answer a change.
const QUIET: Duration = Duration::from_secs(2);

/// Uses every gated field, with quantities that the server respells.
fn gated_settings() -> Value {
    json!({"devices": [
        {"count": 1, "capacity": {"memory": "1024Mi"}, "partitions": 2},
        {"name": "sick", "unhealthy": true},
        {"name": "fabric", "bindingConditions": ["Up"], "bindingFailureConditions": ["Down"]},
        {"name": "nic", "capacity": {"bandwidth": {
            "value": "1000M",
            "requestPolicy": {"default": "0.1G", "validValues": ["100000k", "0.5G"]},
        }}},
    ]})
}

fn assert_restart_changes_nothing(node: &Node, driver: &str, host: &mut Host) {
    let before = node.slices(driver);
    wait_until("the round is logged", || {
        host.log().contains("wrote slices")
    });
    host.stop();
    let log = host.log();
    host.restart();
    holds_for(QUIET, "the slices are untouched", || {
        node.slices(driver) == before
    });
    // The server would not store a write that changes nothing, so only the log shows one.
    assert!(!host.log().trim_start_matches(&log).contains("wrote slices"));
}

#[test]
fn a_devices_health_shows_in_pod_status_and_as_a_taint() {
    let node = node_with_all_gates();
    let (driver, host) = start_sim(&node, &json!({"count": 1}));
    run_pod(&node, "watched", &driver);
    let expect = |health: &str, taint: Value| {
        wait_until(&format!("the pod's device is {health}"), || {
            let container = &node.pod("watched").unwrap()["status"]["containerStatuses"][0];
            container["allocatedResourcesStatus"][0]["resources"][0]["health"] == health
                && node.devices(&driver)[0]["taints"][0]["key"] == taint
        });
    };
    expect("Healthy", Value::Null);
    host.cli(["fault", "add", "device", "--unhealthy"]);
    expect("Unhealthy", "wasdra.local/unhealthy".into());
    host.cli(["fault", "clear"]);
    expect("Healthy", Value::Null);
}

#[test]
fn two_drivers_write_their_status_to_one_claim() {
    let node = node_with_all_gates();
    let drivers = ["left", "right"].map(|name| node.unique(name));
    let entries = drivers.each_ref().map(|driver| {
        node.create_device_class(driver);
        let status =
            json!({"data": {"from": driver}, "conditions": [{"type": "Ready", "status": "True"}]});
        json!({"module": "builtin:sim", "name": driver, "settings": {"count": 1, "status": status}})
    });
    let config = node.write("config.json", json!({"drivers": entries}).to_string());
    let _host = node.host(["--config", &config]).start();
    node.create_claim(
        Claim::new("both")
            .request("a", &drivers[0])
            .request("b", &drivers[1]),
    );
    node.create(Pod::new("both").claim("both"));
    node.wait_running("both");
    let entries = wait_for("both drivers have an entry", || {
        let entries = node.claim("both")["status"]["devices"].as_array().cloned();
        entries.filter(|entries| entries.len() == 2)
    });
    for entry in entries {
        assert_eq!(entry["data"]["from"], entry["driver"]);
        assert_eq!(entry["conditions"][0]["type"], "Ready");
    }
}

#[test]
fn what_the_server_respells_or_stamps_is_not_written_again_at_a_restart() {
    let node = node_with_all_gates();
    let (driver, mut host) = start_sim(&node, &gated_settings());
    let devices = node.wait_devices(&driver, 6);
    let sick = devices
        .iter()
        .find(|device| device["name"] == "sick")
        .unwrap();
    assert!(sick["taints"][0]["timeAdded"].is_string());
    assert_restart_changes_nothing(&node, &driver, &mut host);
    assert!(!host.log().contains("FieldsDropped"));
}

#[test]
fn fields_whose_gates_are_off_are_reported_once_and_an_unhealthy_device_is_withdrawn() {
    let node = Node::shared();
    let (driver, mut host) = start_sim(&node, &gated_settings());
    let devices = node.wait_devices(&driver, 5);
    assert!(devices.iter().all(|device| device["name"] != "sick"));
    for gate in [
        "DRADeviceTaints",
        "DRAPartitionableDevices",
        "DRAConsumableCapacity",
        "DRADeviceBindingConditions",
    ] {
        wait_until(&format!("an Event names {gate}"), || {
            let path = "/api/v1/namespaces/default/events?fieldSelector=source=wasdra";
            let events: Vec<_> = node.items(path).iter().map(Value::to_string).collect();
            events
                .iter()
                .any(|event| event.contains(&driver) && event.contains(gate))
        });
        assert_eq!(host.log().matches(gate).count(), 1);
    }
    assert_restart_changes_nothing(&node, &driver, &mut host);
}

#[test]
fn a_large_pool_is_owned_by_its_node_and_comes_back_after_a_wipe() {
    let node = node_with_all_gates();
    let (driver, _host) = start_sim(&node, &json!({"count": 300}));
    let devices = node.wait_devices(&driver, 300);
    let api = node.resource_api();
    node.delete(&format!(
        "/apis/{api}/resourceslices?fieldSelector=spec.driver={driver}"
    ));
    assert_eq!(node.wait_devices(&driver, 300), devices);
    for slice in node.slices(&driver) {
        assert_eq!(slice["spec"]["pool"]["resourceSliceCount"], 3);
        assert_eq!(
            slice["metadata"]["ownerReferences"][0]["uid"],
            node.object()["metadata"]["uid"]
        );
    }
    run_pod(&node, "after", &driver);
}

#[test]
fn a_shared_pool_is_published_without_a_kubelet_and_prepared_on_a_node() {
    // With DRAConsumableCapacity, a count above a slice's size crashes the scheduler of 1.34.3.
    let node = Node::shared();
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]});
    let settings = json!({"pools": [
        {"name": "everywhere", "allNodes": true, "devices": [{"name": "license"}]},
        {"name": "rack", "nodeSelector": {"nodeSelectorTerms": [term]}, "devices": [{"name": "fpga"}]},
    ]});
    let (driver, _host) = start_sim(&node, &settings);
    let publish = || {
        let mut command = node.wasdra();
        command.args([
            "publish",
            "--module",
            "builtin:sim",
            "--driver-name",
            &driver,
        ]);
        command.args(["--settings-json", &settings.to_string()]);
        command
    };
    let mut publisher = node.spawn("publisher", &mut publish());
    node.wait_devices(&driver, 2);
    let both = json!({"deviceClassName": driver, "count": 2});
    node.create_claim(Claim::new("shared").request_exactly("all", both));
    node.create(Pod::new("shared").claim("shared"));
    node.wait_running("shared");
    let env = node.env("shared");
    assert_eq!(
        [&env["SIM_DEVICE_LICENSE"], &env["SIM_DEVICE_FPGA"]],
        ["license", "fpga"]
    );

    publisher.stop();
    assert_eq!(node.devices(&driver).len(), 2);
    assert!(publish().arg("--withdraw").status().unwrap().success());
    assert_eq!(node.devices(&driver).len(), 0);
}
