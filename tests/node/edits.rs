//! Vendors' CDI devices, the further edits and device metadata, in real pods.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use wasdra_harness::{Claim, Host, Node, Pod, test_guest, wait_until};

use crate::support::host::succeed;

/// Prints the numbers of each GPU's node, and the variable that the whole spec sets.
const SHOW_GPUS: &str = "stat -c %t:%T /dev/gpu*; echo $VENDOR_LIBRARY";

/// Runs `builtin:cdi`, and then writes a spec in which `/dev/zero` and `/dev/full` play two GPUs.
fn start_with_two_gpus(node: &Node, driver: &str, api: &str) -> Host {
    let kind = format!("{driver}/gpu");
    let host = (node.host([
        "--module",
        "builtin:cdi",
        "--driver-name",
        driver,
        "--api",
        api,
    ]))
    .args(["--settings-json", &json!({"kinds": [kind]}).to_string()])
    .spawn();
    let nodes = [("0", "/dev/zero"), ("1", "/dev/full")]
        .map(|(index, real)| json!({"path": format!("/dev/gpu{index}"), "hostPath": real}));
    let device =
        |name, nodes: &[Value]| json!({"name": name, "containerEdits": {"deviceNodes": nodes}});
    let spec = json!({
        "cdiVersion": "0.5.0",
        "kind": kind,
        "containerEdits": {"env": ["VENDOR_LIBRARY=mounted"]},
        "devices": [
            device("0", &nodes[..1]), device("1", &nodes[1..]),
            device("GPU-aa", &nodes[..1]), device("GPU-bb", &nodes[1..]), device("all", &nodes),
        ],
    });
    let folder = node.path("/etc/cdi");
    fs::create_dir_all(&folder).unwrap();
    fs::write(
        folder.join(format!("{driver}.yaml")),
        serde_saphyr::to_string(&spec).unwrap(),
    )
    .unwrap();
    host
}

fn assert_each_pod_has_its_own_gpu(node: &Node) {
    let mut seen = ["a", "b"].map(|pod| {
        node.wait_running(pod);
        node.exec(pod, SHOW_GPUS).trim().to_owned()
    });
    seen.sort();
    assert_eq!(seen, ["1:5\nmounted", "1:7\nmounted"]);
    node.delete_pod("a");
    node.delete_pod("b");
}

#[test]
fn pods_get_a_vendors_devices_through_dra() {
    let node = Node::shared();
    let driver = node.unique("cdi");
    let _host = start_with_two_gpus(&node, &driver, "dra");
    node.wait_devices(&driver, 2);
    node.create_device_class(&driver);
    for pod in ["a", "b"] {
        node.create_claim(Claim::new(pod).request("gpu", &driver));
        node.create(Pod::new(pod).claim(pod));
    }
    assert_each_pod_has_its_own_gpu(&node);
}

#[test]
fn pods_get_a_vendors_devices_through_the_device_plugin_api() {
    let node = Node::shared();
    let driver = node.unique("cdi");
    let _host = start_with_two_gpus(&node, &driver, "device-plugin");
    let resource = format!("{driver}/gpu");
    wait_until("the Node has both GPUs", || {
        node.object()["status"]["allocatable"][&resource] == "2"
    });
    for pod in ["a", "b"] {
        node.create(Pod::new(pod).limit(&resource, 1));
    }
    assert_each_pod_has_its_own_gpu(&node);
}

#[test]
fn a_pod_gets_an_owner_a_group_mount_options_a_hooks_environment_and_its_metadata() {
    let node = Node::shared();
    let driver = node.unique("editor");
    // The node has a /run of its own.
    let card = format!("/run/{driver}");
    succeed(node.command("mknod").args([card.as_str(), "c", "1", "3"]));
    succeed(node.command("chgrp").args(["4321", &card]));
    let (data, greeting) = (node.write("data", ""), node.scratch().join("greeting"));
    let hook = node.write("hook", "#!/bin/sh\necho hello > \"$GREETING_FILE\"\n");
    fs::set_permissions(&hook, fs::Permissions::from_mode(0o755)).unwrap();
    let hooks = json!([{"path": hook, "env": {"GREETING_FILE": greeting}}]);
    let grants =
        json!({"devices": [card], "groupsOf": [card], "mounts": [{"path": data}], "hooks": hooks});
    let options = ["noatime", "nodiratime", "noexec", "nosymfollow", "rprivate"];
    let edits = json!({
        "devices": [card], "uid": 1234, "gid": 2345, "groupsOf": [card],
        "mounts": [{"path": data, "options": options}], "hooks": hooks,
    });
    let entry = json!({
        "module": test_guest("editor"), "name": driver, "grants": grants,
        "settings": {"grants": grants, "edits": edits}, "deviceMetadata": true,
    });
    let config = node.write("config.json", json!({"drivers": [entry]}).to_string());
    let _host = node.host(["--config", &config]).start();
    node.wait_devices(&driver, 2);
    node.create_device_class(&driver);
    let uid = node.create_claim(Claim::new("a").request("card", &driver));
    let user = json!({"runAsUser": 1000, "runAsGroup": 1000});
    node.create(Pod::new("a").spec("securityContext", user).claim("a"));
    node.wait_running("a");

    let run = |script: String| node.exec("a", &script).trim().to_owned();
    assert_eq!(
        run(format!("stat -c %u:%g {card}; id -G")),
        "1234:2345\n1000 4321"
    );
    let mount = run(format!("grep {data} /proc/mounts"));
    assert!(
        mount.contains("noexec") && mount.contains("noatime"),
        "{mount}"
    );
    assert_eq!(fs::read_to_string(greeting).unwrap(), "hello\n");
    let folder = "/var/run/kubernetes.io/dra-device-attributes/resourceclaims/a/card";
    let metadata: Value = run(format!("cat {folder}/{driver}-metadata.json"))
        .parse()
        .unwrap();
    assert_eq!(metadata["metadata"]["uid"], uid);
    assert_eq!(metadata["requests"][0]["devices"][0]["driver"], driver);

    node.delete_pod("a");
    wait_until("the claim's CDI files are gone", || {
        !node.cdi_files().iter().any(|name| name.contains(&uid))
    });
}
