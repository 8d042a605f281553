use wasdra_harness::{Component, Node};

use super::sim::{POD, Sim, run_pod};

fn a_pod_runs_over(service: &str, flag: &str) {
    let node = Node::shared();
    let sim = Sim::start_with(&node, "gpu", &[flag]);
    run_pod(&node, &[&sim]);
    node.delete_pod(POD);
    sim.wait_unprepared();

    let chosen = format!("chosenService=\"{service}\"");
    let log = node.component_log(Component::Kubelet);
    assert!(
        log.lines()
            .any(|line| line.contains(&sim.name) && line.contains(&chosen))
    );
}

#[test]
fn a_pod_runs_with_only_v1_on() {
    a_pod_runs_over("v1.DRAPlugin", "--no-dra-v1beta1");
}

#[test]
fn a_pod_runs_with_only_v1beta1_on() {
    a_pod_runs_over("v1beta1.DRAPlugin", "--no-dra-v1");
}
