use wasdra_sdk::cpus::{NUMA_NODES, ONLINE};
use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::{FakeNode, TestHost};

use crate::Settings;
use crate::topology::CPUS;

/// Two sockets of two cores, each with two threads. CPU `n + 4` is the second thread of CPU `n`.
fn two_sockets() -> FakeNode {
    let (node, sockets) = (FakeNode::new(), ["0-1,4-5", "2-3,6-7"]);
    node.file(ONLINE, "0-7\n");
    for cpu in 0..8 {
        let (core, socket) = (cpu % 4, cpu % 4 / 2);
        let threads = format!("{core},{}", core + 4);
        for (name, text) in [
            ("topology/physical_package_id", socket.to_string().as_str()),
            ("topology/thread_siblings_list", &threads),
            ("cache/index0/shared_cpu_list", &threads),
            ("cache/index1/shared_cpu_list", sockets[socket]),
        ] {
            node.file(format!("{CPUS}/cpu{cpu}/{name}"), text);
        }
        node.file(
            format!("{NUMA_NODES}/node{socket}/cpulist"),
            sockets[socket],
        );
    }
    node
}

fn host(reserved: Value) -> TestHost<Settings> {
    TestHost::new(json!({"reserved": reserved})).unwrap()
}

#[test]
fn cpus_are_offered_core_by_core_with_their_places() {
    two_sockets();
    let inventory = host(json!(0)).discover().unwrap();
    let names: Vec<_> = inventory.devices().map(|cpu| &cpu.name[4..]).collect();
    assert_eq!(names, ["4", "1", "5", "2", "6", "3", "7"]);
    let last = inventory.device("cpu-7").unwrap();
    let place = ["core", "socket", "cache", "resource.kubernetes.io/numaNode"]
        .map(|name| last.attribute_value(name));
    assert_eq!(json!(place), json!([3, 1, 2, 1]));
}

#[test]
fn a_claim_takes_its_cpus_from_the_others_until_it_ends() {
    two_sockets();
    let mut host = host(json!("0,4"));
    let claim = host.claim(&["cpu-2", "cpu-6"]).unwrap();
    let claim = claim.with_config(ConfigSource::Claim, json!({"localMemory": true}));
    let edits = host.prepare(&claim).unwrap().all_edits();
    assert_eq!(edits.pinnings()[1].memory_nodes.to_string(), "1");
    assert_eq!(host.shared_cpus().unwrap().to_string(), "0-1,3-5,7");

    let mut other = host.claim(&["cpu-2"]).unwrap();
    assert!(
        host.prepare(&other)
            .unwrap_err()
            .message
            .contains("to itself")
    );
    other.devices[0].admin_access = true;
    assert_eq!(host.prepare(&other).unwrap().all_edits(), Edits::new());
    host.unprepare(&claim).unwrap();
    assert_eq!(host.shared_cpus().unwrap().to_string(), "0-7");
}

#[test]
fn a_node_with_none_or_all_of_its_cpus_reserved_offers_nothing_and_says_so() {
    two_sockets();
    for (reserved, note) in [
        ("8-9", "none of the node's: 0-7"),
        ("0-9", "all of the node's: 0-7"),
    ] {
        let inventory = host(json!(reserved)).discover().unwrap();
        assert_eq!(inventory.devices().count(), 0);
        assert!(inventory.notes[0].contains(note));
    }
}

#[test]
fn a_kernel_that_tells_no_topology_has_one_numa_node() {
    FakeNode::new().file(ONLINE, "0-1");
    let inventory = host(json!("0")).discover().unwrap();
    let cpu = inventory.device("cpu-1").unwrap();
    assert_eq!(
        (&cpu.numa_nodes[..], cpu.attribute_value("cache")),
        (&[0][..], None)
    );
}

#[test]
fn bad_settings_and_parameters_name_their_field() {
    for settings in [json!({}), json!({"reserved": ""}), json!({"reserved": [0]})] {
        let error = TestHost::<Settings>::new(settings).err().unwrap();
        assert_eq!(error.field.as_deref(), Some("reserved"));
    }
    let verdict = host(json!(0)).validate(ConfigSource::Claim, json!({"localMemory": 1}));
    assert_eq!(verdict.unwrap_err().field.as_deref(), Some("localMemory"));
}
