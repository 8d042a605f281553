//! CPUs and links through the chart, whose link mover is a pod of its own.

use serde_json::json;
use wasdra_harness::{Node, wait_until};

use super::release::{Images, Release};
use crate::nri::cpus::{self, Cpus};
use crate::nri::links::{self, Wire};

#[test]
fn the_chart_pins_containers_and_lends_links() {
    let images = Images::build();
    let (node, cpus) = (Node::options().nri().start(), Cpus::of_this_machine());
    images.import(&node);
    let wire = Wire::new(&node);
    let drivers = json!([
        {"module": "builtin:cpu", "settings": cpus.settings()},
        {"module": "builtin:net", "settings": links::settings()},
    ]);
    let release =
        Release::install_with(&node, &json!({"image": {"tag": "dev"}, "drivers": drivers}));
    let replace = |component| {
        let old = release.pods(component).remove(0);
        node.force_delete_pod(old["metadata"]["name"].as_str().unwrap());
        wait_until("a new pod is ready", || {
            release
                .pods(component)
                .iter()
                .any(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
        });
    };

    cpus::a_container_has_its_cpu_to_itself(&node, &cpus);
    wire.lend_to("forced");
    links::assert_reported(&node, "forced");
    replace("node");
    replace("link-mover");
    node.force_delete_pod("forced");
    wire.wait_back();
    cpus::the_neighbours_get_the_cpu_back(&node, &cpus);

    // In a rolling update the new mover holds the pod's namespace before the old one ends.
    wire.lend_to("rolled");
    let old = release.pods("link-mover")[0]["metadata"]["name"].clone();
    node.kubectl(["rollout", "restart", "daemonset/wasdra-link-mover"]);
    wait_until("the old mover has gone", || {
        let pods = release.pods("link-mover");
        assert!(pods.iter().any(|pod| pod["status"]["phase"] == "Running"));
        pods.len() == 1 && pods[0]["metadata"]["name"] != old
    });
    node.force_delete_pod("rolled");
    wire.wait_back();

    // A container whose pod has the link needs no mover to start again.
    let select_nodes = |daemon_set: &str, label: Option<&str>| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"no": label}}}}});
        node.patch(
            &format!("/apis/apps/v1/namespaces/default/daemonsets/{daemon_set}"),
            patch,
        );
    };
    wire.lend_to("orphaned");
    select_nodes("wasdra-link-mover", Some("node"));
    wait_until("the mover is gone", || {
        release.pods("link-mover").is_empty()
    });
    links::kill_and_wait_restart(&node, "orphaned", "container");
    wire.assert_in("orphaned");
    select_nodes("wasdra-link-mover", None);
    node.kubectl(["rollout", "status", "daemonset/wasdra-link-mover"]);

    // The mover alone takes the link back.
    select_nodes("wasdra", Some("node"));
    wait_until("the host is gone", || release.pods("node").is_empty());
    node.force_delete_pod("orphaned");
    wire.wait_back();
}
