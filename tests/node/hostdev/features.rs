use serde_json::{Value, json};
use wasdra_harness::{Node, Pod, wait_until};

use super::{fuse_and_tun, items};

const FUSE: &str = "hostdev.wasdra.local/fuse";

#[test]
fn feature_labels_place_a_pod_and_only_the_drivers_own_are_ever_removed() {
    let node = Node::shared();
    let prefix = node.unique("features");
    let [kernel, numa, theirs] = ["kernel-version.major", "memory-numa.node_count", "theirs"]
        .map(|name| format!("{prefix}/{name}"));
    let path = format!("/api/v1/nodes/{}", node.name());
    node.patch(&path, json!({"metadata": {"labels": {&theirs: "kept"}}}));
    let label = |key: &str| node.object()["metadata"]["labels"][key].clone();

    let mut host = node
        .host([
            "--module",
            "builtin:features",
            "--driver-name",
            &prefix,
            "--label-node",
        ])
        .args(["--settings-json", &json!({"prefix": prefix}).to_string()])
        .spawn();
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let major = release.split('.').next().unwrap();
    node.create(Pod::new("placed").spec("nodeSelector", json!({&kernel: major})));
    node.wait_running("placed");
    assert!(label(&numa).is_string());

    host.stop();
    assert_eq!(label(&kernel), major);
    host.respawn();
    host.wait_serving();
    let fewer = json!({"prefix": prefix, "sources": ["kernel"]}).to_string();
    host.cli(["swap", "builtin:features", "--settings-json", &fewer]);
    wait_until("the NUMA label is gone", || {
        assert_eq!(label(&kernel), major);
        label(&numa).is_null()
    });
    assert_eq!(label(&theirs), "kept");
    node.delete_pod("placed");
}

/// Capacity, allocatable and available, over all the zones.
fn totals(topology: &Value, name: &str) -> [u64; 3] {
    let resources = items(&topology["zones"])
        .iter()
        .flat_map(|zone| items(&zone["resources"]));
    let named: Vec<_> = resources
        .filter(|resource| resource["name"] == name)
        .collect();
    let count = |value: &Value| value.as_str().unwrap().parse::<u64>().unwrap();
    ["capacity", "allocatable", "available"].map(|f| named.iter().map(|r| count(&r[f])).sum())
}

#[test]
fn the_node_resource_topology_counts_what_guaranteed_and_best_effort_pods_take() {
    let node = Node::options()
        .kubelet_config("cpuManagerPolicy", "static")
        .kubelet_config("reservedSystemCPUs", "0")
        .kubelet_config("memoryManagerPolicy", "Static")
        // As much as the harness keeps free by eviction.
        .kubelet_config(
            "reservedMemory",
            json!([{"numaNode": 0, "limits": {"memory": "1Mi"}}]),
        )
        .kubelet_config("topologyManagerPolicy", "best-effort")
        .start();
    let config = node.write("kubelet.yaml", "topologyManagerPolicy: best-effort\n");
    let host = node
        .host(["--module", "builtin:hostdev", "--api", "device-plugin"])
        .args([
            "--settings-json",
            &fuse_and_tun(),
            "--kubelet-config",
            &config,
        ])
        .args(["--publish-topology", "--topology-interval", "250ms"])
        .start();
    wait_until("status asks for the CRD", || {
        host.cli(["status"]).contains("install the CRD")
    });
    node.apply(include_str!("topology-crd.yaml"));

    let path = format!(
        "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies/{}",
        node.name()
    );
    let topology = || node.find(&path).unwrap_or_default();
    wait_until("the devices are published", || {
        totals(&topology(), FUSE) == [2, 2, 2]
    });
    let first = topology();
    let [cpus, ..] = totals(&first, "cpu");
    assert_eq!(node.object()["status"]["capacity"]["cpu"], cpus.to_string());
    assert_eq!(totals(&first, "cpu"), [cpus, cpus - 1, cpus - 1]);
    assert_eq!(
        first["attributes"][0],
        json!({"name": "topologyManagerPolicy", "value": "best-effort"})
    );
    assert_eq!(
        first["metadata"]["ownerReferences"][0]["uid"],
        node.object()["metadata"]["uid"]
    );

    let run = |name, pod: Pod, class: &str, free_fuse, free_cpus| {
        node.create(pod.limit(FUSE, 1));
        node.wait_running(name);
        assert_eq!(node.pod(name).unwrap()["status"]["qosClass"], class);
        wait_until(&format!("the {class} pod is counted"), || {
            let now = topology();
            totals(&now, FUSE) == [2, 2, free_fuse]
                && totals(&now, "cpu") == [cpus, cpus - 1, free_cpus]
        });
    };
    run("loose", Pod::new("loose"), "BestEffort", 1, cpus - 1);
    let pinned = Pod::new("pinned").limit("cpu", 1).limit("memory", "64Mi");
    run("pinned", pinned, "Guaranteed", 0, cpus - 2);
    let [capacity, allocatable, free] = totals(&first, "memory");
    assert!(allocatable < capacity && free == allocatable, "{first}");
    let now = topology();
    assert_eq!(
        totals(&now, "memory"),
        [capacity, allocatable, allocatable - (64 << 20)]
    );
    assert_eq!(now["attributes"][2]["name"], "nodeTopologyPodsFingerprint");
    assert_ne!(now["attributes"][2], first["attributes"][2]);

    node.delete_pod("pinned");
    wait_until("its CPU and device are free again", || {
        let now = topology();
        totals(&now, FUSE)[2] == 1 && totals(&now, "cpu")[2] == cpus - 1
    });
}
