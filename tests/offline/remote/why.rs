//! `wasdra why`.

use serde_json::{Value, json};

use super::{Cluster, assert_has, column};
use crate::support::host::{SIM, block_on, succeed, wait_until};

fn put_pod(cluster: &Cluster, name: &str, spec: Value, status: Value) {
    let metadata = json!({"namespace": "default", "name": name, "uid": format!("{name}-uid")});
    let pod = json!({"metadata": metadata, "spec": spec, "status": status});
    cluster.api().put("pods", pod);
}

fn using(claim: &str) -> Value {
    json!({"resourceClaims": [{"name": "mine", "resourceClaimName": claim}]})
}

fn put_class(cluster: &Cluster, name: &str, driver: &str) {
    let selector = json!({"cel": {"expression": format!("device.driver == '{driver}'")}});
    let class = json!({"metadata": {"name": name}, "spec": {"selectors": [selector]}});
    cluster.api().put("deviceclasses", class);
}

/// Explains an unbound pod whose claim has this one request.
fn why_waiting(cluster: &Cluster, mut request: Value) -> String {
    request["name"] = "gpu".into();
    let metadata = json!({"namespace": "default", "name": "wanted"});
    let claim = json!({"metadata": metadata, "spec": {"devices": {"requests": [request]}}});
    cluster.api().put("resourceclaims", claim);
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes"});
    put_pod(
        cluster,
        "waiting",
        using("wanted"),
        json!({"conditions": [refused]}),
    );
    cluster.cli("why pod/waiting")
}

#[test]
fn an_unbound_pod_is_told_which_devices_are_held_tainted_or_absent() {
    let cluster = Cluster::start(1);
    put_class(&cluster, "gpus", SIM);
    cluster.api().add_claim(
        "greedy",
        SIM,
        &["gpu-0", "gpu-1", "gpu-2", "gpu-3", "gpu-4"],
    );
    cluster.cli("fault add device --id off-bus --device gpu-5 --vanish");
    cluster.cli("fault add device --device gpu-6 --taint example.com/hot=true:NoSchedule");
    wait_until("the faults to be published", || {
        json!(cluster.api().slices())
            .to_string()
            .contains("example.com/hot")
    });
    let two = json!({"deviceClassName": "gpus", "count": 2});
    assert_has(
        &why_waiting(&cluster, json!({ "exactly": two })),
        &[
            "Pod default/waiting is Pending, on no node yet.",
            "Request gpu of claim wanted needs 2 of gpus",
            "8 devices: 1 absent, 1 tainted, 1 free, 5 held. No node has more than 1 free.",
            "The scheduler says Unschedulable: 0/1 nodes",
            "the fault off-bus is active",
            "where device.driver == 'sim.wasdra.local'",
            "gpu-4 held by claim default/greedy of pod greedy-pod",
            "gpu-5 absent the device has vanished",
            "gpu-6 tainted example.com/hot=true:NoSchedule",
        ],
    );

    // This is also how v1beta1 spells a request.
    let mut tolerant = two;
    tolerant["tolerations"] = json!([{"key": "example.com/hot", "operator": "Exists"}]);
    assert_has(
        &why_waiting(&cluster, tolerant.clone()),
        &["has 2 free devices to choose from"],
    );
    let taint = json!({"key": "drained", "effect": "NoExecute"});
    let rule = json!({"deviceSelector": {"device": "gpu-7"}, "taint": taint});
    cluster.api().put(
        "devicetaintrules",
        json!({"metadata": {"name": "r"}, "spec": rule}),
    );
    assert_has(
        &why_waiting(&cluster, tolerant),
        &["gpu-7 tainted drained:NoExecute"],
    );

    put_class(&cluster, "nics", "nic.example.com");
    let choices =
        json!([{"name": "a", "deviceClassName": "typo"}, {"name": "b", "deviceClassName": "nics"}]);
    assert_has(
        &why_waiting(&cluster, json!({ "firstAvailable": choices })),
        &[
            "gpu/a of claim wanted names the DeviceClass typo, which does not exist",
            "gpu/b of claim wanted needs nics, but no ResourceSlice offers a device of nic.example.com",
        ],
    );

    let part = |name| {
        let needs = json!({"counterSet": "card", "counters": {"memory": {"value": "30Gi"}}});
        json!({"name": name, "consumesCounters": [needs]})
    };
    let counters = json!([{"name": "card", "counters": {"memory": {"value": "40Gi"}}}]);
    cluster.api().put("resourceslices", json!({"metadata": {"name": "nics"}, "spec": {
        "driver": "nic.example.com", "nodeName": "node1", "pool": {"name": "node1", "generation": 1},
        "sharedCounters": counters, "devices": [part("whole"), part("most")],
    }}));
    cluster
        .api()
        .add_claim("first", "nic.example.com", &["whole"]);
    let nic = json!({"deviceClassName": "nics"});
    assert_has(
        &why_waiting(&cluster, nic.clone()),
        &["2 devices: 1 overlapped, 1 held"],
    );

    cluster.api().fail("GET", "resourceslices", 403, 100);
    let blind = why_waiting(&cluster, nic);
    assert_has(&blind, &["Could not be read\n cannot list resourceslices"]);
    assert!(!blind.contains("no ResourceSlice"), "{blind}");
}

#[test]
fn a_request_for_all_and_requests_that_fit_only_alone_are_explained() {
    let cluster = Cluster::start(1);
    put_class(&cluster, "gpus", SIM);
    cluster.api().add_claim("greedy", SIM, &["gpu-0"]);
    cluster.nodes[0].wait_devices(SIM, 8);
    let all = json!({"exactly": {"deviceClassName": "gpus", "allocationMode": "All"}});
    assert_has(
        &why_waiting(&cluster, all),
        &["no node has all of them free", "7 free, 1 held"],
    );

    let four = |name| json!({"name": name, "exactly": {"deviceClassName": "gpus", "count": 4}});
    let metadata = json!({"namespace": "default", "name": "wanted"});
    let spec = json!({"devices": {"requests": [four("a"), four("b")]}});
    (cluster.api()).put(
        "resourceclaims",
        json!({"metadata": metadata, "spec": spec}),
    );
    assert_has(
        &cluster.cli("why pod/waiting"),
        &["together need 8 devices of sim.wasdra.local, but no node has more than 7"],
    );
}

#[test]
fn a_bound_pod_is_told_what_its_node_does_with_its_claim() {
    let mut cluster = Cluster::start(1);
    let bound = |claim| {
        let mut spec = using(claim);
        spec["nodeName"] = "node1".into();
        spec
    };
    put_pod(&cluster, "a-pod", bound("a"), json!({"phase": "Pending"}));
    cluster.api().put("events", json!({
        "metadata": {"namespace": "default", "name": "e"}, "involvedObject": {"uid": "a-pod-uid"},
        "type": "Warning", "reason": "FailedPrepareDynamicResources", "message": "it \u{1b}[2Jfailed",
    }));
    cluster.cli("fault add prepare --id mine --error no-memory");
    cluster.prepare(0, "a").unwrap_err();
    assert_has(
        &cluster.cli("why a-pod"),
        &[
            "On node1, prepare of claim a by sim.wasdra.local fails: no-memory (injected by the fault mine)",
            r"FailedPrepareDynamicResources: it \u{1b}[2Jfailed",
            "gpu-0 allocated",
        ],
    );
    cluster.cli("fault clear");

    put_pod(&cluster, "b-pod", bound("b"), json!({"phase": "Pending"}));
    cluster.cli("fault add prepare --hold");
    cluster.cli("fault add device --device gpu-1 --vanish");
    let (client, claim) = (
        cluster.nodes[0].dra(SIM),
        cluster.nodes[0].claim("b", SIM, &["gpu-1"]),
    );
    let call = std::thread::spawn(move || block_on(client.prepare_one(&claim)));
    cluster.cli("calls --wait --outcome held");
    // Without --cluster, the local socket answers for its node.
    let mut local =
        cluster.hosts[0].command(&["why", "pod/b-pod", "-n", "default", "--kubeconfig"]);
    assert_has(
        &succeed(local.arg(cluster.api().kubeconfig())),
        &[
            "prepare of claim b by sim.wasdra.local has been held for",
            "The device node1/gpu-1 of claim b is absent: the device has vanished",
        ],
    );
    cluster.cli("fault clear");
    call.join().unwrap().ok();

    put_pod(&cluster, "b-pod", bound("b"), json!({"phase": "Running"}));
    let report = cluster.json("why b-pod");
    assert_eq!(report["reasons"], json!(["The pod is not stuck."]));
    assert_eq!(column(&report["claims"], "state"), json!(["allocated"]));

    cluster.api().add_claim("c", "other.example.com", &["x"]);
    put_pod(&cluster, "c-pod", bound("c"), json!({"phase": "Pending"}));
    assert_has(
        &cluster.cli("why c-pod"),
        &["No wasdra process on node1 runs the driver other.example.com."],
    );
    cluster.hosts[0].kill();
    assert_has(
        &cluster.cli("why a-pod"),
        &["The wasdra process on node1 does not answer"],
    );
}

#[test]
fn a_missing_pod_claim_or_template_is_named() {
    let cluster = Cluster::start(1);
    cluster
        .run("why pod/absent")
        .assert_fails(&["there is no pod absent in the namespace default"]);
    cluster.run("why node/a").assert_fails(&["is no pod"]);
    let spec = json!({"nodeSelector": {"pool": "z"}, "resourceClaims": [
        {"name": "a", "resourceClaimName": "typo"},
        {"name": "b", "resourceClaimTemplateName": "gone"},
    ]});
    put_pod(&cluster, "lost", spec, json!({}));
    assert_eq!(
        cluster.json("why lost")["reasons"],
        json!([
            "The ResourceClaim typo does not exist.",
            "The ResourceClaimTemplate gone does not exist.",
            "No node has the labels of the pod's nodeSelector, pool=z.",
        ])
    );
}
