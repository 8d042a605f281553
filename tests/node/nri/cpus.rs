//! `builtin:cpu`.

use serde_json::{Value, json};
use wasdra_harness::node::HostBuilder;
use wasdra_harness::{Claim, Component, Node, Pod, wait_until};

use super::wait_for_event;

pub const CPU: &str = "cpu.wasdra.local";

/// The CPUs that this test may use: the one on offer, the others, and all. Each is a kernel's list.
pub struct Cpus {
    offered: String,
    others: String,
    all: String,
}

impl Cpus {
    pub fn of_this_machine() -> Self {
        let all = std::fs::read_to_string(wasdra_sdk::cpus::ONLINE).unwrap();
        let all = wasdra_sdk::cpus::CpuSet::parse(&all).unwrap();
        let offered = all.iter().last().unwrap().to_string();
        let others = all.without(&offered.parse().unwrap());
        assert!(!others.is_empty(), "these tests need two CPUs");
        Self {
            offered,
            others: others.to_string(),
            all: all.to_string(),
        }
    }

    pub fn settings(&self) -> Value {
        json!({"reserved": self.others})
    }

    fn host(&self, node: &Node) -> HostBuilder {
        node.host([
            "--module",
            "builtin:cpu",
            "--settings-json",
            &self.settings().to_string(),
        ])
    }
}

/// What the kernel lets the first process of the pod's first container run on.
fn allowed(node: &Node, pod: &str) -> String {
    let line = node.exec(pod, "grep Cpus_allowed_list /proc/1/status");
    line.split_whitespace().last().unwrap().into()
}

fn run(node: &Node, name: &str) {
    node.create(Pod::new(name));
    node.wait_running(name);
}

fn create_pinned(node: &Node, name: &str) {
    node.create_claim(Claim::new(name).request("cpu", CPU));
    let mut pod = Value::from(Pod::new(name).claim(name));
    let beside = json!({"name": "beside", "image": pod["spec"]["containers"][0]["image"]});
    pod["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(beside);
    node.create(pod);
}

/// Leaves the pods `early`, `pinned` and `late` running.
pub fn a_container_has_its_cpu_to_itself(node: &Node, cpus: &Cpus) {
    node.wait_devices(CPU, 1);
    run(node, "early");
    assert_eq!(allowed(node, "early"), cpus.all);
    create_pinned(node, "pinned");
    node.wait_running("pinned");
    run(node, "late");
    assert_eq!(allowed(node, "pinned"), cpus.offered);
    for neighbour in ["early", "late"] {
        assert_eq!(allowed(node, neighbour), cpus.others);
    }
    let beside = node.kubectl([
        "exec",
        "pinned",
        "-c",
        "beside",
        "--",
        "grep",
        "Cpus_allowed_list",
        "/proc/1/status",
    ]);
    assert_eq!(beside.split_whitespace().last().unwrap(), cpus.others);
}

pub fn the_neighbours_get_the_cpu_back(node: &Node, cpus: &Cpus) {
    node.delete_pod("pinned");
    node.wait_gone("pinned");
    for neighbour in ["early", "late"] {
        wait_until(&format!("{neighbour} has all CPUs"), || {
            allowed(node, neighbour) == cpus.all
        });
    }
}

#[test]
fn pinning_outlasts_the_host_the_runtime_and_a_rolling_update() {
    let (node, cpus) = (Node::options().nri().start(), Cpus::of_this_machine());
    node.create_device_class(CPU);
    let mut host = cpus.host(&node).args(["--pod-uid", "old"]).start();
    a_container_has_its_cpu_to_itself(&node, &cpus);
    let calls = host.cli(["calls", "--point", "create-container", "--claim", "pinned"]);
    assert!(calls.contains("default/pinned"), "{calls}");

    host.kill();
    run(&node, "unseen");
    assert_eq!(allowed(&node, "unseen"), cpus.all);
    host.restart();
    wait_until("the container that began unseen is corrected", || {
        allowed(&node, "unseen") == cpus.others
    });

    node.restart_component(Component::Containerd);
    wait_until("the host connects again", || {
        host.log()
            .matches("connected to the container runtime")
            .count()
            == 3
    });
    let mut successor = cpus.host(&node).args(["--pod-uid", "new"]).start();
    successor.wait_for_log("connected to the container runtime");
    run(&node, "with-two-hosts");
    assert_eq!(allowed(&node, "with-two-hosts"), cpus.others);
    host.stop();
    assert_eq!(allowed(&node, "pinned"), cpus.offered);
    the_neighbours_get_the_cpu_back(&node, &cpus);
}

#[test]
fn a_kubelet_with_the_static_cpu_manager_is_refused_and_keeps_its_cpus() {
    let cpus = Cpus::of_this_machine();
    let options = Node::options()
        .nri()
        .kubelet_config("cpuManagerPolicy", "static");
    let node = options
        .kubelet_config("reservedSystemCPUs", cpus.others.as_str())
        .start();
    node.create(
        Pod::new("guaranteed")
            .limit("cpu", 1)
            .limit("memory", "64Mi"),
    );
    node.wait_running("guaranteed");
    node.create_device_class(CPU);
    let host = cpus.host(&node).start();
    create_pinned(&node, "pinned");
    wait_for_event(&node, "pinned", "set cpuManagerPolicy: none");
    assert!(host.cli(["status"]).contains("CpuManagerConflict"));
    assert_eq!(allowed(&node, "guaranteed"), cpus.offered);
}
