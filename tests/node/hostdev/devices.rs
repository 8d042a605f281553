use serde_json::json;
use wasdra_harness::{Claim, Host, Node, Pod, wait_until};

use super::{fuse_and_tun, hostdev, items, pod_of_user};

const USERS: [(&str, u32); 2] = [("root", 0), ("user", 1000)];

/// Prints the user's ID, then the numbers of each node that opens for reading and writing.
const OPEN_BOTH: &str = "id -u; for node in /dev/fuse /dev/net/tun; do \
     if [ -c $node ] && (exec 3<>$node); then stat -c %t:%T $node; fi; done";

fn start(node: &Node, driver: &str, api: &str) -> Host {
    hostdev(node, driver, api, &fuse_and_tun()).start()
}

/// Each pod opens both nodes, and `status` names its container under two devices.
fn assert_both_users_are_served(node: &Node, host: &Host) {
    for (pod, uid) in USERS {
        node.wait_running(pod);
        assert_eq!(
            node.exec(pod, OPEN_BOTH).trim(),
            format!("{uid}\na:e5\na:c8")
        );
        let holder = json!({"namespace": node.namespace(), "pod": pod, "container": "main"});
        let status = host.json(["status"]);
        let devices = items(&status["drivers"][0]["devices"]).iter();
        let held = devices.filter(|device| items(&device["containers"]).contains(&holder));
        assert_eq!(held.count(), 2, "{status:#}");
        let table = host.cli(["status"]);
        assert!(table.contains(&format!("{pod}/main")), "{table}");
    }
}

#[test]
fn pods_of_any_user_open_fuse_and_tun_through_dra() {
    let node = Node::shared();
    let driver = node.unique("hostdev");
    let host = start(&node, &driver, "dra");
    node.wait_devices(&driver, 4);
    node.create_device_class(&driver);
    let of_kind = |kind| {
        let expression = format!("device.attributes['{driver}'].kind == '{kind}'");
        json!({"deviceClassName": driver, "selectors": [{"cel": {"expression": expression}}]})
    };
    for (pod, uid) in USERS {
        let claim = Claim::new(pod).request_exactly("tun", of_kind("tun"));
        node.create_claim(claim.request_exactly("fuse", of_kind("fuse")));
        node.create(pod_of_user(pod, uid).claim(pod));
    }
    node.create(Pod::new("without"));

    assert_both_users_are_served(&node, &host);
    // The runtime also hands the node to the pod's user, which would hide a mode that is too strict.
    assert_eq!(node.exec("user", "stat -c %a /dev/fuse").trim(), "666");
    node.wait_running("without");
    assert_eq!(node.exec("without", OPEN_BOTH).trim(), "0");
    for pod in ["root", "user", "without"] {
        node.delete_pod(pod);
    }
}

#[test]
fn pods_of_any_user_open_fuse_and_tun_through_the_device_plugin_api() {
    let node = Node::shared();
    let driver = node.unique("hostdev");
    let host = start(&node, &driver, "device-plugin");
    let [fuse, tun] = ["fuse", "tun"].map(|kind| format!("{driver}/{kind}"));
    wait_until("the Node has both resources", || {
        let allocatable = &node.object()["status"]["allocatable"];
        allocatable[&fuse] == "2" && allocatable[&tun] == "2"
    });
    for (pod, uid) in USERS {
        node.create(pod_of_user(pod, uid).limit(&fuse, 1).limit(&tun, 1));
    }

    assert_both_users_are_served(&node, &host);
    for (pod, _) in USERS {
        node.delete_pod(pod);
    }
}
