//! What the host assumes of the API server, the scheduler and the kubelet, asked of the real ones.

use std::time::Duration;

use serde_json::{Value, json};
use wasdra_harness::{Claim, Node, Pod, holds_for, test_guest, wait_until};

use super::{node_with_all_gates, start_sim};

fn wait_unschedulable(node: &Node, pod: &str) {
    wait_until(&format!("{pod} is unschedulable"), || {
        node.pod(pod).unwrap()["status"]["conditions"][0]["reason"] == "Unschedulable"
    });
}

#[test]
fn the_host_and_the_server_judge_request_policies_alike() {
    let node = node_with_all_gates();
    let range = |default: &str, range: Value| json!({"default": default, "validRange": range});
    let listed =
        |default: &str, values: &[&str]| json!({"default": default, "validValues": values});
    let policies = [
        (true, json!({"default": "11"})),
        (
            true,
            range("4", json!({"min": "2", "step": "2", "max": "10"})),
        ),
        (true, range("11", json!({"min": "2"}))),
        (true, range("250m", json!({"min": "100m", "step": "100m"}))),
        (true, listed("2", &["1", "2"])),
        (false, range("6", json!({"min": "6", "step": "5"}))),
        (false, range("3", json!({"min": "2", "step": "2"}))),
        (
            false,
            range("2", json!({"min": "2", "step": "2", "max": "9"})),
        ),
        (false, range("3", json!({"min": "0", "step": "1500m"}))),
        (false, range("1", json!({"min": "2"}))),
        (false, range("5", json!({"min": "2", "max": "4"}))),
        (false, range("2", json!({"min": "2", "max": "11"}))),
        (false, range("2", json!({"max": "4"}))),
        (false, json!({"validRange": {"min": "2"}})),
        (false, listed("2", &["2", "1"])),
        (false, listed("3", &["1", "2"])),
        (false, listed("1", &["1", "11"])),
        (false, listed("100m", &["100m", "200m"])),
    ];
    let api = node.resource_api();
    for (is_valid, policy) in policies {
        let capacity = json!({"m": {"value": "10", "requestPolicy": policy}});
        let slice = json!({
            "apiVersion": api, "kind": "ResourceSlice", "metadata": {"name": "tried"},
            "spec": {
                "driver": "tried.example.com", "allNodes": true,
                "pool": {"name": "p", "generation": 1, "resourceSliceCount": 1},
                "devices": [{"name": "d", "allowMultipleAllocations": true, "capacity": capacity}],
            },
        });
        let path = format!("/apis/{api}/resourceslices?dryRun=All");
        let (code, answer) = node.request("POST", &path, Some(&slice));
        assert_eq!(code, if is_valid { 201 } else { 422 }, "{policy}: {answer}");

        let mut inspect = node.wasdra();
        inspect.args(["inspect", "builtin:sim", "--slices", "--kubernetes", "1.34"]);
        let output = inspect
            .args(["--settings-json", &slice.to_string()])
            .output();
        let output = output.unwrap();
        assert_eq!(output.status.success(), is_valid, "{policy}: {output:?}");
    }
}

#[test]
fn a_pool_that_the_server_finds_invalid_without_its_gates_still_serves_a_pod() {
    let node = Node::shared();
    let attributes = json!({"roots": {"strings": ["a", "b"]}});
    let device = json!({"name": "fpga", "nodeName": node.name(), "attributes": attributes});
    let pool = json!({"name": "rack", "perDeviceNodeSelection": true, "devices": [device]});
    let settings = json!({"pools": [pool]});
    let (driver, _host) = start_sim(&node, &settings);
    let mut publish = node.wasdra();
    publish.args([
        "publish",
        "--module",
        "builtin:sim",
        "--driver-name",
        &driver,
    ]);
    publish.args(["--settings-json", &settings.to_string()]);
    let publisher = node.spawn("publisher", &mut publish);
    super::run_pod(&node, "user", &driver);
    for gate in ["DRAListTypeAttributes", "DRAPartitionableDevices"] {
        assert_eq!(publisher.log().matches(gate).count(), 1, "{gate}");
    }
}

/// A device with all the taints that it may have is withdrawn, as one is where taints are off.
#[test]
fn the_scheduler_does_not_hand_out_what_a_withdrawn_partition_consumes() {
    let node = node_with_all_gates();
    let consumes =
        |amount| json!([{"counterSet": "gpu", "counters": {"memory": {"value": amount}}}]);
    let taints = ["a", "b", "c", "d"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let settings = json!({"pools": [{
        "name": format!("{{node}}-{}", node.namespace()),
        "sharedCounters": [{"name": "gpu", "counters": {"memory": {"value": "2"}}}],
        "devices": [
            {"name": "half", "consumesCounters": consumes("1"), "taints": taints},
            {"name": "whole", "consumesCounters": consumes("2")},
        ],
    }]});
    let (driver, host) = start_sim(&node, &settings);
    let tolerant = json!({"deviceClassName": driver, "tolerations": [{"operator": "Exists"}]});
    node.create_claim(Claim::new("half").request_exactly("gpu", tolerant));
    node.create(Pod::new("half").claim("half"));
    node.wait_running("half");
    assert_eq!(node.env("half")["SIM_DEVICE_HALF"], "half");
    host.cli(["fault", "add", "device", "--unhealthy", "--device", "half"]);
    node.wait_devices(&driver, 1);

    node.create_claim(Claim::new("whole").request("gpu", &driver));
    node.create(Pod::new("whole").claim("whole"));
    wait_unschedulable(&node, "whole");
    holds_for(
        Duration::from_secs(2),
        "the whole device stays free",
        || node.claim("whole")["status"]["allocation"].is_null(),
    );
    node.delete(&node.pod_path("half"));
    node.wait_running("whole");
}

#[test]
fn each_devices_health_shows_and_an_unhealthy_one_blocks_a_claim_for_all() {
    let node = node_with_all_gates();
    let driver = node.unique("plain");
    node.create_device_class(&driver);
    // This guest's edits are all for the whole claim.
    let module = test_guest("misbehave").display().to_string();
    let flags = [
        "--module",
        &module,
        "--driver-name",
        &driver,
        "--allow-faults",
    ];
    let host = node.host(flags).start();
    host.cli(["fault", "add", "device", "--unhealthy", "--device", "dev-1"]);
    wait_until("the taint", || {
        let devices = node.devices(&driver);
        devices.iter().any(|device| device["taints"].is_array())
    });
    let all = json!({"deviceClassName": driver, "allocationMode": "All"});
    node.create_claim(Claim::new("blocked").request_exactly("all", all.clone()));
    node.create(Pod::new("blocked").claim("blocked"));
    wait_unschedulable(&node, "blocked");

    let mut tolerant = all;
    tolerant["tolerations"] = json!([{"key": "wasdra.local/unhealthy", "operator": "Exists"}]);
    node.create_claim(Claim::new("both").request_exactly("all", tolerant));
    node.create(Pod::new("both").claim("both"));
    wait_until("the pod shows both devices' health", || {
        let container = &node.pod("both").unwrap()["status"]["containerStatuses"][0];
        let resources = container["allocatedResourcesStatus"][0]["resources"].as_array();
        let shows = |device: &str, health: &str| {
            resources.into_iter().flatten().any(|resource| {
                resource["resourceID"].as_str().unwrap().ends_with(device)
                    && resource["health"] == health
            })
        };
        shows("dev-0", "Healthy") && shows("dev-1", "Unhealthy")
    });
}
