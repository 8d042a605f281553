//! The image and the chart on two real kubelets. The steps share one cluster and one release.

mod admission;
mod cluster_wide;
mod fleet;
mod nri;
mod release;
mod rollout;
mod sidecar;
mod trust;

use std::collections::BTreeSet;
use std::fs::File;

use serde_json::{Value, json};
use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::repository;
use wasdra_harness::{Claim, Node, Pod, wait_for, wait_until};

use self::release::{Images, Release};

const SIM: &str = "sim.wasdra.local";
const HOSTDEV: &str = "hostdev.wasdra.local";
const SCRATCH: &str = "scratch.example.com";
const RACK: &str = "rack.example.com";

#[test]
fn the_chart_serves_two_nodes_from_install_to_uninstall() {
    let images = Images::build();
    let first = Node::options().second_kubelet().start();
    let nodes = [first.clone(), first.second()];
    images.import(&first);

    let release = Release::install(&first);
    a_default_install_gives_a_pod_a_simulated_device(&release, &nodes[0]);
    a_new_image_rolls_out_with_no_gap(&release, &nodes);
    a_pod_opens_dev_fuse(&nodes[0]);
    a_guest_added_to_the_image_serves_a_pod(&nodes[1]);
    a_shared_pool_serves_both_nodes(&nodes);
    admission::each_account_is_confined(&release, &nodes);
    cluster_wide::a_fault_on_one_node_is_explained_and_leaves_the_other_alone(&nodes);
    cluster_wide::a_scenario_runs_on_real_nodes_and_its_faults_end_when_it_is_killed(&nodes);
    cluster_wide::a_module_reaches_every_node_that_answers(&nodes);
    a_policy_is_loaded_from_standard_input(&release, &nodes[1]);
    new_settings_and_a_policy_restart_no_pod(&release, &nodes[0]);
    uninstalling_removes_every_slice(&release, &first);
    fleet::a_fleet_serves_a_pod_and_goes_with_its_release(&first);
    the_rendered_manifest_works_without_helm(&first);
}

/// Everything that the chart can run, from the image with one more guest.
fn full_values() -> Value {
    let fuse = json!({"name": "fuse", "groups": [{"paths": [{"path": "/dev/fuse"}]}]});
    let rack =
        json!({"name": "rack", "allNodes": true, "devices": [{"prefix": "fpga", "count": 2}]});
    json!({
        "image": {"tag": "extended"},
        "allowFaults": true,
        "labels": {"target": "node"},
        "publisher": {"enabled": true},
        "drivers": [
            {"module": "builtin:sim"},
            {"module": "builtin:sim", "name": RACK, "settings": {"pools": [rack]}},
            {"module": "builtin:hostdev", "settings": {"devices": [fuse]}},
            {"module": "builtin:features"},
            {"module": "/guests/scratch.wasm", "name": SCRATCH, "grants": {
                "write": ["/var/lib/scratch"],
                "mounts": [{"path": "/var/lib/scratch/*", "writable": true}],
            }},
        ],
    })
}

/// Creates a pod on `node` with one device of `class`.
fn create_user(node: &Node, name: &str, class: &str) {
    node.create_claim(Claim::new(name).request("device", class));
    node.create(Pod::new(name).claim(name).on(&node.name()));
}

fn run_user(node: &Node, name: &str, class: &str) {
    create_user(node, name, class);
    node.wait_running(name);
}

fn remove_user(node: &Node, name: &str) {
    node.delete_pod(name);
    node.wait_gone(name);
    node.delete(&node.claim_path(name));
}

fn wait_for_failure(node: &Node, pod: &str, message: &str) {
    wait_until(&format!("{pod} fails with {message:?}"), || {
        node.prepare_failures(pod)
            .iter()
            .any(|event| event.contains(message))
    });
}

fn uids(objects: &[Value]) -> BTreeSet<String> {
    (objects
        .iter()
        .map(|object| object["metadata"]["uid"].to_string()))
    .collect()
}

fn a_default_install_gives_a_pod_a_simulated_device(release: &Release, node: &Node) {
    assert_eq!(node.devices(SIM).len(), 16, "a ready pod has published");
    run_user(node, "first", SIM);
    assert_eq!(node.env("first")["SIM_DEVICE_GPU_0"], "gpu-0");

    let metrics = release.metrics(node);
    let prepared = format!("wasdra_prepared_claims{{driver=\"{SIM}\"}} 1");
    assert!(metrics.contains(&prepared), "{metrics}");

    let compiled = node
        .command("find")
        .args([
            "/var/lib/kubelet/plugins/wasdra.cache",
            "-type",
            "f",
            "-size",
            "+4k",
        ])
        .read();
    assert_eq!(
        compiled.unwrap(),
        "",
        "a bundled guest was compiled at start"
    );

    let refusal = release
        .exec(node, &["fault", "add", "prepare", "--hold"])
        .read();
    assert!(refusal.unwrap_err().to_string().contains("--allow-faults"));
}

fn a_new_image_rolls_out_with_no_gap(release: &Release, nodes: &[Node; 2]) {
    let slices = uids(&nodes[0].slices(SIM));
    let old_pods = uids(&release.pods("node"));
    release.upgrade(&full_values());

    let mut surged = false;
    for (round, node) in nodes.iter().cycle().enumerate() {
        let name = format!("meanwhile-{round}");
        create_user(node, &name, SIM);
        wait_until(&format!("{name} runs"), || {
            surged |= release.pods("node").len() > nodes.len();
            node.phase(&name) == "Running"
        });
        assert_eq!(node.prepare_failures(&name), [""; 0]);
        remove_user(node, &name);
        if uids(&release.pods("node")).is_disjoint(&old_pods) || round == 60 {
            break;
        }
    }
    release.wait_ready();
    assert!(surged, "no node ever had two pods");
    assert_eq!(
        uids(&nodes[0].slices(SIM)),
        slices,
        "the slices were made anew"
    );
    remove_user(&nodes[0], "first");
    wait_until("the new pod unprepares what the old one prepared", || {
        nodes[0].cdi_files().is_empty()
    });
}

fn a_pod_opens_dev_fuse(node: &Node) {
    run_user(node, "fuse", HOSTDEV);
    node.exec("fuse", "test -c /dev/fuse && exec 3<>/dev/fuse");
    remove_user(node, "fuse");
}

fn a_guest_added_to_the_image_serves_a_pod(node: &Node) {
    node.create_claim(Claim::new("scratch").request("device", SCRATCH));
    let pod = Pod::new("scratch").claim("scratch").on(&node.name());
    node.create(pod.spec("securityContext", json!({"runAsUser": 1000})));
    node.wait_running("scratch");
    // Root needs a capability to empty another user's folder.
    node.exec("scratch", "mkdir /scratch/a && echo note >/scratch/a/file");
    assert_eq!(node.list("/var/lib/scratch").len(), 1);
    remove_user(node, "scratch");
    wait_until("the guest removes its folder", || {
        node.list("/var/lib/scratch").is_empty()
    });
}

fn a_shared_pool_serves_both_nodes(nodes: &[Node; 2]) {
    nodes[0].wait_devices(RACK, 2);
    let devices = nodes.each_ref().map(|node| {
        let name = format!("rack-{}", node.name());
        run_user(node, &name, RACK);
        (node.env(&name).into_keys())
            .find(|key| key.starts_with("SIM_DEVICE_FPGA"))
            .unwrap()
    });
    assert_eq!(devices, ["SIM_DEVICE_FPGA_0", "SIM_DEVICE_FPGA_1"]);
    for node in nodes {
        remove_user(node, &format!("rack-{}", node.name()));
    }
}

fn failing_prepare(message: &str) -> Value {
    json!({"rules": [{"point": "prepare", "error": message}]})
}

fn a_policy_is_loaded_from_standard_input(release: &Release, node: &Node) {
    let settings = failing_prepare("from stdin").to_string();
    let module = File::open(repository().join("host/builtin/rules.wasm")).unwrap();
    let mut load = release.exec(node, &["policy", "load", "-", "--settings-json", &settings]);
    load.stdin(module).run().unwrap();
    create_user(node, "piped", SIM);
    wait_for_failure(node, "piped", "from stdin");

    release.wasdra(node, &["policy", "clear"]);
    node.wait_running("piped");
    remove_user(node, "piped");
}

fn new_settings_and_a_policy_restart_no_pod(release: &Release, node: &Node) {
    let containers = || {
        let pods = release.pods("node");
        let ids = pods
            .iter()
            .map(|pod| pod["status"]["containerStatuses"][0]["containerID"].to_string());
        ids.collect::<BTreeSet<_>>()
    };
    let before = containers();
    let mut values = full_values();
    values["drivers"][0]["settings"] = json!({"count": 3});
    values["policy"] = json!({"module": "builtin:rules", "settings": failing_prepare("from helm")});
    release.upgrade(&values);

    node.wait_devices(SIM, 6);
    wait_for("the policy is loaded", || {
        release.wasdra(node, &["fault", "list"]).find("from helm")
    });
    create_user(node, "governed", SIM);
    wait_for_failure(node, "governed", "from helm");
    remove_user(node, "governed");
    assert_eq!(containers(), before);
}

fn uninstalling_removes_every_slice(release: &Release, node: &Node) {
    release.uninstall();
    assert_eq!(
        node.slices(RACK)
            .iter()
            .filter(|slice| slice["spec"]["allNodes"] == true)
            .count(),
        0
    );
    let all = format!("/apis/{}/resourceslices", node.resource_api());
    wait_until("the kubelets remove their nodes' slices", || {
        node.items(&all).is_empty()
    });
    let roles = node.kubectl([
        "get",
        "clusterroles",
        "--selector=app.kubernetes.io/name=wasdra",
        "-oname",
    ]);
    assert_eq!(roles, "");
}

fn the_rendered_manifest_works_without_helm(node: &Node) {
    node.kubectl(["apply", "--filename", "deploy/wasdra.yaml"]);
    node.wait_devices(SIM, 16);
    run_user(node, "without-helm", SIM);
}
