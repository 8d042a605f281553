//! `builtin:cdi`, on specs shaped like those of NVIDIA's and AMD's tools.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Instant;

use serde_json::{Value, json};

use super::{allocate, spec};
use crate::ship::chart::helm_template;
use crate::support::host::{Host, Node, succeed, wait_until, wasdra};

const DRIVER: &str = "cdi.wasdra.local";
const NVIDIA: &str = include_str!("nvidia.yaml");
const UUID: &str = "GPU-00000000-1111-2222-3333-bbbbbbbbbbbb";
const SECOND_GPU: &str = "nvidia-com-gpu-gpu-00000000-1111-2222-3333-bbbbbbbbbbbb";

/// Every GPU has `/dev/kfd`.
fn amd() -> String {
    let device = |name: &str, cards: &[u32]| {
        let paths = (cards.iter())
            .flat_map(|n| [format!("dri/card{n}"), format!("dri/renderD{}", 128 + n)]);
        let node = |path| json!({"path": format!("/dev/{path}"), "type": "c", "permissions": "rw"});
        let nodes: Value = paths.chain(["kfd".into()]).map(node).collect();
        json!({"name": name, "containerEdits": {"deviceNodes": nodes}})
    };
    let devices = [device("0", &[4]), device("1", &[5]), device("all", &[4, 5])];
    format!(
        "{:#}",
        json!({"cdiVersion": "0.6.0", "kind": "amd.com/gpu", "devices": devices})
    )
}

fn run(node: &Node, kinds: &[&str], flags: &[&str]) -> Host {
    let settings = json!({"kinds": kinds}).to_string();
    node.run(
        &[
            &["--module", "builtin:cdi", "--settings-json", &settings],
            flags,
        ]
        .concat(),
    )
}

#[test]
fn each_gpu_is_offered_once_and_prepared_by_its_vendors_id() {
    let node = Node::start();
    node.write("root/etc/cdi/amd.json", amd());
    node.write("root/run/cdi/nvidia.yaml", NVIDIA);
    fs::create_dir(node.path("root/var")).unwrap();
    symlink("/run", node.path("root/var/run")).unwrap();
    let _host = run(&node, &["nvidia.com/gpu", "amd.com/gpu"], &[]);
    node.wait_devices(DRIVER, 4);
    let slices = node.api.slices();
    let mut devices = slices[0]["spec"]["devices"].as_array().unwrap().iter();
    assert_eq!(
        devices.find(|device| device["name"] == SECOND_GPU).unwrap()["attributes"],
        json!({
            "kind": {"string": "nvidia.com/gpu"}, "name": {"string": UUID},
            "index": {"int": 1}, "partition": {"bool": false},
        })
    );

    let claim = node.claim("a", DRIVER, &[SECOND_GPU, "amd-com-gpu-0"]);
    let answer = node.prepare(DRIVER, &claim).unwrap();
    assert_eq!(answer[0].cdi_ids[1..], [format!("nvidia.com/gpu={UUID}")]);
    assert_eq!(answer[1].cdi_ids[1..], ["amd.com/gpu=0"]);

    fs::remove_file(node.path("root/etc/cdi/amd.json")).unwrap();
    wait_until("the claim's file to be withheld", || {
        node.cdi_files().is_empty()
    });
    node.write("root/etc/cdi/amd.json", amd());
    wait_until("the claim's file", || node.cdi_files().len() == 1);
    assert_eq!(node.prepare(DRIVER, &claim).unwrap(), answer);
}

#[test]
fn it_serves_the_vendors_usual_resource_as_a_device_plugin() {
    let node = Node::start();
    node.write("root/etc/cdi/nvidia.yaml", NVIDIA);
    let flags = ["--api", "device-plugin", "--driver-name", "nvidia.com"];
    let _host = run(&node, &["nvidia.com/gpu"], &flags);
    let edits = allocate(&node, "nvidia.com/gpu", &[SECOND_GPU]).unwrap();
    assert_eq!(
        edits["cdiDevices"],
        json!([{"name": format!("nvidia.com/gpu={UUID}")}])
    );
}

#[test]
fn a_spec_that_appears_changes_or_breaks_shows_before_any_rescan() {
    let node = Node::start();
    let host = run(&node, &["nvidia.com/gpu"], &[]);
    assert!(
        host.cli(&["status"])
            .contains("hold no spec of nvidia.com/gpu")
    );
    let path = node.path("root/var/run/cdi/nvidia.yaml");
    fs::create_dir_all(path.parent().unwrap()).unwrap();

    // The guest's own rescan, every 30 s, could show at most two of these changes in the time.
    let began = Instant::now();
    for (content, devices) in [
        (NVIDIA.into(), 2),
        (spec("nvidia.com/gpu", &["0", "1", "2"]), 3),
        (NVIDIA.into(), 2),
        ("kind: nvidia.com/gpu\ndevices: [".into(), 0),
    ] {
        let written = Instant::now();
        fs::write(&path, content).unwrap();
        node.wait_devices(DRIVER, devices);
        println!(
            "{devices} devices were published after {:?}",
            written.elapsed()
        );
    }
    assert!(began.elapsed().as_secs() < 60);
    wait_until("the note", || {
        host.cli(&["status"])
            .contains("left out a spec: /var/run/cdi/nvidia.yaml:")
    });
}

#[test]
fn a_capture_holds_the_specs_of_its_kinds_alone() {
    let node = Node::start();
    node.write("root/etc/cdi/nvidia.yaml", NVIDIA);
    node.write("root/etc/cdi/amd.json", amd());
    let mut capture = wasdra();
    capture.args([
        "capture",
        "builtin:cdi",
        "--settings-json",
        "{kinds: [nvidia.com/gpu]}",
    ]);
    capture.arg("--host-root").arg(node.host_root());
    succeed(capture.arg(node.path("capture")));
    let captured = |name| fs::read_to_string(node.path("capture/etc/cdi").join(name)).ok();
    assert_eq!(captured("nvidia.yaml").as_deref(), Some(NVIDIA));
    assert_eq!(captured("amd.json"), None);
}

#[test]
fn the_chart_mounts_the_spec_folders_read_only_and_passes_the_new_keys_on() {
    let grants = json!({
        "cdi": ["a.io/b"], "groupsOf": ["/dev/dri/*"], "read": ["/opt/**/lib"],
        "hooks": [{"path": "/bin/h", "env": {"A": "b"}}],
    });
    let bundled = json!({"module": "builtin:cdi", "settings": {"kinds": ["a.io/b"]}});
    let other = json!({
        "module": "/a.wasm", "name": "a.io", "grants": grants,
        "partialGrants": true, "deviceMetadata": true,
    });
    for (driver, more) in [(bundled, &[][..]), (other, &["/dev", "/opt"][..])] {
        let yaml = succeed(&mut helm_template("1.34.0", json!({"drivers": [driver]})));
        let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
        let of_kind = |kind: &str| {
            objects
                .iter()
                .find(|object| object["kind"] == kind)
                .unwrap()
        };
        let container = &of_kind("DaemonSet")["spec"]["template"]["spec"]["containers"][0];
        for path in ["/etc/cdi", "/var/run/cdi"].iter().chain(more) {
            let mut mounts = container["volumeMounts"].as_array().unwrap().iter();
            let mount = mounts.find(|mount| mount["mountPath"] == format!("/host{path}"));
            assert_eq!(mount.expect(path)["readOnly"], true);
        }
        let config = of_kind("ConfigMap")["data"]["node.yaml"].as_str().unwrap();
        let config: Value = serde_saphyr::from_str(config).unwrap();
        for (key, value) in driver.as_object().unwrap() {
            assert_eq!(config["drivers"][0][key], *value);
        }
    }
}
