//! Upgrades, full disks and lost claims.

use std::time::Duration;

use serde_json::json;
use wasdra_harness::{Claim, Host, Node, Pod, holds_for, test_guest, wait_until};

fn start_pod(node: &Node, driver: &str, name: &str) -> String {
    let uid = node.create_claim(Claim::new(name).request("r", driver));
    node.create(Pod::new(name).claim(name));
    uid
}

#[test]
fn pods_keep_starting_through_a_rolling_update_of_a_driver_with_the_longest_name() {
    let node = Node::shared();
    let short = node.unique("roll");
    let driver = format!("{}.{short}", "x".repeat(62 - short.len()));
    let start = |uid: &str, count: usize| -> Host {
        let settings = json!({"count": count}).to_string();
        node.host([
            "--module",
            "builtin:sim",
            "--driver-name",
            &driver,
            "--pod-uid",
            uid,
            "--settings-json",
            &settings,
        ])
        .start()
    };
    node.create_device_class(&driver);
    let mut old = start("0b5e1c2a-0000-4000-8000-00000000000a", 8);
    node.wait_devices(&driver, 8);
    let slice = node.slices(&driver)[0]["metadata"]["uid"].clone();

    // Each step begins with pods on their way up.
    let pods: Vec<_> = (0..7).map(|n| format!("p{n}")).collect();
    let launch = |names: &[String]| {
        names
            .iter()
            .map(|name| start_pod(&node, &driver, name))
            .collect::<Vec<_>>()
    };
    let mut uids = launch(&pods[..1]);
    node.wait_running("p0");
    uids.extend(launch(&pods[1..3]));
    let new = start("0b5e1c2a-0000-4000-8000-00000000000b", 9);
    node.wait_devices(&driver, 9);
    uids.extend(launch(&pods[3..5]));
    assert!(old.stop().success());
    uids.extend(launch(&pods[5..]));

    for pod in &pods {
        node.wait_running(pod);
        assert_eq!(node.prepare_failures(pod), [""; 0]);
    }
    assert_eq!(
        node.slices(&driver)[0]["metadata"]["uid"],
        slice,
        "the slice was made anew"
    );
    assert!(old.log().contains("prepared") && new.log().contains("prepared"));
    pods.iter().for_each(|pod| node.force_delete_pod(pod));
    wait_until("every CDI file to go", || {
        let files = node.list("/var/run/cdi").join(" ");
        !uids.iter().any(|uid| files.contains(uid))
    });
}

#[test]
fn a_full_disk_fails_the_prepare_before_the_guest_changes_anything() {
    let node = Node::shared();
    let driver = node.unique("full");
    let state = format!("/var/lib/kubelet/plugins/{driver}");
    let shell = |script: String| {
        assert!(
            node.command("sh")
                .args(["-c", &script])
                .status()
                .unwrap()
                .success()
        )
    };
    shell(format!(
        "mkdir -p {state} && mount -t tmpfs -o size=4m tmpfs {state}"
    ));
    let root = node.scratch().join("full-disk-root");
    std::fs::create_dir_all(root.join("data")).unwrap();
    let grants = json!({"write": ["/data"]});
    let settings = json!({"grants": grants, "needsUnprepare": true, "edits": {"env": {"A": "1"}},
        "prepare": [{"makeDir": "/data/{uid}"}], "unprepare": [{"remove": "/data/{uid}"}]});
    let _host = (node.host([
        "--driver-name",
        &driver,
        "--settings-json",
        &settings.to_string(),
    ]))
    .args([
        "--grants",
        &node.write("full-disk-grants.json", grants.to_string()),
    ])
    .env("WASDRA_MODULE", test_guest("misbehave"))
    .env("WASDRA_HOST_ROOT", &root)
    .start();
    node.create_device_class(&driver);
    shell(format!(
        "! dd if=/dev/zero of={state}/filler bs=4k 2>/dev/null"
    ));

    let uid = start_pod(&node, &driver, "p");
    wait_until("the error", || {
        node.prepare_failures("p")
            .concat()
            .contains("No space left")
    });
    assert!(!root.join("data").join(&uid).exists());
    shell(format!("rm {state}/filler"));
    node.wait_running("p");
    assert!(root.join("data").join(&uid).exists());
    node.force_delete_pod("p");
    wait_until("the unprepare", || !root.join("data").join(&uid).exists());
}

#[test]
fn a_claim_is_released_once_its_pod_is_gone_if_no_unprepare_gets_through() {
    let node = Node::shared();
    let driver = node.unique("lost");
    let host = node
        .host([
            "--module",
            "builtin:sim",
            "--driver-name",
            &driver,
            "--allow-faults",
            "--release-after",
            "1s",
        ])
        .start();
    host.cli(["fault", "add", "unprepare", "--rpc-error", "never arrives"]);
    node.create_device_class(&driver);
    let uid = start_pod(&node, &driver, "p");
    node.wait_running("p");
    let has_cdi_file = || {
        node.list("/var/run/cdi")
            .iter()
            .any(|name| name.contains(&uid))
    };
    holds_for(
        Duration::from_secs(3),
        "a claim in use to stay",
        has_cdi_file,
    );
    let refusal = host.command(["release", &uid]).output().unwrap();
    assert!(
        String::from_utf8_lossy(&refusal.stderr).contains("still lists pod"),
        "{refusal:?}"
    );

    node.force_delete_pod("p");
    wait_until("the release", || !has_cdi_file());
    assert!(host.log().contains("never unprepared"));
    host.cli(["fault", "clear"]);
}
