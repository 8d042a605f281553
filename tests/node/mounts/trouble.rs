//! Mounts that hang, fill up or are replaced under a running host.

use std::io::ErrorKind;
use std::{fs, slice};

use serde_json::{Value, json};

use super::{Mount, in_private_mounts};
use crate::support::drivers::{SUBJECT, bystander, make_folder, misbehaving};
use crate::support::host::{Host, Node, wait_until};
use crate::support::port::Port;

/// A driver whose grants and `settings` lead into `/nfs`.
fn on_nfs(node: &Node, mut settings: Value) -> Value {
    node.write("root/nfs/licences/key", "");
    settings["grants"] = json!({"read": ["/nfs"], "mounts": [{"path": "/nfs/licences"}]});
    misbehaving(SUBJECT, 2, settings)
}

#[track_caller]
fn wait_blocked(host: &Host) {
    wait_until("a thread of the host to block on the mount", || {
        (host.of_each_thread("wchan").iter()).any(|function| function.contains("fuse"))
    });
}

#[test]
fn a_hung_mount_under_a_watch_path_stalls_no_other_driver_no_reload_and_no_probe() {
    in_private_mounts(|| {
        let node = Node::start();
        let driver = on_nfs(&node, json!({"watch": ["/nfs/licences"], "rescanMs": 200}));
        let host = node.run_drivers(&[driver.clone(), bystander(1)], &[]);
        let _mount = Mount::hung(&node.path("root/nfs"));
        wait_blocked(&host);
        node.assert_bystander_is_served(&host, &[driver]);
    });
}

#[test]
fn a_hung_mount_under_a_file_that_a_guest_reads_fails_only_that_call() {
    in_private_mounts(|| {
        assert_only_the_call_fails(json!({"prepare": [{"read": "/nfs/licences/key"}]}))
    });
}

#[test]
fn a_hung_mount_under_a_containers_mount_fails_only_that_call() {
    in_private_mounts(|| {
        assert_only_the_call_fails(json!({"edits": {"mounts": [{"path": "/nfs/licences"}]}}))
    });
}

fn assert_only_the_call_fails(settings: Value) {
    let node = Node::start();
    let driver = on_nfs(&node, settings);
    let host = node.run_drivers(&[driver.clone(), bystander(1)], &["--max-call-time", "3s"]);
    let mount = Mount::hung(&node.path("root/nfs"));
    let claims = node.claims(SUBJECT, 1);
    let prepare = node.begin_prepares(SUBJECT, &claims);
    wait_blocked(&host);

    node.assert_bystander_is_served(&host, &[driver]);
    wait_until("the blocked call to be answered", || prepare.are_answered());
    assert_eq!(prepare.errors().len(), 1);

    drop(mount);
    wait_until("the driver to recover", || {
        node.prepare(SUBJECT, &claims[0]).is_ok()
    });
}

#[test]
fn a_mount_that_hangs_from_the_start_keeps_no_other_driver_from_starting() {
    in_private_mounts(|| {
        let node = Node::start();
        let driver = on_nfs(&node, json!({"discover": [{"list": "/nfs/licences"}]}));
        let _mount = Mount::hung(&node.path("root/nfs"));
        node.configure(&[driver.clone(), bystander(1)]);
        let host = node.spawn_configured(&["--max-call-time", "5m"]);
        wait_blocked(&host);
        node.assert_bystander_is_served(&host, slice::from_ref(&driver));
    });
}

/// The chart binds the node's CDI folder into the pod. If the node's folder is made anew, only a
/// new pod can reach it.
#[test]
fn a_cdi_mount_whose_folder_was_replaced_fails_the_liveness_probe() {
    in_private_mounts(|| {
        let node = Node::start();
        let on_the_node = node.path("the-nodes-cdi");
        fs::create_dir(&on_the_node).unwrap();
        let _mount = Mount::new(&["--bind"], &on_the_node, &node.cdi_dir());
        let host = node.run_drivers(&[misbehaving(SUBJECT, 1, json!({}))], &[]);
        node.prepare(SUBJECT, &node.claim("c", SUBJECT, &["dev-0"]))
            .unwrap();
        let port = Port::of(&host);
        assert_eq!(port.ask("GET", "/healthz").0, 200);

        // The host puts its file back at once, so the delete may need several tries.
        wait_until("the delete", || fs::remove_dir_all(&on_the_node).is_ok());
        fs::create_dir(&on_the_node).unwrap();
        wait_until("/healthz to fail", || port.ask("GET", "/healthz").0 != 200);
        let (_, reason) = port.ask("GET", "/healthz");
        assert!(
            reason.contains(node.cdi_dir().to_str().unwrap()),
            "{reason}"
        );
    });
}

/// A pod has filled the disk through its scratch folder, which only unprepare removes.
#[test]
fn unprepare_works_on_a_full_disk() {
    in_private_mounts(|| {
        let node = Node::start();
        let disk = node.path("disk");
        let _disk = Mount::new(
            &["--types", "tmpfs", "--options", "size=4m"],
            "tmpfs",
            &disk,
        );
        let _folders = ["klet/plugins", "cdi", "root/data"].map(|name| {
            fs::create_dir_all(disk.join(name)).unwrap();
            Mount::new(&["--bind"], disk.join(name), &node.path(name))
        });
        let settings =
            json!({"prepare": [make_folder()], "unprepare": [{"remove": "/data/{uid}"}]});
        let _host = node.run_drivers(&[misbehaving(SUBJECT, 1, settings)], &[]);
        let claim = node.claim("c", SUBJECT, &["dev-0"]);
        node.prepare(SUBJECT, &claim).unwrap();

        let filled = fs::write(
            node.path(format!("root/data/{}/large", claim.uid)),
            vec![1; 4 << 20],
        );
        assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
        node.unprepare(SUBJECT, &claim).unwrap();
        assert!(node.data().is_empty() && node.cdi_files().is_empty());
        node.prepare(SUBJECT, &node.claim("next", SUBJECT, &["dev-0"]))
            .unwrap();
    });
}
