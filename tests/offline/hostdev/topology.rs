use serde_json::json;
use wasdra::internal::adapters::pod_resources::{Container, Pod, Resources};

use super::hardware::{pci, vfio_nodes};
use super::{HOSTDEV, empty_machine, fuse, plug};
use crate::support::host::{wait_for, wait_until};

#[test]
fn status_counts_the_cpus_and_devices_of_each_zone() {
    let node = empty_machine();
    for (id, cpus, distances) in [(0, "0-3", "10 21"), (1, "4-7", "21 10")] {
        let folder = format!("root/sys/devices/system/node/node{id}");
        node.write(&format!("{folder}/cpulist"), cpus);
        node.write(&format!("{folder}/distance"), distances);
    }
    let gpu = pci("0000:41:00.0", "10de:20b5", "030200").bound_to("vfio-pci");
    for part in [gpu.in_iommu_group(7), vfio_nodes(7), fuse()] {
        plug(&node, &part);
    }
    let cpus = |ids: std::ops::Range<i64>| Resources {
        cpu_ids: ids.collect(),
        ..Resources::default()
    };
    node.kubelet().set_allocatable(cpus(1..8));
    node.kubelet().set_pods(vec![Pod {
        containers: vec![Container {
            resources: cpus(4..6),
            ..Container::default()
        }],
        ..Pod::default()
    }]);
    let settings = json!({"devices": [
        {"name": "gpu", "groups": [{"pci": [{"class": "03"}]}]},
        {"name": "fuse", "groups": [{"count": 3, "paths": [{"path": "/dev/fuse"}]}]},
    ]});
    let host = node.run(&[
        "--module",
        "builtin:hostdev",
        "--settings-json",
        &settings.to_string(),
    ]);
    let gpu = wait_for("the devices", || {
        node.api.device_names(HOSTDEV).first().cloned()
    });
    node.prepare(HOSTDEV, &node.claim("gpu", HOSTDEV, &[&gpu]))
        .unwrap();

    let status = host.json(&["status", "--topology"]);
    let mut rows = Vec::new();
    for zone in status["topology"].as_array().unwrap() {
        for resource in zone["resources"].as_array().unwrap() {
            let cells = ["name", "capacity", "allocatable", "available"].map(|f| &resource[f]);
            rows.push(json!([zone["name"], cells]));
        }
    }
    let expected = [
        json!(["node-0", ["cpu", 4, 3, 3]]),
        json!(["node-1", ["cpu", 4, 4, 2]]),
        json!(["node-1", ["hostdev.wasdra.local/gpu", 1, 1, 0]]),
        json!(["unzoned", ["hostdev.wasdra.local/fuse", 3, 3, 3]]),
    ];
    assert_eq!(rows, expected);
    assert!(host.cli(&["status", "--topology"]).contains("node-1"));
}

#[test]
fn the_node_resource_topology_is_written_only_when_it_differs() {
    const OBJECTS: &str = "noderesourcetopologies";
    let node = empty_machine();
    node.write("root/sys/devices/system/cpu/online", "0-3\n");
    node.write("klet/config.yaml", "topologyManagerScope: pod\n");
    let flags = "--module builtin:sim --publish-topology --topology-interval 50ms";
    let mut host = node.run(&flags.split(' ').collect::<Vec<_>>());
    let first = wait_for("the object", || node.api.list(OBJECTS).pop());
    assert_eq!(first["zones"][0]["resources"][0]["capacity"], "4");
    assert_eq!(first["attributes"][1]["value"], "pod");

    let reads = node.api.count("GET", OBJECTS);
    host.restart();
    wait_until("the new host to look", || {
        node.api.count("GET", OBJECTS) > reads
    });
    node.write("root/sys/devices/system/cpu/online", "0-5\n");
    wait_until("the new CPUs", || {
        node.api.list(OBJECTS)[0]["zones"][0]["resources"][0]["capacity"] == "6"
    });
    assert_eq!(node.api.writes(OBJECTS), 2);
}

#[test]
fn a_failed_write_of_the_node_resource_topology_is_tried_again() {
    const OBJECTS: &str = "noderesourcetopologies";
    let node = empty_machine();
    node.write("root/sys/devices/system/cpu/online", "0-3\n");
    node.api.fail("POST", OBJECTS, 500, 2);
    node.api.fail("PUT", OBJECTS, 500, 2);
    let flags = "--module builtin:sim --publish-topology --topology-interval 50ms";
    let host = node.run(&flags.split(' ').collect::<Vec<_>>());
    let object = wait_for("the object", || node.api.list(OBJECTS).pop());
    let owner = &object["metadata"]["ownerReferences"][0];
    assert_eq!(owner["uid"], node.api.node()["metadata"]["uid"]);

    host.cli(&[
        "swap",
        "builtin:sim",
        "--settings-json",
        r#"{"prefix": "nic"}"#,
    ]);
    wait_until("the old devices to be withdrawn", || {
        !node.api.list(OBJECTS)[0].to_string().contains("/gpu")
    });
}
