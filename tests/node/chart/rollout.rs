//! A failed rollout, a canary and its way back, on two real kubelets on which pods keep starting.
//! The steps share one release, on an API server that limits system priority classes as GKE's does.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};
use wasdra_harness::command::CommandExt;
use wasdra_harness::{Component, Node, Pod, wait_until};

use super::release::{Images, Release};
use super::{SIM, remove_user, run_user, uids};

const PLUGIN: &str = "plugin.example.com";
const LATE_NODE: &str = "/run/vendor/root/dev/accel0";

#[test]
fn a_rollout_stops_at_a_bad_config_and_a_canary_comes_and_goes_while_pods_keep_starting() {
    let images = Images::build();
    let admission = tempfile::NamedTempFile::new().unwrap();
    fs::write(&admission, limited_priority_classes().to_string()).unwrap();
    let flag = format!(
        "--admission-control-config-file={}",
        admission.path().display()
    );
    let first = (Node::options()
        .second_kubelet()
        .arg(Component::ApiServer, &flag))
    .start();
    let nodes = [first.clone(), first.second()];
    images.import(&first);
    let release = Release::install_with(&first, &values(json!({})));

    while_pods_keep_starting(&nodes, || {
        a_bad_config_stops_at_the_first_node(&release, &nodes);
        a_canary_rolls_out_and_follows_labels(&release, &nodes);
    });
    a_pod_outlives_the_config_map_that_a_rollback_deletes(&release, &nodes);
    while_pods_keep_starting(&nodes, || a_rollback_ends_the_canary(&nodes));
    the_device_plugin_serves_from_the_last_pod(&nodes);
    a_node_in_a_late_mount_reaches_a_pod_through_its_kinds_class(&nodes[1]);

    release.uninstall();
    assert_eq!(release.config_maps(), BTreeSet::new());
}

fn limited_priority_classes() -> Value {
    let scope =
        json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]});
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
        }}],
    })
}

/// Two DRA drivers and a device plugin. `keys` go into the entry of the simulator.
fn values(keys: Value) -> Value {
    let mut sim = json!({"module": "builtin:sim", "settings": {"count": 4}});
    (sim.as_object_mut().unwrap()).extend(keys.as_object().unwrap().clone());
    let accel = json!({"name": "accel", "groups": [{"paths": [{"path": LATE_NODE}]}]});
    json!({
        "image": {"tag": "dev"},
        "rollingUpdate": {"onConfigChange": "roll"},
        "drivers": [
            sim,
            {"module": "builtin:sim", "name": PLUGIN, "api": "device-plugin"},
            {"module": "builtin:hostdev", "kindClasses": true, "settings": {"rescanSeconds": 1, "devices": [accel]}},
        ],
    })
}

/// Starts and ends one pod after another on each node for as long as `steps` run.
pub fn while_pods_keep_starting(nodes: &[Node; 2], steps: impl FnOnce()) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    let keep_starting = |node: &Node| {
        for round in 1.. {
            let name = format!("meanwhile-{}-{round}", node.name());
            run_user(node, &name, SIM);
            assert_eq!(node.prepare_failures(&name), [""; 0]);
            remove_user(node, &name);
            if is_over.load(Ordering::SeqCst) {
                return eprintln!("{round} pods started on {}", node.name());
            }
        }
    };
    thread::scope(|scope| {
        let _even_after_a_panic = SetOnDrop(&is_over);
        for node in nodes {
            scope.spawn(|| keep_starting(node));
        }
        steps();
    });
}

#[track_caller]
fn wait_counts(nodes: &[Node; 2], counts: [usize; 2]) {
    wait_until(&format!("the nodes offer {counts:?} devices"), || {
        let slices = nodes[0].slices(SIM);
        let offered = |node: &Node| {
            let own = slices
                .iter()
                .filter(|slice| slice["spec"]["nodeName"] == node.name());
            own.filter_map(|slice| slice["spec"]["devices"].as_array())
                .map(Vec::len)
                .sum::<usize>()
        };
        nodes.each_ref().map(offered) == counts
    });
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0]["ready"] == true
}

/// Ends the host's container in a node's only pod, and waits until the kubelet has brought it back.
fn restart_host(release: &Release, node: &Node) {
    let name = release.pod(node);
    let status = || node.pod(&name).unwrap()["status"]["containerStatuses"][0].take();
    let before = status();
    let id = before["containerID"].as_str().unwrap();
    node.ctr(["tasks", "kill", id.trim_start_matches("containerd://")]);
    wait_until("the container is back", || {
        let now = status();
        now["restartCount"] != before["restartCount"] && now["ready"] == true
    });
}

fn a_bad_config_stops_at_the_first_node(release: &Release, nodes: &[Node; 2]) {
    let (good_pods, good_maps) = (uids(&release.pods("node")), release.config_maps());
    let bad = values(json!({"settings": {"cuont": 2}}));
    let error = release.upgrade_and_wait(&bad, "20s").unwrap_err();
    assert!(error.to_string().contains("not ready"), "{error}");

    wait_until("a node reports why", || {
        let mut events = nodes.iter().flat_map(|node| node.events(&node.name()));
        events.any(|event| event.contains("LoadFailed") && event.contains("cuont"))
    });
    let (ready, stuck): (Vec<_>, Vec<_>) = release.pods("node").into_iter().partition(is_ready);
    assert_eq!((uids(&ready), stuck.len()), (good_pods.clone(), 1));
    let pod = nodes[0].pod_path(stuck[0]["metadata"]["name"].as_str().unwrap());
    wait_until("only the config keeps the new pod from being ready", || {
        let (_, reasons) = nodes[0].request("GET", &format!("{pod}:8080/proxy/readyz"), None);
        reasons.trim() == "builtin:sim did not load"
    });
    assert!(release.config_maps().is_superset(&good_maps));
    wait_counts(nodes, [4, 4]);

    nodes[0].helm(["rollback", "wasdra", "--wait"]);
    wait_until("only the good pods are left", || {
        uids(&release.pods("node")) == good_pods
    });
    assert_eq!(release.config_maps(), good_maps);
}

fn canary() -> Value {
    values(json!({"overrides": [
        {"nodeSelector": {"pool": "b"}, "settings": {"count": 5}},
        {"nodeSelector": {"pool": "broken"}, "settings": {"cuont": 5}},
        // The names node1 and node2 hash to 15 and 50.
        {"percent": 20, "settings": {"count": 6}},
    ]}))
}

fn a_canary_rolls_out_and_follows_labels(release: &Release, nodes: &[Node; 2]) {
    let slices = uids(&nodes[0].slices(SIM));
    release.upgrade_and_wait(&canary(), "6m").unwrap();
    wait_counts(nodes, [6, 4]);

    let second = &nodes[1];
    let label = |label| second.kubectl(["label", "--overwrite", "node", &second.name(), label]);
    label("pool=b");
    wait_counts(nodes, [6, 5]);
    label("pool=broken");
    wait_until("the node keeps its last good version", || {
        let events = second.events(&second.name());
        events
            .iter()
            .any(|event| event.contains("overrides[1]") && event.contains("last good"))
    });
    wait_counts(nodes, [6, 5]);
    label("pool-");
    wait_counts(nodes, [6, 4]);
    assert_eq!(
        uids(&nodes[0].slices(SIM)),
        slices,
        "the slices were made anew"
    );
}

/// A rollback renders nothing anew, so it deletes the ConfigMap of the pods that it is to replace.
fn a_pod_outlives_the_config_map_that_a_rollback_deletes(release: &Release, nodes: &[Node; 2]) {
    let (node, name) = (&nodes[0], release.pod(&nodes[0]));
    let pod = node.pod(&name).unwrap();
    let map = pod["spec"]["volumes"][0]["configMap"]["name"]
        .as_str()
        .unwrap();
    node.kubectl(["delete", "configmap", map]);
    wait_until("the kubelet empties the volume", || {
        node.kubectl(["logs", &name])
            .contains("its copy stays in force")
    });
    restart_host(release, node);
    wait_counts(nodes, [6, 4]);
}

fn a_rollback_ends_the_canary(nodes: &[Node; 2]) {
    nodes[0].helm(["rollback", "wasdra", "1", "--wait", "--timeout=6m"]);
    wait_counts(nodes, [4, 4]);
}

fn the_device_plugin_serves_from_the_last_pod(nodes: &[Node; 2]) {
    let resource = format!("{PLUGIN}/gpu");
    for node in nodes {
        let name = format!("plugged-{}", node.name());
        wait_until("the Node offers the resource", || {
            node.object()["status"]["allocatable"][&resource] == "8"
        });
        node.create(Pod::new(&name).limit(&resource, 1).on(&node.name()));
        node.wait_running(&name);
    }
}

/// As a vendor's driver container does, long after the host has started.
fn a_node_in_a_late_mount_reaches_a_pod_through_its_kinds_class(node: &Node) {
    let script = format!(
        "mkdir -p /run/vendor/root && mount -t tmpfs tmpfs /run/vendor/root && \
         mkdir /run/vendor/root/dev && mknod {LATE_NODE} c 1 5"
    );
    node.command("sh").args(["-c", &script]).run().unwrap();
    run_user(node, "late", "accel.hostdev.wasdra.local");
    node.exec("late", &format!("test -c {LATE_NODE}"));
}
