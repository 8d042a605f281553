use serde_json::{Value, json};
use wasdra_harness::Component::Kubelet;
use wasdra_harness::{Node, holds_for, wait_until};

use super::sim::{A_WHILE, Sim};

#[test]
fn a_starting_kubelet_removes_only_its_own_nodes_slices_and_a_live_drivers_come_back() {
    const GONE: &str = "gone.example.com";
    let node = Node::start();
    let sim = Sim::start(&node, "gpu");

    node.stop_component(Kubelet);
    for owner in [node.name().as_str(), "elsewhere"] {
        let pool = json!({"name": owner, "generation": 1, "resourceSliceCount": 1});
        node.create(json!({
            "apiVersion": node.resource_api(),
            "kind": "ResourceSlice",
            "metadata": {"name": owner},
            "spec": {"driver": GONE, "nodeName": owner, "pool": pool},
        }));
    }
    let before = node.slices(&sim.name).remove(0);
    node.start_component(Kubelet);

    let only_elsewhere = || names(node.slices(GONE)) == ["elsewhere"];
    wait_until("the node's stale slice is gone", only_elsewhere);
    wait_until("the live driver's slice is made anew", || {
        match node.slices(&sim.name).as_slice() {
            [slice] => {
                slice["metadata"]["uid"] != before["metadata"]["uid"]
                    && slice["spec"]["devices"] == before["spec"]["devices"]
            }
            _ => false,
        }
    });
    holds_for(A_WHILE, "the other node's slice stays", only_elsewhere);
}

#[test]
fn a_stopped_drivers_slices_are_removed() {
    let node = Node::shared();
    let (mut stopped, running) = (Sim::start(&node, "gpu"), Sim::start(&node, "nic"));
    let kept = node.slices(&running.name);

    assert!(stopped.host.stop().success());

    wait_until("the kubelet removes the slices", || {
        node.slices(&stopped.name).is_empty()
    });
    assert_eq!(node.slices(&running.name), kept);
}

fn names(slices: Vec<Value>) -> Vec<Value> {
    slices
        .iter()
        .map(|slice| slice["metadata"]["name"].clone())
        .collect()
}
