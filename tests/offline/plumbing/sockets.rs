//! Sockets whose folders are deleted or blocked.

use std::fs;
use std::path::Path;

use crate::kubelet::{sim, wait_registration};
use crate::support::host::{Node, SIM, wait_until};
use crate::support::port::Port;

/// The host may put a file back before the folder is empty, so this can take several attempts.
fn delete(folder: &Path) {
    wait_until("the folder to go", || fs::remove_dir_all(folder).is_ok());
}

#[test]
fn the_admin_socket_comes_back_each_time_that_it_or_its_folder_is_deleted() {
    let node = Node::start();
    let mut host = sim(&node, &[]);
    for _ in 0..2 {
        fs::remove_file(host.admin_socket()).unwrap();
        host.wait_serving();
        delete(host.admin_socket().parent().unwrap());
        host.wait_serving();
    }
    assert!(host.terminate().success());
    assert!(!host.admin_socket().exists());
}

#[test]
fn the_kubelets_sockets_come_back_each_time_that_their_folders_are_deleted() {
    let node = Node::start();
    let _host = sim(&node, &[]);
    for round in 1..=3 {
        wait_until("a registration", || {
            node.kubelet().times_registered(SIM) >= round
        });
        let claim = node.claim(&format!("c{round}"), SIM, &["gpu-0"]);
        wait_until("the socket to answer", || {
            node.unprepare(SIM, &claim).is_ok()
        });
        delete(&node.kubelet_dir().join("plugins"));
        delete(&node.kubelet_dir().join("plugins_registry"));
    }
}

#[test]
fn a_host_is_not_ready_while_its_service_socket_cannot_be_bound() {
    let node = Node::start();
    let host = sim(&node, &["--listen", "127.0.0.1:0"]);
    let port = Port::of(&host);
    port.wait_ready();

    let socket = node
        .kubelet_dir()
        .join(format!("plugins/{SIM}/dra@main.sock"));
    wait_until("a folder to take the socket's place", || {
        fs::remove_file(&socket)
            .and_then(|()| fs::create_dir(&socket))
            .is_ok()
    });
    let error = wait_registration(&host, false)["error"].to_string();
    assert!(error.contains("dra@main.sock"), "{error}");
    assert_eq!(port.ask("GET", "/readyz").0, 503);

    fs::remove_dir(&socket).unwrap();
    port.wait_ready();
}
