//! `builtin:sriov` on an emulated Intel 82576.

use std::fs;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wasdra::internal::model::ClaimRef;
use wasdra_harness::machine::{CARD, SHARED};

use crate::given_nodes;
use crate::support::host::{Host, Node, succeed, wait_until, wasdra};

const SRIOV: &str = "sriov.wasdra.local";
const DEVICES: [&str; 2] = ["vf-0000-01-00-0-0", "vf-0000-01-00-0-1"];
const RESTORED: &str = "igbvf (null)";
const ON_VFIO: &str = "vfio-pci vfio-pci";

fn settings(functions: u32) -> Value {
    json!({"cards": [{"vendor": "8086", "device": "10c9", "functions": functions}]})
}

fn run(node: &Node) -> Host {
    let host = crate::run(node, "builtin:sriov", &settings(2));
    wait_until("the functions to be offered", || {
        node.api.device_names(SRIOV) == DEVICES
    });
    host
}

fn card_file(name: &str) -> String {
    format!("/sys/bus/pci/devices/{CARD}/{name}")
}

fn link_name(path: &str) -> String {
    let target = fs::read_link(card_file(path)).unwrap_or_default();
    target.file_name().unwrap_or_default().display().to_string()
}

/// A function's driver and override.
fn binding(index: usize) -> String {
    let driver_override = fs::read_to_string(card_file(&format!("virtfn{index}/driver_override")));
    let driver = link_name(&format!("virtfn{index}/driver"));
    format!("{driver} {}", driver_override.unwrap().trim())
}

fn vfio_node(index: usize) -> String {
    format!(
        "/dev/vfio/{}",
        link_name(&format!("virtfn{index}/iommu_group"))
    )
}

/// Prepares the claim, and checks that a container could open what it is given.
#[track_caller]
fn prepare(node: &Node, claim: &ClaimRef, index: usize) {
    node.prepare(SRIOV, claim).unwrap();
    assert_eq!(binding(index), ON_VFIO);
    assert!(given_nodes(node).contains(&vfio_node(index)));
    let group = fs::File::open(vfio_node(index)).unwrap();
    assert!(group.metadata().unwrap().file_type().is_char_device());
}

#[track_caller]
fn unprepare(node: &Node, claim: &ClaimRef, index: usize) {
    node.unprepare(SRIOV, claim).unwrap();
    assert_eq!(binding(index), RESTORED);
    assert!(!Path::new(&vfio_node(index)).exists());
}

pub fn functions_are_made_bound_and_restored_even_after_sigkill() {
    let node = Node::start();
    let mut host = run(&node);
    assert_eq!([binding(0), binding(1)], [RESTORED; 2]);
    let claim = node.claim("plain", SRIOV, &DEVICES[..1]);
    prepare(&node, &claim, 0);
    assert_eq!(given_nodes(&node), [vfio_node(0), "/dev/vfio/vfio".into()]);
    assert_eq!(binding(1), RESTORED);
    unprepare(&node, &claim, 0);

    // A dead link keeps the kernel from making the node, so the guest waits until it is killed.
    let claim = node.claim("undone", SRIOV, &DEVICES[..1]);
    symlink("absent", vfio_node(0)).unwrap();
    let prepares = node.begin_prepares(SRIOV, std::slice::from_ref(&claim));
    wait_until("the function to be bound", || binding(0) == ON_VFIO);
    assert!(!prepares.are_answered());
    host.kill();
    fs::remove_file(vfio_node(0)).unwrap();
    host.restart();
    unprepare(&node, &claim, 0);

    // This kill comes soon after the first write, and the kubelet then tries again.
    let claim = node.claim("retried", SRIOV, &DEVICES[1..]);
    node.begin_prepares(SRIOV, std::slice::from_ref(&claim));
    let began = std::time::Instant::now();
    while binding(1) == RESTORED {
        assert!(began.elapsed() < crate::support::host::PATIENCE);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    host.kill();
    host.restart();
    prepare(&node, &claim, 1);
    unprepare(&node, &claim, 1);
    assert!(node.cdi_files().is_empty());

    drop(host);
    fs::write(card_file("sriov_numvfs"), "0").unwrap();
}

pub fn check_passes_on_the_kernel_itself_and_leaves_the_card_as_it_was() {
    let mut check = wasdra();
    check.args([
        "check",
        "builtin:sriov",
        "--write-to-node",
        "--max-devices",
        "1",
        "--max-call-time",
        "2m",
    ]);
    check.args(["--settings-json", &settings(2).to_string()]);
    check
        .env("WASDRA_HOST_ROOT", "/")
        .env("WASDRA_PRECOMPILED_DIR", crate::COMPILED)
        .env("WASDRA_CACHE_DIR", "/run/check-cache");
    let report = succeed(&mut check);
    for name in [
        "restore",
        "interrupted",
        "saved-state",
        "admin-access",
        "put-back",
    ] {
        assert!(report.contains(&format!("ok    {name}")), "{report}");
    }
    assert_eq!(
        fs::read_to_string(card_file("sriov_numvfs"))
            .unwrap()
            .trim(),
        "0"
    );
}

/// What outlasts the reboot: the kubelet's folder, and the claims in the API server.
fn kept(name: &str) -> String {
    format!("{SHARED}/{name}")
}

pub fn two_claims_are_held_when_the_power_goes() {
    let node = Node::start();
    let mut host = run(&node);
    let claims = [0, 1].map(|index| {
        let claim = node.claim(&format!("held-{index}"), SRIOV, &[DEVICES[index]]);
        prepare(&node, &claim, index);
        node.api.claim(&claim)
    });
    host.kill();
    fs::write(kept("claims.json"), json!(claims).to_string()).unwrap();
    let mut pack = Command::new("tar");
    pack.args(["-cf", &kept("plugins.tar"), "plugins"]);
    succeed(pack.current_dir(node.kubelet_dir()));
}

pub fn after_the_reboot_one_claim_is_bound_again_and_both_are_restored() {
    assert_eq!(
        fs::read_to_string(card_file("sriov_numvfs")).unwrap(),
        "0\n"
    );
    let node = Node::start();
    let mut unpack = Command::new("tar");
    unpack.args(["-xof", &kept("plugins.tar")]);
    succeed(unpack.current_dir(node.kubelet_dir()));
    let claims: [Value; 2] =
        serde_json::from_slice(&fs::read(kept("claims.json")).unwrap()).unwrap();
    let claims = claims.map(|claim| {
        let metadata = &node.api.put("resourceclaims", claim)["metadata"];
        ClaimRef {
            uid: metadata["uid"].as_str().unwrap().parse().unwrap(),
            namespace: "default".into(),
            name: metadata["name"].as_str().unwrap().into(),
        }
    });

    let host = run(&node);
    let status = host.cli(&["status"]);
    assert!(
        claims.iter().all(|claim| status.contains(&claim.name)),
        "{status}"
    );
    prepare(&node, &claims[0], 0);
    unprepare(&node, &claims[1], 1);
    assert_eq!(binding(0), ON_VFIO);
    unprepare(&node, &claims[0], 0);
}
