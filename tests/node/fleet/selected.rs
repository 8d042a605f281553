//! A fleet on Nodes that something else simulates. The test plays that part.

use serde_json::{Value, json};
use wasdra_harness::{Node, wait_until};

use super::{device_counts, items, user};

/// Every Node has this label, the real one too.
const SELECTOR: &str = "kubernetes.io/os";

pub fn nodes_are_served_as_they_come_and_go(cluster: &Node, kubeconfig: &str) {
    let flags = [
        "--kubeconfig",
        kubeconfig,
        "--name",
        "chosen",
        "--node-selector",
        SELECTOR,
    ];
    let fleet = || cluster.fleet(flags).args(["--module", "builtin:sim"]);
    let served = |names: &[&str]| Vec::from_iter(names.iter().map(|name| ((*name).to_owned(), 8)));
    let early = simulate(cluster, "early");

    let mut first = fleet().start();
    assert_eq!(device_counts(cluster), served(&["early"]));
    assert!(
        first
            .log()
            .contains("node1 is not served: it has a kubelet of its own")
    );
    simulate(cluster, "late");
    wait_until("a new Node is served", || {
        device_counts(cluster) == served(&["early", "late"])
    });
    cluster.patch(
        "/api/v1/nodes/late",
        json!({"metadata": {"labels": {SELECTOR: null}}}),
    );
    wait_until("a Node that left has no slices", || {
        device_counts(cluster) == served(&["early"])
    });

    simulate(cluster, "adopted");
    wait_until("a further Node is served", || {
        device_counts(cluster) == served(&["adopted", "early"])
    });
    let runtime = json!({"nodeInfo": {"containerRuntimeVersion": "containerd://2.1.0"}});
    cluster.patch("/api/v1/nodes/adopted/status", json!({ "status": runtime }));
    wait_until("a Node that gains a kubelet is given up", || {
        device_counts(cluster) == served(&["early"])
            && first.log().contains("adopted is not served")
    });

    let anywhere = json!([{"operator": "Exists"}]);
    cluster.create(
        user(cluster, "guest")
            .on("early")
            .spec("tolerations", anywhere),
    );
    cluster.wait_running("guest");
    assert!(first.stop().success());
    assert_eq!(device_counts(cluster), []);

    let mut second = fleet().start();
    wait_until("the next fleet prepares the running pod's claim", || {
        !items(&second.json(["calls", "--claim", "guest", "--outcome", "ok"])["calls"]).is_empty()
    });
    assert_eq!(cluster.phase("guest"), "Running");
    cluster.delete_pod("guest");
    cluster.wait_gone("guest");

    second.kill();
    assert_eq!(device_counts(cluster), served(&["early"]));
    let mut remove = cluster
        .fleet(flags)
        .args(["--remove", "--drivers", super::SIM])
        .spawn();
    assert!(remove.wait().success(), "{}", remove.log());
    assert_eq!(device_counts(cluster), []);
    let now = cluster.get("/api/v1/nodes/early");
    assert_eq!(now["status"]["nodeInfo"], early["status"]["nodeInfo"]);
    let managers = items(&now["metadata"]["managedFields"]);
    assert!(
        managers.iter().all(|entry| entry["manager"] != "wasdra"),
        "{now}"
    );
}

fn simulate(cluster: &Node, name: &str) -> Value {
    cluster.create(json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {SELECTOR: "linux", "kubernetes.io/hostname": name}},
        "status": {
            "allocatable": {"pods": "10"},
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"containerRuntimeVersion": "kwok-v0.7.0"},
        },
    }))
}
