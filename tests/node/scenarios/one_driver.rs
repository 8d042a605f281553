use wasdra_harness::Component::Kubelet;
use wasdra_harness::{Node, Pod, holds_for, wait_until};

use super::sim::{A_WHILE, POD, Sim, create_pod, pod_using, run_pod, wait_served};

#[test]
fn a_driver_registers_again_after_a_kubelet_restart() {
    let node = Node::start();
    let sim = Sim::start(&node, "gpu");

    node.stop_component(Kubelet);
    let mark = sim.mark();
    node.start_component(Kubelet);

    sim.wait_call_since(mark, "get-info", "ok");
    sim.wait_call_since(mark, "notify-registration", "ok");
    run_pod(&node, &[&sim]);
}

#[test]
fn a_driver_registers_again_after_its_own_restart() {
    let node = Node::shared();
    let mut sim = Sim::start(&node, "gpu");

    assert!(sim.host.stop().success());
    sim.host.restart();
    sim.wait_call("notify-registration", "ok");

    // This time it leaves its sockets behind.
    sim.host.kill();
    sim.host.restart();
    sim.wait_call("notify-registration", "ok");
    run_pod(&node, &[&sim]);
}

#[test]
fn a_pod_created_while_the_kubelet_is_down_runs_once_it_is_up() {
    let node = Node::start();
    let sim = Sim::start(&node, "gpu");

    node.stop_component(Kubelet);
    create_pod(&node, &[&sim]);
    wait_until("the pod is scheduled", || {
        node.pod(POD).unwrap()["spec"]["nodeName"] == node.name()
    });
    assert_eq!(node.phase(POD), "Pending");
    assert!(sim.outcomes("prepare").is_empty());

    node.start_component(Kubelet);
    wait_served(&node, &[&sim]);
}

#[test]
fn a_pod_stays_pending_while_prepare_is_held_past_the_kubelets_deadline() {
    let node = Node::shared();
    let sim = Sim::start(&node, "gpu");
    let hold = sim.fault("prepare", &["--hold"]);
    create_pod(&node, &[&sim]);

    let first = sim.wait_call("prepare", "abandoned");
    assert!(first["durationMs"].as_f64().unwrap() > 30_000.0, "{first}");
    sim.wait_call_since(first["id"].as_u64().unwrap(), "prepare", "held");
    // Either end may notice the deadline first, so the event's wording varies.
    wait_for_event(&node, "rpc error");
    assert_eq!(node.phase(POD), "Pending");
    assert!(!sim.holds_a_claim());

    sim.mend(&hold);
    wait_served(&node, &[&sim]);
}

#[test]
fn prepare_fails_then_succeeds_and_the_pod_runs() {
    let node = Node::shared();
    let sim = Sim::start(&node, "gpu");
    let fault = sim.fault("prepare", &["--error", "the device is on fire"]);
    create_pod(&node, &[&sim]);

    sim.wait_call("prepare", "error");
    wait_for_event(&node, "the device is on fire");
    assert_eq!(node.phase(POD), "Pending");
    assert!(!sim.holds_a_claim());

    sim.mend(&fault);
    wait_served(&node, &[&sim]);
    assert_eq!(sim.outcomes("prepare").last().unwrap(), "ok");
}

#[test]
fn unprepare_fails_then_succeeds_and_the_pod_finishes() {
    let node = Node::shared();
    let sim = Sim::start(&node, "gpu");
    let fault = sim.fault("unprepare", &["--error", "the device is busy"]);
    node.create(pod_using(&node, POD, &[&sim.name]).script("true"));

    sim.wait_call("unprepare", "error");
    assert!(sim.holds_a_claim());

    sim.mend(&fault);
    sim.wait_unprepared();
    node.wait_phase(POD, "Succeeded");
}

#[test]
fn a_failed_prepare_is_retried_after_a_kubelet_restart() {
    let node = Node::start();
    let sim = Sim::start(&node, "gpu");
    let fault = sim.fault("prepare", &["--rpc-error", "injected"]);
    create_pod(&node, &[&sim]);
    sim.wait_call("prepare", "error");

    node.stop_component(Kubelet);
    sim.mend(&fault);
    assert_eq!(node.phase(POD), "Pending");
    let mark = sim.mark();
    node.start_component(Kubelet);

    sim.wait_call_since(mark, "prepare", "ok");
    wait_served(&node, &[&sim]);
}

#[test]
fn a_failed_unprepare_is_retried_after_a_kubelet_restart() {
    let node = Node::start();
    let sim = Sim::start(&node, "gpu");
    let fault = sim.fault("unprepare", &["--rpc-error", "injected"]);
    node.create(pod_using(&node, POD, &[&sim.name]).script("true"));
    sim.wait_call("unprepare", "error");

    node.stop_component(Kubelet);
    let mark = sim.mark();
    sim.mend(&fault);
    node.start_component(Kubelet);

    sim.wait_call_since(mark, "unprepare", "ok");
    assert!(!sim.holds_a_claim());
    node.wait_phase(POD, "Succeeded");
}

#[test]
fn unprepare_is_retried_for_a_deleted_pod() {
    let node = Node::shared();
    let sim = Sim::start(&node, "gpu");
    run_pod(&node, &[&sim]);
    let fault = sim.fault("unprepare", &["--rpc-error", "injected"]);

    node.delete_pod(POD);
    let first = sim.wait_call("unprepare", "error");
    sim.wait_call_since(first["id"].as_u64().unwrap(), "unprepare", "error");
    assert!(
        node.pod(POD).is_some(),
        "the pod outlasts its claim's preparation"
    );
    assert!(sim.holds_a_claim());

    sim.mend(&fault);
    sim.wait_unprepared();
    node.wait_gone(POD);
}

#[test]
fn unprepare_is_retried_after_a_forced_delete_and_a_kubelet_restart() {
    let node = Node::start();
    let sim = Sim::start(&node, "gpu");
    run_pod(&node, &[&sim]);
    let fault = sim.fault("unprepare", &["--rpc-error", "injected"]);
    node.force_delete_pod(POD);
    sim.wait_call("unprepare", "error");
    assert_eq!(node.pod(POD), None);

    node.stop_component(Kubelet);
    let mark = sim.mark();
    sim.mend(&fault);
    node.start_component(Kubelet);

    sim.wait_call_since(mark, "unprepare", "ok");
    assert!(!sim.holds_a_claim());
}

#[test]
fn a_pod_deleted_while_the_kubelet_is_down_with_its_prepare_held_causes_no_further_prepare() {
    let node = Node::start();
    let sim = Sim::start(&node, "gpu");
    let hold = sim.fault("prepare", &["--hold"]);
    create_pod(&node, &[&sim]);
    sim.wait_call("prepare", "held");

    node.stop_component(Kubelet);
    wait_until("no prepare is held", || {
        sim.outcomes("prepare")
            .iter()
            .all(|outcome| outcome == "abandoned")
    });
    let (before, mark) = (sim.outcomes("prepare"), sim.mark());
    node.force_delete_pod(POD);
    sim.mend(&hold);
    node.start_component(Kubelet);

    // Silence means something only once the kubelet knows the driver and starts pods again.
    sim.wait_call_since(mark, "notify-registration", "ok");
    node.create(Pod::new("bystander"));
    node.wait_running("bystander");
    holds_for(A_WHILE, "no further prepare", || {
        sim.outcomes("prepare") == before
    });
    assert!(!sim.holds_a_claim());
}

#[track_caller]
fn wait_for_event(node: &Node, text: &str) {
    wait_until(&format!("the pod has an event with {text:?}"), || {
        let events = node.events(POD);
        events
            .iter()
            .any(|event| event.starts_with("FailedPrepareDynamicResources") && event.contains(text))
    });
}
