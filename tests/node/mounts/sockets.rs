//! Mounts that hang or are replaced under the kubelet's sockets.

use std::fs;

use super::{Mount, in_private_mounts};
use crate::support::drivers::{BYSTANDER, bystander};
use crate::support::host::{Node, wait_until};
use crate::support::port::Port;

#[test]
fn a_hung_mount_under_the_sockets_stalls_no_call_and_no_probe() {
    in_private_mounts(|| {
        let node = Node::start();
        let host = node.run_drivers(&[bystander(1)], &[]);
        let _mount = Mount::hung(&node.kubelet_dir().join("pod-resources"));

        // For the status, the host connects to a socket on that mount.
        let error = host.json(&["status"])["podResourcesError"].to_string();
        assert!(error.contains("no answer within"), "{error}");
        let claim = node.claim("c", BYSTANDER, &["dev-0"]);
        node.prepare(BYSTANDER, &claim).unwrap();
        assert_eq!(Port::of(&host).ask("GET", "/healthz").0, 200);
    });
}

/// The chart binds the node's folders into the pod. If one is made anew, only a new pod can reach it.
#[test]
fn a_socket_folder_that_was_deleted_under_its_mount_fails_the_liveness_probe() {
    in_private_mounts(|| {
        for folder in ["klet/plugins_registry", "admin"] {
            let node = Node::start();
            let on_the_node = node.path("the-nodes-folder");
            fs::create_dir(&on_the_node).unwrap();
            let _mount = Mount::new(&["--bind"], &on_the_node, &node.path(folder));
            node.configure(&[bystander(1)]);
            let mut host = node.spawn_configured(&[]);
            host.wait_serving();
            let port = Port::of(&host);
            assert_eq!(port.ask("GET", "/healthz").0, 200);

            // The host puts its socket back at once, so the delete may need several tries.
            wait_until("the delete", || fs::remove_dir_all(&on_the_node).is_ok());
            wait_until("/healthz to fail", || port.ask("GET", "/healthz").0 != 200);
            let (_, reason) = port.ask("GET", "/healthz");
            assert!(
                reason.contains(&format!("{folder} was deleted")),
                "{reason}"
            );
        }
    });
}
