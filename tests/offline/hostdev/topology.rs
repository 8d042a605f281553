use serde_json::json;
use wasdra::internal::adapters::pod_resources::{Container, Memory, Pod, Resources};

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

    // Admin access takes nothing, so the other devices stay available.
    let fuse = node.api.device_names(HOSTDEV).pop().unwrap();
    let monitor = node.claim("monitor", HOSTDEV, &[&fuse]);
    node.api.edit_claim(&monitor, |claim| {
        claim["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = true.into();
    });
    node.prepare(HOSTDEV, &monitor).unwrap();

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

#[test]
fn the_node_resource_topology_has_memory_huge_pages_and_the_pods_fingerprint() {
    const GIB: u64 = 1 << 30;
    let node = empty_machine();
    for id in 0..2 {
        let write = |name, text: &str| {
            node.write(
                &format!("root/sys/devices/system/node/node{id}/{name}"),
                text,
            )
        };
        write("cpulist", &id.to_string());
        write(
            "meminfo",
            &format!("Node {id} MemTotal:        8388608 kB\nNode {id} MemFree: 4 kB\n"),
        );
        write("hugepages/hugepages-2048kB/nr_hugepages", "512\n");
        write(
            "hugepages/hugepages-1048576kB/nr_hugepages",
            &format!("{}\n", 2 * id),
        );
    }
    let flags = "--module builtin:sim --publish-topology --topology-interval 50ms";
    let _host = node.run(&flags.split(' ').collect::<Vec<_>>());
    let object = || {
        node.api
            .list("noderesourcetopologies")
            .pop()
            .unwrap_or_default()
    };
    let wait_gibibytes = |name: &str, expected: [[u64; 3]; 2]| {
        wait_until(&format!("{name} to be {expected:?}"), || {
            let object = object();
            expected.iter().enumerate().all(|(zone, counts)| {
                let [capacity, allocatable, available] = counts.map(|n| (n * GIB).to_string());
                let wanted = json!({"name": name, "capacity": capacity, "allocatable": allocatable, "available": available});
                (object["zones"][zone]["resources"].as_array()).is_some_and(|all| all.contains(&wanted))
            })
        });
    };
    wait_gibibytes("memory", [[8, 7, 7], [8, 5, 5]]);
    wait_gibibytes("hugepages-2Mi", [[1, 1, 1], [1, 1, 1]]);

    let memory = |blocks: &[(&str, u64, &[i64])]| Resources {
        memory: (blocks.iter())
            .map(|&(kind, gibibytes, numa_nodes)| Memory {
                kind: kind.into(),
                bytes: gibibytes * GIB,
                numa_nodes: numa_nodes.into(),
            })
            .collect(),
        ..Resources::default()
    };
    let allocatable = memory(&[
        ("memory", 6, &[0]),
        ("memory", 5, &[1]),
        ("hugepages-1Gi", 2, &[1]),
    ]);
    node.kubelet().set_allocatable(allocatable);
    let pod = |(namespace, name): (&str, &str)| Pod {
        namespace: namespace.into(),
        name: name.into(),
        ..Pod::default()
    };
    let mut pods = [
        ("ns3", "n2"),
        ("ns1", "n1"),
        ("ns1", "n2"),
        ("ns2", "n1"),
        ("ns3", "n1"),
    ]
    .map(pod);
    pods[0].containers.push(Container {
        resources: memory(&[("memory", 8, &[0, 1]), ("hugepages-1Gi", 1, &[1])]),
        ..Container::default()
    });
    node.kubelet().set_pods(pods.into());
    wait_gibibytes("memory", [[8, 6, 0], [8, 5, 3]]);
    wait_gibibytes("hugepages-1Gi", [[0, 0, 0], [2, 2, 1]]);
    // What the scheduler's own library computes for these pods.
    let expected = json!([
        {"name": "nodeTopologyPodsFingerprint", "value": "pfp0v001b92008c14168b3a6"},
        {"name": "nodeTopologyPodsFingerprintMethod", "value": "all"},
    ]);
    assert_eq!(object()["attributes"], expected);
}
