//! Device metadata files.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::host::{Host, Node, SIM, wait_until};

const ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";

fn run(node: &Node) -> Host {
    let status = json!({"networkData": {"interfaceName": "net1"}});
    let settings = json!({"count": 3, "attributes": {"model": "A100"}, "status": status});
    let entry =
        json!({"module": "builtin:sim", "name": SIM, "settings": settings, "deviceMetadata": true});
    node.run_drivers(&[entry], &[])
}

fn root(node: &Node) -> PathBuf {
    node.ledger(SIM).join("dra-device-metadata")
}

fn read(node: &Node, folder: &str) -> Option<Value> {
    let content = fs::read(root(node).join(folder).join("metadata.json")).ok()?;
    Some(serde_json::from_slice(&content).unwrap())
}

#[track_caller]
fn assert_no_files(node: &Node) {
    assert_eq!(fs::read_dir(root(node)).unwrap().count(), 0);
    assert!(node.cdi_files().is_empty());
}

#[test]
fn each_request_gets_a_file_that_lasts_until_unprepare() {
    let node = Node::start();
    let mut host = run(&node);
    let claim = node.claim("pod-x1", SIM, &["gpu-0", "gpu-1", "gpu-2"]);
    node.api.edit_claim(&claim, |claim| {
        claim["metadata"]["annotations"] = json!({ANNOTATION: "gpus"});
        claim["status"]["allocation"]["devices"]["results"][2]["request"] = "other/big".into();
    });
    let (answer, uid) = (node.prepare(SIM, &claim).unwrap(), &claim.uid);
    let last_ids: Vec<_> = answer
        .iter()
        .map(|device| device.cdi_ids.last().unwrap())
        .collect();
    assert_eq!(*last_ids[0], format!("{SIM}/metadata={uid}_req"));
    assert!(!last_ids[1].contains("metadata"));
    assert_eq!(*last_ids[2], format!("{SIM}/metadata={uid}_other"));

    let other = read(&node, "default_pod-x1/other").unwrap();
    let attributes = &other["requests"][0]["devices"][0]["attributes"];
    assert_eq!(attributes["model"], json!({"string": "A100"}));
    let device = json!({
        "driver": SIM, "pool": "node1", "name": "gpu-2",
        "attributes": attributes, "networkData": {"interfaceName": "net1"},
    });
    assert_eq!(
        other,
        json!({
            "apiVersion": "metadata.resource.k8s.io/v1alpha1",
            "kind": "DeviceMetadata",
            "metadata": {"name": "pod-x1", "namespace": "default", "uid": uid, "generation": 1},
            "podClaimName": "gpus",
            "requests": [{"name": "other/big", "devices": [device]}],
        })
    );
    let first = read(&node, "default_pod-x1/req").unwrap();
    assert_eq!(first["requests"][0]["devices"].as_array().unwrap().len(), 2);
    let (files, name) = (node.cdi_files(), format!("{SIM}_metadata_{uid}_req.json"));
    assert_eq!(
        files[&name]["devices"][0]["containerEdits"]["mounts"],
        json!([{
            "hostPath": root(&node).join("default_pod-x1/req/metadata.json"),
            "containerPath": format!(
                "/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/gpus/req/{SIM}-metadata.json"
            ),
            "options": ["bind", "ro", "nosuid", "nodev"],
        }])
    );

    fs::remove_file(node.cdi_dir().join(name)).unwrap();
    wait_until("the CDI file", || node.cdi_files() == files);
    fs::rename(root(&node), node.path("lost")).unwrap();
    wait_until("the metadata", || {
        read(&node, "default_pod-x1/req").as_ref() == Some(&first)
    });

    host.terminate();
    node.reboot();
    host.restart();
    assert_eq!(node.prepare(SIM, &claim).unwrap(), answer);
    assert_eq!(node.cdi_files(), files);
    assert_eq!(
        read(&node, "default_pod-x1/req").unwrap()["metadata"]["generation"],
        2
    );

    node.unprepare(SIM, &claim).unwrap();
    assert_no_files(&node);
}

#[test]
fn claims_of_one_name_stay_apart_and_a_lost_record_leaks_no_file() {
    let node = Node::start();
    let mut host = run(&node);
    let old = node.claim("a", SIM, &["gpu-0"]);
    node.prepare(SIM, &old).unwrap();
    node.api.remove_claim(&old);
    let new = node.claim("a", SIM, &["gpu-1"]);
    node.prepare(SIM, &new).unwrap();
    let uid_in =
        |folder: &str| Some(read(&node, &format!("{folder}/req"))?["metadata"]["uid"].clone());
    assert_eq!(uid_in("default_a"), Some(json!(old.uid)));

    host.terminate();
    fs::write(
        node.ledger(SIM).join(format!("claims/{}.json", old.uid)),
        "{",
    )
    .unwrap();
    host.restart();
    node.unprepare(SIM, &old).unwrap();
    assert_eq!(uid_in("default_a"), None);
    assert_eq!(uid_in(new.uid.as_str()), Some(json!(new.uid)));
    node.unprepare(SIM, &new).unwrap();
    assert_no_files(&node);
}

#[test]
fn a_claims_author_cannot_choose_the_path() {
    let node = Node::start();
    let _host = run(&node);
    let claim = node.claim("a", SIM, &["gpu-0"]);
    let annotate =
        |claim: &mut Value| claim["metadata"]["annotations"] = json!({ANNOTATION: "../../etc"});
    node.api.edit_claim(&claim, annotate);
    let error = format!("{:#}", node.prepare(SIM, &claim).unwrap_err());
    assert!(
        error.contains(ANNOTATION) && error.contains("not a DNS label"),
        "{error}"
    );
    assert!(node.cdi_files().is_empty() && !root(&node).exists());
}

#[test]
fn it_needs_the_dra_api() {
    let flags = [
        "--module",
        "builtin:sim",
        "--device-metadata",
        "--api",
        "device-plugin",
    ];
    assert!(Node::start().run_fails(&flags).contains("use the dra API"));
}
