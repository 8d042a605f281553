//! The kubelet's socket watcher. The offline tests put the rehearsal kubelet through the same.

use serde_json::json;
use wasdra_harness::Component::Kubelet;
use wasdra_harness::{Node, wait_until};

use super::sim::{POD, pod_using, sim_host, wait_pod_served};

const REGISTRY: &str = "/var/lib/kubelet/plugins_registry";

fn ten_names(node: &Node) -> Vec<String> {
    (0..10)
        .map(|index| node.unique(&format!("gpu{index}")))
        .collect()
}

fn sockets_of(node: &Node, prefix: &str) -> Vec<String> {
    node.list(REGISTRY)
        .into_iter()
        .filter(|socket| socket.starts_with(prefix))
        .collect()
}

/// Only its log tells which drivers the kubelet has, and has let go.
#[track_caller]
fn wait_logged(node: &Node, message: &str, driver: &str, times: usize) {
    let (message, driver) = (format!("\"{message}\""), format!("driverName=\"{driver}\""));
    wait_until(
        &format!("the kubelet logs {message} {driver} {times} times"),
        || {
            let log = node.component_log(Kubelet);
            log.lines()
                .filter(|line| line.contains(&message) && line.contains(&driver))
                .count()
                >= times
        },
    );
}

#[track_caller]
fn wait_known(node: &Node, driver: &str, sockets: usize) {
    wait_logged(node, "Registered DRA plugin", driver, sockets);
}

#[track_caller]
fn wait_forgotten(node: &Node, driver: &str, sockets: usize) {
    wait_logged(node, "Unregistered DRA plugin", driver, sockets);
}

#[test]
fn ten_drivers_come_and_go_in_turn() {
    let node = Node::shared();
    for driver in ten_names(&node) {
        let mut host = sim_host(&node, &driver).start();
        wait_known(&node, &driver, 1);
        assert_eq!(sockets_of(&node, &driver).len(), 1);

        assert!(host.stop().success());
        wait_forgotten(&node, &driver, 1);
        assert!(sockets_of(&node, &driver).is_empty());
    }
}

#[test]
fn ten_sockets_carry_one_driver_name() {
    let node = Node::shared();
    let driver = node.unique("gpu");
    let start = |index| {
        let uid = format!("00000000-0000-4000-8000-{index:012}");
        sim_host(&node, &driver).args(["--pod-uid", &uid]).start()
    };
    let mut hosts: Vec<_> = (0..10).map(start).collect();
    wait_known(&node, &driver, 10);
    assert_eq!(sockets_of(&node, &driver).len(), 10);
    node.create_device_class(&driver);
    node.create(pod_using(&node, POD, &[&driver]));
    wait_pod_served(&node, POD, &[&driver]);

    for mut host in hosts.drain(1..) {
        assert!(host.stop().success());
    }
    wait_forgotten(&node, &driver, 9);
    assert_eq!(sockets_of(&node, &driver).len(), 1);
    node.create(pod_using(&node, "later", &[&driver]));
    wait_pod_served(&node, "later", &[&driver]);
}

#[test]
fn one_socket_path_is_reused_under_ten_names() {
    let node = Node::shared();
    let prefix = node.unique("reused");
    let socket = format!("{prefix}@reg.sock");
    for driver in ten_names(&node) {
        let mut host = sim_host(&node, &driver)
            .args(["--registration-socket", &socket])
            .start();
        wait_known(&node, &driver, 1);
        assert_eq!(sockets_of(&node, &prefix), [socket.as_str()]);
        assert!(sockets_of(&node, &driver).is_empty());

        assert!(host.stop().success());
        wait_forgotten(&node, &driver, 1);
    }
}

#[test]
fn ten_drivers_are_there_before_the_kubelet_starts() {
    let node = Node::start();
    node.stop_component(Kubelet);
    let names = ten_names(&node);
    let drivers: Vec<_> = names
        .iter()
        .map(|name| json!({"module": "builtin:sim", "name": name}))
        .collect();
    let config = node.write("config.json", json!({"drivers": drivers}).to_string());
    let mut host = node.host(["--config", &config]).spawn();
    wait_until("all ten sockets are there", || {
        node.list(REGISTRY).len() == 10
    });

    node.start_component(Kubelet);

    host.wait_registered();
    for name in &names {
        wait_known(&node, name, 1);
        node.create_device_class(name);
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    node.create(pod_using(&node, POD, &names));
    wait_pod_served(&node, POD, &names);
}
