//! Staying registered, by either route.

use super::{GPU, one_gpu, plugin, sim, wait_listed};
use crate::kubelet::{host_sockets, wait_registration};
use crate::support::host::{Node, block_on, wait_until};

const ROUTES: [&[&str]; 2] = [&[], &["--device-plugin-watcher"]];

#[test]
fn it_registers_when_the_kubelet_comes_and_again_after_each_of_twenty_restarts() {
    for route in ROUTES {
        let node = Node::start();
        node.stop_kubelet();
        let _host = sim(&node, one_gpu(), route);
        for _ in 0..=20 {
            node.start_kubelet();
            wait_listed(&plugin(&node, GPU), &["gpu-0"]);
        }
    }
}

#[test]
fn through_the_watcher_it_needs_nothing_in_device_plugins() {
    let node = Node::start();
    let mut host = sim(&node, one_gpu(), ROUTES[1]);

    block_on(plugin(&node, GPU).allocate(&["gpu-0"])).unwrap();

    wait_until("the registration", || {
        !node.kubelet().registrations().is_empty()
    });
    let registered = &node.kubelet().registrations()[0];
    assert_eq!(
        (&*registered.kind, &*registered.name),
        ("DevicePlugin", GPU)
    );
    assert!(matches!(&host_sockets(&node)[..], [only] if only.starts_with("plugins_registry/")));
    assert!(host.terminate().success());
    assert!(host_sockets(&node).is_empty());
}

#[test]
fn it_registers_again_after_a_rejection_a_hang_up_and_a_deleted_socket() {
    for route in ROUTES {
        let node = Node::start();
        let kubelet = node.kubelet();
        let mut sockets = std::collections::BTreeSet::new();
        let mut registered = |times| {
            wait_until("a registration", || kubelet.times_registered(GPU) >= times);
            // Newer kubelets refuse a path to which they are still connected.
            sockets.extend(host_sockets(&node));
            assert_eq!(sockets.len(), times, "{sockets:?}");
            plugin(&node, GPU)
        };
        kubelet.reject_registrations(1);
        let host = sim(&node, one_gpu(), route);
        host.wait_for_log("told to reject");

        registered(1).hang_up();
        registered(2);
        std::fs::remove_file(node.kubelet_dir().join(&host_sockets(&node)[0])).unwrap();
        registered(3);
        host.cli(&["reregister"]);

        block_on(registered(4).allocate(&["gpu-0"])).unwrap();
    }
}

#[test]
fn a_registration_that_a_fault_broke_mends_itself_when_the_fault_goes() {
    let node = Node::start();
    let host = sim(&node, one_gpu(), &["--allow-faults"]);
    wait_registration(&host, true);

    for point in ["get-options", "list-and-watch"] {
        host.cli(&["fault", "add", point, "--rpc-error", "on cue"]);
        host.cli(&["reregister"]);
        wait_registration(&host, false);
        host.cli(&["calls", "--point", point, "--faulted", "--wait"]);

        host.cli(&["fault", "clear"]);
        wait_registration(&host, true);
        wait_listed(&plugin(&node, GPU), &["gpu-0"]);
    }
}

#[test]
fn a_new_host_keeps_the_resource_when_the_old_one_leaves() {
    let node = Node::start();
    let mut old = sim(&node, one_gpu(), &["--pod-uid", "old"]);
    plugin(&node, GPU);
    let flags = [
        "--module",
        "builtin:sim",
        "--api",
        "device-plugin",
        "--pod-uid",
        "old",
    ];
    assert!(node.run_fails(&flags).contains("another wasdra process"));
    let _new = sim(
        &node,
        serde_json::json!({"count": 2}),
        &["--pod-uid", "new"],
    );
    wait_until("the new host to register", || {
        node.kubelet().times_registered(GPU) == 2
    });

    // The end of the old stream makes the kubelet drop the new host.
    assert!(old.terminate().success());

    wait_until("it to register again", || {
        node.kubelet().times_registered(GPU) == 3
    });
    wait_listed(&plugin(&node, GPU), &["gpu-0", "gpu-1"]);
    assert_eq!(host_sockets(&node).len(), 1);
}

#[test]
fn the_folder_for_device_plugins_need_not_be_in_the_kubelets() {
    let node = Node::start();
    let elsewhere = node.path("else");
    let _host = sim(
        &node,
        one_gpu(),
        &["--kubelet-dir", elsewhere.to_str().unwrap()],
    );
    block_on(plugin(&node, GPU).allocate(&["gpu-0"])).unwrap();
    assert!(elsewhere.join("plugins").exists() && !elsewhere.join("device-plugins").exists());
}

#[test]
fn unless_told_it_registers_in_the_kubelets_folder_if_a_kubelet_listens_there() {
    let node = Node::start();
    let mut command = node.command(&["--module", "builtin:sim", "--api", "device-plugin"]);
    command.env_remove("WASDRA_DEVICE_PLUGIN_DIR");
    let _host = node.spawn_command(command);
    block_on(plugin(&node, GPU).allocate(&["gpu-0"])).unwrap();
}
