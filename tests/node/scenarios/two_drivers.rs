//! One claim with a device from each of two drivers.

use wasdra_harness::Component::Kubelet;
use wasdra_harness::Node;

use super::sim::{POD, Sim, create_pod, run_pod, wait_served};

fn start_both(node: &Node) -> (Sim, Sim) {
    (Sim::start(node, "gpu"), Sim::start(node, "nic"))
}

#[test]
fn both_prepare_and_unprepare() {
    let node = Node::shared();
    let (gpu, nic) = start_both(&node);

    run_pod(&node, &[&gpu, &nic]);
    for sim in [&gpu, &nic] {
        sim.wait_call("prepare", "ok");
        assert!(sim.holds_a_claim());
    }

    node.delete_pod(POD);
    gpu.wait_unprepared();
    nic.wait_unprepared();
    node.wait_gone(POD);
}

#[test]
fn one_fails_prepare_then_succeeds() {
    let node = Node::shared();
    let (gpu, nic) = start_both(&node);
    let fault = nic.fault("prepare", &["--rpc-error", "injected"]);
    create_pod(&node, &[&gpu, &nic]);

    nic.wait_call("prepare", "error");
    assert_eq!(node.phase(POD), "Pending");
    assert!(!nic.holds_a_claim());

    nic.mend(&fault);
    wait_served(&node, &[&gpu, &nic]);
    assert!(
        gpu.outcomes("prepare")
            .iter()
            .all(|outcome| outcome == "ok")
    );
}

#[test]
fn one_fails_unprepare_then_succeeds() {
    let node = Node::shared();
    let (gpu, nic) = start_both(&node);
    run_pod(&node, &[&gpu, &nic]);
    let fault = nic.fault("unprepare", &["--rpc-error", "injected"]);

    node.delete_pod(POD);
    nic.wait_call("unprepare", "error");
    assert!(nic.holds_a_claim());
    assert!(node.pod(POD).is_some());

    nic.mend(&fault);
    node.wait_gone(POD);
    nic.wait_unprepared();
    gpu.wait_unprepared();
}

#[test]
fn the_kubelet_restarts_while_ones_prepare_is_held_and_the_pod_runs() {
    let node = Node::start();
    let (gpu, nic) = start_both(&node);
    let hold = nic.fault("prepare", &["--hold"]);
    create_pod(&node, &[&gpu, &nic]);
    nic.wait_call("prepare", "held");

    node.stop_component(Kubelet);
    nic.wait_call("prepare", "abandoned");
    assert_eq!(node.phase(POD), "Pending");
    nic.mend(&hold);
    node.start_component(Kubelet);

    wait_served(&node, &[&gpu, &nic]);
}

#[test]
fn the_kubelet_restarts_while_ones_unprepare_is_held_and_it_is_called_again() {
    let node = Node::start();
    let (gpu, nic) = start_both(&node);
    run_pod(&node, &[&gpu, &nic]);
    let hold = nic.fault("unprepare", &["--hold"]);
    node.delete_pod(POD);
    nic.wait_call("unprepare", "held");

    node.stop_component(Kubelet);
    nic.wait_call("unprepare", "abandoned");
    assert!(nic.holds_a_claim());
    let mark = nic.mark();
    nic.mend(&hold);
    node.start_component(Kubelet);

    nic.wait_call_since(mark, "unprepare", "ok");
    nic.wait_unprepared();
    gpu.wait_unprepared();
    node.wait_gone(POD);
}
