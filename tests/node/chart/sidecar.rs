//! The loop example on a real kubelet, installed by the chart with its helper as a sidecar.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::repository;
use wasdra_harness::node::BUSYBOX;
use wasdra_harness::{Claim, Node, Pod, wait_until};

use super::release::{Images, Release};
use super::remove_user;

const LOOP: &str = "loop.example.com";
const INQUIRER: &str = "inquirer.example.com";

#[test]
fn a_pod_uses_a_loop_device_that_a_sidecar_attached() {
    let images = Images::build();
    let node = Node::start();
    images.import(&node);
    let release = Release::install_with(&node, &values());
    node.wait_devices(LOOP, 4);

    let disk = json!({"apiVersion": "loop.example.com/v1", "kind": "Disk", "mebibytes": 3});
    node.create_claim(
        Claim::new("disk")
            .request("device", LOOP)
            .config(LOOP, disk),
    );
    let image = Image(format!(
        "loop-helper-{}.img",
        node.claim("disk")["metadata"]["uid"].as_str().unwrap()
    ));
    node.create(Pod::new("disk").claim("disk"));
    node.wait_running("disk");
    assert_eq!(image.devices().len(), 1);
    let size = node.exec(
        "disk",
        "echo from the pod | dd of=/dev/disk0 conv=fsync && wc -c </dev/disk0",
    );
    assert_eq!(size.trim(), (3 << 20).to_string());
    let content = fs::read(node.path("/var/lib/loop-helper").join(&image.0)).unwrap();
    assert!(content.starts_with(b"from the pod\n"));

    remove_user(&node, "disk");
    wait_until(
        "the helper detaches the device and removes its file",
        || image.devices().is_empty() && node.list("/var/lib/loop-helper").is_empty(),
    );

    let list = "ls -A /var/run/secrets/kubernetes.io/serviceaccount";
    let token = node.kubectl([
        "exec",
        &release.pod(&node),
        "-c",
        "loop-helper",
        "--",
        "sh",
        "-c",
        list,
    ]);
    assert_eq!(token, "", "the sidecar has the host's token");
    a_new_label_reaches_a_guest_with_the_charts_permissions(&node);
}

fn a_new_label_reaches_a_guest_with_the_charts_permissions(node: &Node) {
    node.kubectl(["label", "node", &node.name(), "a.io/pool=one"]);
    wait_until("the guest publishes the label", || {
        let devices = node.devices(INQUIRER);
        devices
            .iter()
            .any(|device| device.to_string().contains(r#"{\"a.io/pool\":\"one\"}"#))
    });
}

/// The example's values, and a guest that reads labels. Tests pull no image, so the sidecar borrows
/// this machine's Python.
fn values() -> Value {
    let example = repository().join("examples/loop");
    let mut values: Value =
        serde_saphyr::from_str(&fs::read_to_string(example.join("values.yaml")).unwrap()).unwrap();
    let push = |list: &mut Value, item| list.as_array_mut().unwrap().push(item);
    let settings = json!({"nodeLabels": ["a.io"], "strict": true, "discover": ["labels"]});
    let grants = json!({"nodeLabels": ["a.io"]});
    push(
        &mut values["drivers"],
        json!({"module": "/guests/inquirer.wasm", "name": INQUIRER, "settings": settings, "grants": grants}),
    );

    values["sidecars"][0]["image"] = BUSYBOX.into();
    values["sidecars"][0]["command"][0] = "/usr/bin/python3".into();
    let system = ["/usr", "/lib", "/lib64"].map(|path| (path.into(), path));
    for (source, path) in [(example, "/helper")]
        .into_iter()
        .chain(system)
        .filter(|(source, _)| source.exists())
    {
        let name = &path[1..];
        push(
            &mut values["extraVolumes"],
            json!({"name": name, "hostPath": {"path": source}}),
        );
        push(
            &mut values["sidecars"][0]["volumeMounts"],
            json!({"name": name, "mountPath": path, "readOnly": true}),
        );
    }
    values
}

/// The file of one claim's disk. Loop devices belong to the whole machine, so those of this file are
/// detached even if the test fails.
struct Image(String);

impl Image {
    fn devices(&self) -> Vec<String> {
        let names = fs::read_dir("/sys/block")
            .unwrap()
            .flatten()
            .map(|entry| entry.file_name().display().to_string());
        let is_ours = |name: &String| {
            fs::read_to_string(format!("/sys/block/{name}/loop/backing_file"))
                .is_ok_and(|file| file.contains(&self.0))
        };
        names
            .filter(is_ours)
            .map(|name| format!("/dev/{name}"))
            .collect()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        for device in self.devices() {
            if let Err(error) = Command::new("losetup").args(["--detach", &device]).run() {
                eprintln!("{device} is still attached: {error:#}");
            }
        }
    }
}
