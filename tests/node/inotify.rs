//! A node whose inotify instances or watches are used up. It needs a user namespace, but no cluster.

use std::fs;
use std::process::Command;

use crate::support::drivers::{BYSTANDER, bystander};
use crate::support::host::{Host, Node, wait_until};

/// Starts a host in a user namespace of its own, in which the named limit is zero.
fn run_without(node: &Node, limit: &str) -> Host {
    let host = node.command(&["--config", "config.json"]);
    let script = format!(r#"echo 0 >/proc/sys/user/{limit} && exec "$0" "$@""#);
    let mut limited = Command::new("unshare");
    limited.args(["--user", "--map-root-user", "sh", "-c", &script]);
    limited.arg(host.get_program()).args(host.get_args());
    limited.current_dir(host.get_current_dir().unwrap());
    for (name, value) in host.get_envs() {
        match value {
            Some(value) => limited.env(name, value),
            None => limited.env_remove(name),
        };
    }
    node.spawn_command(limited)
}

#[test]
fn without_inotify_the_host_polls_and_says_so_once() {
    for limit in ["max_inotify_instances", "max_inotify_watches"] {
        let node = Node::start();
        node.configure(&[bystander(1)]);
        let mut host = run_without(&node, limit);
        host.wait_serving();
        node.wait_registered(BYSTANDER);

        fs::remove_file(&node.kubelet().registrations()[0].socket).unwrap();
        wait_until("a new registration", || {
            node.kubelet().times_registered(BYSTANDER) == 2
        });
        node.configure(&[bystander(2)]);
        node.wait_devices(BYSTANDER, 2);
        // The second of these takes a whole polling period, in which the config is polled too.
        for _ in 0..2 {
            fs::remove_file(host.admin_socket()).unwrap();
            host.wait_serving();
        }

        host.terminate();
        assert_eq!(host.log().matches("such paths are polled").count(), 1);
        assert_eq!(host.log().matches("config reloaded").count(), 1);
    }
}
