//! The harness's own promises, on real nodes.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use wasdra_harness::{Component, Node, PATIENCE, Pod, folders, wait_until};

#[test]
fn two_kubelets_run_pods_apart_and_outlive_a_restart_of_each_component() {
    let first = Node::options().second_kubelet().start();
    let second = first.second();
    for node in [&first, &second] {
        std::fs::write(node.path("/var/run/owner"), node.name()).unwrap();
        node.create(Pod::new(&node.name()).on(&node.name()));
    }
    for node in [&first, &second] {
        node.wait_running(&node.name());
        assert_eq!(node.exec(&node.name(), "hostname").trim(), node.name());
        assert_eq!(
            std::fs::read_to_string(node.path("/run/owner")).unwrap(),
            node.name()
        );
        for pod in ["node1", "node2"] {
            let filter = format!("labels.\"io.kubernetes.pod.name\"=={pod}");
            let containers = node.ctr(["containers", "list", "--quiet", &filter]);
            assert_eq!(containers.is_empty(), pod != node.name());
        }
    }
    assert!(!Path::new("/run/owner").exists());

    use Component::*;
    let components = [
        Etcd,
        ApiServer,
        ControllerManager,
        Scheduler,
        Containerd,
        Kubelet,
    ];
    components
        .into_iter()
        .for_each(|component| second.stop_component(component));
    assert_ne!(first.request("GET", "/readyz", None).0, 200);
    components
        .into_iter()
        .for_each(|component| second.start_component(component));

    // With no kube-proxy, this is the address that in-cluster clients use.
    second.create(
        Pod::new("later")
            .on("node2")
            .script("nc $KUBERNETES_SERVICE_HOST 443 </dev/null && echo reached"),
    );
    second.wait_phase("later", "Succeeded");
    assert_eq!(second.logs("later"), "reached\n");
}

/// Runs itself again as the victim, which starts a node and a pod and then waits to be killed.
#[test]
fn a_killed_test_leaves_no_process_cgroup_or_file() {
    const VICTIM: &str = "HARNESS_TEST_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let node = Node::start();
        node.create(Pod::new("left"));
        node.wait_running("left");
        println!("\nscratch {}", node.scratch().display());
        return std::thread::sleep(PATIENCE);
    }
    let mut victim = Command::new(std::env::current_exe().unwrap());
    victim
        .args(["a_killed_test", "--nocapture"])
        .env(VICTIM, "1")
        .stdout(Stdio::piped());
    let mut victim = victim.spawn().unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let scratch = lines.find_map(|line| line.strip_prefix("scratch ").map(PathBuf::from));
    let folder = scratch
        .expect("the victim starts a node")
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned();
    let name = folder.file_name().unwrap().to_str().unwrap();
    let cgroups = std::fs::read_to_string(folder.join("cgroups")).unwrap();
    assert!(processes_in_cgroup(name) > 8);

    victim.kill().unwrap();
    victim.wait().unwrap();

    wait_until("the node's folder is gone", || !folder.exists());
    assert_eq!(processes_in_cgroup(name), 0);
    assert!(cgroups.lines().all(|cgroup| !Path::new(cgroup).exists()));
}

fn processes_in_cgroup(name: &str) -> usize {
    let processes = folders::entries(Path::new("/proc")).unwrap();
    // A zombie, which has no executable, is the machine's init's to reap.
    let cgroups = processes
        .iter()
        .filter(|process| process.join("exe").read_link().is_ok())
        .filter_map(|process| std::fs::read_to_string(process.join("cgroup")).ok());
    cgroups.filter(|cgroups| cgroups.contains(name)).count()
}

#[test]
fn tests_that_share_a_node_get_their_own_namespace_and_names() {
    let (one, other) = (Node::shared(), Node::shared());
    assert_eq!(
        one.object()["metadata"]["uid"],
        other.object()["metadata"]["uid"]
    );
    assert_ne!(one.unique("gpu"), other.unique("gpu"));

    one.create(Pod::new("pod"));
    one.wait_running("pod");
    assert_eq!(one.env("pod")["HOSTNAME"], "pod");
    assert_eq!(other.pod("pod"), None);

    let pod = one.pod_path("pod");
    drop(one);
    assert_eq!(other.find(&pod), None);
}
