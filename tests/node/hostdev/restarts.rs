//! Real containers that restart on made-up hardware.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use wasdra_harness::{Claim, Node, Pod, wait_until};

use super::hardware::{Entry, Hardware, adapter, usb_controller};
use super::hostdev;
use crate::support::host::succeed;

/// The host's made-up root. Its `/dev` is at [`DEV`], where the container runtime finds it too.
const ROOT: &str = "/run/restarts-root";
const DEV: &str = "/run/restarts-dev";
const PODS: [&str; 2] = ["dra", "device-plugin"];

fn on_node(path: &str) -> String {
    match path.strip_prefix("/dev") {
        Some(below) => format!("{ROOT}{DEV}{below}"),
        None => format!("{ROOT}{path}"),
    }
}

fn plug(node: &Node, hardware: &Hardware) {
    for (name, entry) in &hardware.entries {
        let path = node.path(on_node(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match entry {
            Entry::File(text) => fs::write(path, text).unwrap(),
            Entry::Link(target) => symlink(target, path).unwrap(),
            Entry::CharDevice(major, minor) => {
                let numbers = [major, minor].map(u32::to_string);
                succeed(
                    node.command("mknod")
                        .args([&on_node(name), "c"])
                        .args(numbers),
                );
            }
        }
    }
}

fn unplug(node: &Node, hardware: &Hardware) {
    for (name, _) in hardware.entries.iter().rev() {
        fs::remove_file(node.path(on_node(name))).unwrap();
    }
    fs::remove_dir_all(node.path(on_node(&hardware.folder))).unwrap();
}

fn radio(serial: &str, port: u32, tty: u32) -> Hardware {
    let adapter = adapter(&format!("1-{port}"), port + 1, serial).tty(0, tty);
    adapter.link("/dev/by-id/radio", &format!("/dev/ttyUSB{tty}"))
}

#[test]
fn a_container_restarts_with_todays_nodes_and_never_with_other_hardware() {
    let node = Node::shared();
    let first = radio("AAA", 1, 0);
    plug(&node, &usb_controller(1));
    plug(&node, &first);
    symlink(on_node("/dev"), node.path(DEV)).unwrap();
    let paths = json!([
        {"path": format!("{DEV}/by-id/radio"), "target": format!("{DEV}/ttyUSB*"), "mountPath": "/dev/radio"},
        {"path": format!("{DEV}/bus/usb"), "mountPath": "/dev/usb"},
    ]);
    let settings =
        json!({"devices": [{"name": "radio", "groups": [{"paths": paths}]}]}).to_string();
    let [dra, plugin] = PODS.map(|api| node.unique(api));
    let _hosts = [(&dra, PODS[0]), (&plugin, PODS[1])].map(|(driver, api)| {
        hostdev(&node, driver, api, &settings)
            .args(["--host-root", ROOT])
            .start()
    });
    node.create_device_class(&dra);
    node.create_claim(Claim::new("radio").request("radio", &dra));
    // The last sleep lets the exec that makes the file end before the container does.
    let script = "while [ ! -e /dev/shm/end ]; do sleep 1; done; rm /dev/shm/end; sleep 3";
    let pod = |name| {
        Pod::new(name)
            .script(script)
            .spec("restartPolicy", "Always")
    };
    node.create(pod(PODS[0]).claim("radio"));
    node.create(pod(PODS[1]).limit(&format!("{plugin}/radio"), 1));
    let assert_run_with = |restarts: u32, nodes: &str| {
        for pod in PODS {
            wait_until(&format!("{pod} runs after {restarts} restarts"), || {
                let pod = node.pod(pod).unwrap_or_default();
                let status = &pod["status"]["containerStatuses"][0];
                status["restartCount"] == restarts && status["state"]["running"].is_object()
            });
            let found = node.exec(pod, "stat -c %t:%T /dev/radio; ls /dev/usb/001");
            assert_eq!(
                found.split_whitespace().collect::<Vec<_>>().join(" "),
                nodes,
                "{pod}"
            );
        }
    };
    assert_run_with(0, "bc:0 002");

    unplug(&node, &first);
    plug(&node, &radio("BBB", 1, 0));
    wait_until("the CDI file is withheld", || {
        !node.cdi_files().iter().any(|name| name.contains(&dra))
    });
    for pod in PODS {
        node.exec(pod, "touch /dev/shm/end");
    }
    for (pod, cause) in PODS
        .iter()
        .zip(["unresolvable CDI devices", "now leads to other hardware"])
    {
        wait_until(&format!("the kubelet tells why {pod} stays down"), || {
            node.events(pod).iter().any(|event| event.contains(cause))
        });
    }

    fs::remove_file(node.path(on_node("/dev/by-id/radio"))).unwrap();
    plug(&node, &radio("AAA", 2, 1));
    assert_run_with(1, "bc:1 002 003");
    for pod in PODS {
        node.delete_pod(pod);
    }
}
