//! Registration through the plugin watcher.

use std::collections::BTreeSet;

use serde_json::json;

use super::{host_sockets, sim, wait_registration};
use crate::support::host::{Node, SIM, wait_until};

fn ten_names() -> Vec<String> {
    (0..10)
        .map(|index| format!("driver-{index}.example.com"))
        .collect()
}

fn registered_names(node: &Node) -> Vec<String> {
    let registered = node.kubelet().registrations().into_iter();
    let mut names: Vec<_> = registered.map(|plugin| plugin.name).collect();
    names.sort();
    names
}

#[test]
fn a_driver_registers_its_service_and_does_so_again_after_a_kubelet_restart() {
    let node = Node::start();
    let host = sim(&node, &[]);

    let state = wait_registration(&host, true);
    let plugin = &node.kubelet().registrations()[0];
    assert_eq!((&*plugin.kind, &*plugin.name), ("DRAPlugin", SIM));
    assert_eq!(
        plugin.versions,
        [
            "v1.DRAPlugin",
            "v1beta1.DRAPlugin",
            "v1.DRAResourceHealth",
            "v1alpha1.DRAResourceHealth"
        ]
    );
    assert_eq!(state["sockets"], json!([plugin.socket, plugin.endpoint]));

    node.start_kubelet();
    node.prepare(SIM, &node.claim("a", SIM, &["gpu-0"]))
        .unwrap();
}

#[test]
fn a_rejected_registration_is_reported_and_retried_until_it_succeeds() {
    let node = Node::start();
    node.kubelet().reject_registrations(usize::MAX);
    let host = sim(&node, &[]);

    let state = wait_registration(&host, false);
    assert!(
        state["error"].as_str().unwrap().contains("told to reject"),
        "{state}"
    );
    host.cli(&[
        "calls",
        "--point",
        "notify-registration",
        "--wait",
        "--count",
        "2",
    ]);
    assert!(node.kubelet().registrations().is_empty());

    node.kubelet().reject_registrations(0);
    wait_registration(&host, true);
    assert_eq!(host.json(&["status"])["problems"], json!([]));
}

#[test]
fn a_registration_that_a_fault_broke_mends_itself_when_the_fault_goes() {
    let node = Node::start();
    let host = sim(&node, &["--allow-faults"]);
    wait_registration(&host, true);

    for point in ["get-info", "notify-registration"] {
        host.cli(&["fault", "add", point, "--rpc-error", "on cue"]);
        host.cli(&["reregister"]);
        host.cli(&["calls", "--point", point, "--faulted", "--wait"]);
        assert_eq!(
            host.json(&["status"])["drivers"][0]["registration"]["registered"],
            false
        );

        host.cli(&["fault", "clear"]);
        wait_registration(&host, true);
    }
}

#[test]
fn ten_drivers_come_and_go_in_turn() {
    let node = Node::start();
    for name in ten_names() {
        let mut host = sim(&node, &["--driver-name", &name]);
        wait_until("it alone to be registered", || {
            registered_names(&node) == [&*name]
        });
        assert!(host.terminate().success());
        wait_until("it to be deregistered", || {
            registered_names(&node).is_empty()
        });
    }
    assert_eq!(host_sockets(&node), [""; 0]);
}

#[test]
fn ten_sockets_carry_one_driver_name() {
    let node = Node::start();
    // All at once, so that each is sweeping for dead sockets while the others bind.
    let start = |index| {
        node.spawn(&[
            "--module",
            "builtin:sim",
            "--pod-uid",
            &format!("pod-{index}"),
        ])
    };
    let mut hosts: Vec<_> = (0..10).map(start).collect();

    wait_until("ten registrations", || registered_names(&node) == [SIM; 10]);
    let registered = node.kubelet().registrations().into_iter();
    let endpoints: BTreeSet<_> = registered.map(|plugin| plugin.endpoint).collect();
    assert_eq!(endpoints.len(), 10);

    for host in &mut hosts[1..] {
        host.signal(rustix::process::Signal::TERM);
    }
    wait_until("one registration to be left", || {
        registered_names(&node) == [SIM]
    });
    node.prepare(SIM, &node.claim("a", SIM, &["gpu-0"]))
        .unwrap();
}

#[test]
fn one_socket_path_is_reused_under_ten_names() {
    let node = Node::start();
    let socket = node.kubelet_dir().join("plugins_registry/reused@reg.sock");
    for (index, name) in ten_names().iter().enumerate() {
        let mut host = sim(
            &node,
            &[
                "--driver-name",
                name,
                "--registration-socket",
                "reused.sock",
            ],
        );
        wait_until("it alone to be registered", || {
            registered_names(&node) == [&**name]
        });
        assert_eq!(node.kubelet().registrations()[0].socket, socket);
        // Every other one leaves its socket for the next to replace.
        match index % 2 {
            0 => host.kill(),
            _ => assert!(host.terminate().success()),
        }
    }
}

#[test]
fn ten_drivers_are_there_before_the_kubelet_starts() {
    let node = Node::start();
    node.stop_kubelet();
    let entry = |name: &String| json!({"module": "builtin:sim", "name": name});
    let config = json!({"drivers": ten_names().iter().map(entry).collect::<Vec<_>>()});
    let _host = node.run(&["--config", &node.write("config.json", config.to_string())]);
    wait_until("the sockets", || host_sockets(&node).len() == 30);

    node.start_kubelet();

    wait_until("ten registrations", || {
        registered_names(&node) == ten_names()
    });
}
