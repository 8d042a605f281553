//! `builtin:sriov` gives a virtual function of the emulated card as a network link.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use wasdra_harness::folders::entries;
use wasdra_harness::machine::CARD;

use crate::support::host::{Node, succeed, wait_for, wait_until};
use crate::support::nri::FakeRuntime;

const SRIOV: &str = "sriov.wasdra.local";
const NAMESPACE: &str = "/run/pod-network";

/// The folder of the link of the card, or of one of its functions, while the node has that link.
fn link_of(function: &str) -> Option<PathBuf> {
    entries(format!("/sys/bus/pci/devices/{CARD}/{function}/net").as_ref())
        .ok()?
        .pop()
}

fn state() -> Option<String> {
    let link = link_of("virtfn0")?;
    let read = |file| fs::read_to_string(link.join(file)).ok();
    Some(format!(
        "{link:?} {}{}{}",
        read("address")?,
        read("mtu")?,
        read("ifalias")?
    ))
}

fn shell(script: &str) -> String {
    succeed(Command::new("sh").args(["-c", script]))
}

pub fn a_function_goes_into_a_pod_and_comes_back() {
    // A function works only while its card is up.
    let card_flags = link_of(".").unwrap().join("flags");
    fs::write(&card_flags, "0x1003").unwrap();
    let node = Node::start();
    let runtime = FakeRuntime::start(&node);
    let card = json!({"vendor": "8086", "device": "10c9", "functions": 1, "mode": "link"});
    let mut host = crate::run(
        &node,
        "builtin:sriov",
        &json!({"cards": [card], "addresses": ["192.0.2.0/24"]}),
    );
    node.wait_devices(SRIOV, 1);
    let as_it_was = wait_for("the function's link", state);

    let claim = node.claim("vf", SRIOV, &["vf-0000-01-00-0-0"]);
    node.api.edit_claim(&claim, |claim| {
        let parameters =
            json!({"interfaceName": "net1", "mtu": 1300, "addresses": ["192.0.2.5/24"]});
        let opaque = json!({"driver": SRIOV, "parameters": parameters});
        claim["status"]["allocation"]["devices"]["config"] =
            json!([{"source": "FromClaim", "opaque": opaque}]);
    });
    runtime.wait_plugins(1);
    node.prepare(SRIOV, &claim).unwrap();
    let start_pod = || {
        shell(&format!(
            "touch {NAMESPACE} && unshare --net={NAMESPACE} true"
        ));
        runtime.run_pod("default", "vf-pod", NAMESPACE).unwrap();
        // Like the kubelet, this tries again while the emulated card is still busy.
        wait_until("the container to start", || {
            runtime
                .run_container("vf-pod", "main", &node.variables(&claim), || ())
                .is_ok()
        });
        let inside = shell(&format!(
            "nsenter --net={NAMESPACE} cat /proc/net/dev /proc/net/fib_trie"
        ));
        assert!(
            inside.contains("net1:") && inside.contains("192.0.2.5"),
            "{inside}"
        );
        assert_eq!(state(), None);
    };
    let wait_back = || {
        wait_until("the link to be as it was", || {
            state().as_ref() == Some(&as_it_was)
        })
    };

    start_pod();
    runtime.stop_pod("vf-pod").unwrap();
    wait_back();
    shell(&format!("umount {NAMESPACE}"));

    // With nothing to keep the namespace, the kernel returns the link under the pod's name.
    start_pod();
    host.kill();
    runtime.stop_pod("vf-pod").unwrap();
    shell(&format!(
        "umount {NAMESPACE} {}/plugins/wasdra.links/*.netns",
        node.kubelet_dir().display()
    ));
    wait_until("the kernel to return the link", || {
        state().is_some_and(|state| state.contains("net1"))
    });
    host.restart();
    wait_back();
    node.unprepare(SRIOV, &claim).unwrap();
    assert_eq!(node.api.device_names(SRIOV).len(), 1);

    drop(host);
    fs::write(format!("/sys/bus/pci/devices/{CARD}/sriov_numvfs"), "0").unwrap();
    fs::write(card_flags, "0x1002").unwrap();
}
