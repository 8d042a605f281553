//! What `ListAndWatch` says, as devices and whole groups come and go.

use serde_json::json;
use wasdra::internal::adapters::pod_resources::{Container, PluginDevices, Pod, Resources};

use super::{GPU, one_gpu, plugin, sim, swap, wait_listed};
use crate::kubelet::host_sockets;
use crate::support::host::{Node, block_on, wait_until};

const NIC: &str = "sim.wasdra.local/nic";

#[test]
fn each_group_is_a_resource_with_health_replicas_and_numa_nodes() {
    let node = Node::start();
    let devices = json!([
        {"count": 2, "numaNodes": 2, "unhealthy": ["gpu-1"]},
        {"prefix": "nic", "replicas": 3},
    ]);
    let _host = sim(&node, json!({"devices": devices}), &[]);

    let (gpus, nics) = (plugin(&node, GPU), plugin(&node, NIC));

    wait_listed(&gpus, &["gpu-0", "gpu-1!"]);
    wait_listed(&nics, &["nic-0", "nic-0.1", "nic-0.2"]);
    let numa_nodes: Vec<_> = gpus
        .devices()
        .into_iter()
        .map(|device| device.numa_nodes)
        .collect();
    assert_eq!(numa_nodes, [[0], [1]]);
    assert!(nics.devices()[0].numa_nodes.is_empty());
    assert!(gpus.options().pre_start_required && gpus.options().get_preferred_allocation_available);
    assert!(node.api.slices().is_empty());
}

#[test]
fn a_group_that_goes_is_emptied_and_closed_and_can_come_back() {
    let node = Node::start();
    let host = sim(&node, one_gpu(), &[]);
    let gpus = plugin(&node, GPU);

    swap(&host, json!({"prefix": "nic", "count": 1}));
    wait_listed(&plugin(&node, NIC), &["nic-0"]);
    wait_listed(&gpus, &[]);
    wait_until("only the new resource to be left", || {
        node.kubelet().resources().keys().eq([NIC]) && host_sockets(&node).len() == 1
    });

    swap(&host, json!({"devices": [{"count": 2}, {"prefix": "nic"}]}));
    wait_listed(&plugin(&node, GPU), &["gpu-0", "gpu-1"]);
    assert_eq!(node.kubelet().times_registered(NIC), 1);
}

#[test]
fn a_held_device_that_vanishes_is_unhealthy_until_it_returns() {
    let node = Node::start();
    let mut host = sim(&node, json!({"count": 3}), &["--allow-faults"]);
    let gpus = plugin(&node, GPU);
    block_on(gpus.allocate(&["gpu-1"])).unwrap();
    let held = PluginDevices {
        resource: GPU.into(),
        ids: vec!["gpu-1".into()],
        numa_nodes: vec![],
    };
    let resources = Resources {
        devices: vec![held],
        ..Resources::default()
    };
    let containers = vec![Container {
        resources,
        ..Container::default()
    }];
    node.kubelet().set_pods(vec![Pod {
        containers,
        ..Pod::default()
    }]);

    host.cli(&["fault", "add", "device", "--vanish"]);
    wait_listed(&gpus, &["gpu-1!"]);
    let refusal = block_on(gpus.pre_start(&["gpu-1"]))
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("\"gpu-1\" of sim.wasdra.local/gpu is gone"),
        "{refusal}"
    );

    host.cli(&["fault", "clear"]);
    wait_listed(&gpus, &["gpu-0", "gpu-1", "gpu-2"]);
    block_on(gpus.pre_start(&["gpu-1"])).unwrap();

    // Nor does it matter that it goes while no host is running.
    host.terminate();
    wait_until("the resource to go", || {
        node.kubelet().resources().is_empty()
    });
    let _host = sim(&node, one_gpu(), &[]);
    wait_listed(&plugin(&node, GPU), &["gpu-0", "gpu-1!"]);
}

#[test]
fn a_device_that_vanishes_stays_listed_until_the_kubelet_says_that_nobody_holds_it() {
    let node = Node::start();
    let host = sim(&node, json!({"count": 2}), &[]);
    let gpus = plugin(&node, GPU);
    let (folder, away) = (node.kubelet_dir().join("pod-resources"), node.path("away"));
    std::fs::rename(&folder, &away).unwrap();

    swap(&host, one_gpu());
    wait_listed(&gpus, &["gpu-0", "gpu-1!"]);
    host.wait_for_log("cannot list the kubelet's pods");

    std::fs::rename(&away, &folder).unwrap();
    wait_listed(&gpus, &["gpu-0"]);
}
