//! The life of a fleet's Nodes. The steps share one cluster. The fleet has only the rights that the
//! chart gives it, and the API server answers 429 whenever it has more than a few requests open.

use serde_json::{Value, json};
use wasdra_harness::{Host, Node, wait_for, wait_until};

use super::{RUN_FOR, SIM, device_counts, items, selected, text, user};

const NODES: &str = "/api/v1/nodes";
const OWN: &str = "?labelSelector=wasdra.local/fleet";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const COUNT: usize = 10;

#[test]
fn a_fleet_makes_serves_and_removes_its_nodes_with_the_charts_rights_and_under_429() {
    let cluster = Node::start();
    cluster.create_device_class(SIM);
    let kubeconfig = account_from_the_chart(&cluster, "made", "fleet.nodes=1");
    throttle(&cluster, "made-wasdra-fleet");
    let config = cluster.write("config.json", config(2));
    let fleet = |nodes: usize| {
        let flags = [
            "--kubeconfig",
            &kubeconfig,
            "--config",
            &config,
            "--allow-faults",
        ];
        cluster
            .fleet(flags)
            .args(["--node-pool", "2:pool=big", "--node-pool", "1:pool=small"])
            .args(["--nodes", &nodes.to_string()])
    };

    let foreign = json!({"name": "fleet-3", "labels": {"wasdra.local/fleet": "fleet"}});
    cluster.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": foreign}));
    let mut refused = fleet(COUNT).spawn();
    assert!(!refused.wait().success());
    assert!(
        refused
            .log()
            .contains("a Node fleet-3 that this fleet did not make")
    );
    assert_eq!(own_nodes(&cluster), ["fleet-3"]);
    cluster.delete(&format!("{NODES}/fleet-3"));

    let mut first = fleet(COUNT).start();
    let mut namesake = fleet(COUNT).spawn();
    the_nodes_are_ready_and_have_mixed_hardware(&cluster);
    a_pod_runs_for_its_time(&cluster, &first);
    a_fault_and_a_crash_hit_only_their_node(&cluster, &first);
    what_others_undo_is_put_back(&cluster);
    cluster.write("config.json", self::config(3));
    wait_until("a new config reaches every node", || {
        device_counts(&cluster) == hardware(COUNT, 3)
    });
    assert!(!namesake.wait().success());
    assert!(
        namesake
            .log()
            .contains("a fleet named fleet is running already")
    );
    assert_eq!(own_nodes(&cluster).len(), COUNT);
    assert!(refusals(&cluster) > 0.0, "the server never answered 429");

    first.kill();
    let mut second = fleet(4).start();
    assert_eq!(
        own_nodes(&cluster),
        ["fleet-0", "fleet-1", "fleet-2", "fleet-3"]
    );
    assert_eq!(device_counts(&cluster), hardware(4, 3));
    assert!(cluster.pod("stays").is_none(), "a pod outlived its node");

    assert!(second.stop().success());
    assert_eq!(own_nodes(&cluster), [""; 0]);
    assert_eq!(device_counts(&cluster), []);
    assert_eq!(names(&cluster.items(LEASES)), [cluster.name()]);

    let kubeconfig = account_from_the_chart(
        &cluster,
        "chosen",
        "fleet.name=chosen,fleet.nodeSelector=kubernetes.io/os",
    );
    selected::nodes_are_served_as_they_come_and_go(&cluster, &kubeconfig);
}

fn config(count: usize) -> String {
    let overrides = json!([{"nodeSelector": {"pool": "big"}, "settings": {"count": 5}},
                           {"nodeSelector": {"pool": "small"}, "settings": {"count": 1}}]);
    json!({"drivers": [{"module": "builtin:sim", "settings": {"count": count}, "overrides": overrides}]}).to_string()
}

fn hardware(nodes: usize, count: usize) -> Vec<(String, usize)> {
    let counts = [5, 5, 1].into_iter().chain(std::iter::repeat(count));
    (0..nodes)
        .map(|index| format!("fleet-{index}"))
        .zip(counts)
        .collect()
}

/// Applies all of the fleet's objects but its Deployment, and gives a kubeconfig for its account.
fn account_from_the_chart(cluster: &Node, release: &str, value: &str) -> String {
    let template = [
        "template",
        release,
        "deploy/chart",
        "--show-only",
        "templates/fleet.yaml",
    ];
    let yaml =
        cluster.helm(
            template
                .iter()
                .chain(&["--set", "fleet.enabled=true", "--set", value]),
        );
    let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    for object in objects {
        if object["kind"] == "Deployment" {
            let path = "/apis/apps/v1/namespaces/default/deployments?dryRun=All";
            let (status, answer) = cluster.request("POST", path, Some(&object));
            assert_eq!(status, 201, "{answer}");
        } else {
            cluster.create(object);
        }
    }
    cluster.kubeconfig_for(&cluster.kubectl([
        "create",
        "token",
        &format!("{release}-wasdra-fleet"),
    ]))
}

fn throttle(cluster: &Node, account: &str) {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": "narrow"}, "spec": spec});
    let limited = json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    cluster.create(object(
        "PriorityLevelConfiguration",
        json!({"type": "Limited", "limited": limited}),
    ));
    let rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": "default", "name": account}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "narrow"}, "matchingPrecedence": 100, "rules": [rule]});
    cluster.create(object("FlowSchema", spec));
}

fn refusals(cluster: &Node) -> f64 {
    let metrics = cluster.request("GET", "/metrics", None).1;
    (metrics.lines())
        .filter(|line| {
            line.starts_with("apiserver_flowcontrol_rejected_requests_total")
                && line.contains("narrow")
        })
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

fn names(objects: &[Value]) -> Vec<String> {
    objects
        .iter()
        .map(|object| text(&object["metadata"]["name"]).to_owned())
        .collect()
}

fn own_nodes(cluster: &Node) -> Vec<String> {
    names(&cluster.items(&format!("{NODES}{OWN}")))
}

fn is_ready(object: &Value) -> bool {
    (items(&object["status"]["conditions"]).iter())
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn the_nodes_are_ready_and_have_mixed_hardware(cluster: &Node) {
    assert_eq!(device_counts(cluster), hardware(COUNT, 2));
    for node in cluster.items(&format!("{NODES}{OWN}")) {
        assert!(is_ready(&node), "{node}");
        assert_eq!(
            node["metadata"]["labels"]["kubernetes.io/hostname"],
            node["metadata"]["name"]
        );
        let taint = json!({"key": "wasdra.local/fleet", "value": "fleet", "effect": "NoSchedule"});
        assert_eq!(node["spec"]["taints"], json!([taint]));
    }
    wait_until("every Node has a lease", || {
        cluster.items(&format!("{LEASES}{OWN}")).len() == COUNT
    });
}

fn a_pod_runs_for_its_time(cluster: &Node, fleet: &Host) {
    cluster.create(
        user(cluster, "stays")
            .on("fleet-4")
            .on_fleet("fleet")
            .annotation(RUN_FOR, "soon"),
    );
    cluster.wait_running("stays");
    wait_until("the annotation is warned of", || {
        cluster
            .events("stays")
            .iter()
            .any(|event| event.starts_with("InvalidAnnotation"))
    });
    let status = fleet.json(["status", "--node", "fleet-4"]);
    let holder = &status["nodes"][0]["drivers"][0]["devices"][0]["containers"][0];
    assert_eq!(holder["pod"], "stays", "{status}");

    cluster.create(
        user(cluster, "ends")
            .on_fleet("fleet")
            .annotation(RUN_FOR, "1s"),
    );
    cluster.wait_phase("ends", "Succeeded");
    let calls = fleet.json(["calls", "--claim", "ends", "--point", "unprepare"]);
    assert_eq!(items(&calls["calls"]).len(), 1, "{calls}");
}

fn a_fault_and_a_crash_hit_only_their_node(cluster: &Node, fleet: &Host) {
    fleet.cli([
        "fault", "add", "device", "--vanish", "--device", "gpu-0", "--node", "fleet-1",
    ]);
    let mut expected = hardware(COUNT, 2);
    expected[1].1 = 4;
    wait_until("one node has lost a device", || {
        device_counts(cluster) == expected
    });

    fleet.cli(["fault", "add", "prepare", "--crash", "--node", "fleet-4"]);
    cluster.create(user(cluster, "crashes").on("fleet-4").on_fleet("fleet"));
    cluster.wait_running("crashes");
    assert!(!cluster.prepare_failures("crashes").is_empty());
    let status = fleet.json(["status", "--node", "fleet-4"]);
    assert_eq!(
        items(&status["nodes"][0]["drivers"][0]["claims"]).len(),
        2,
        "{status}"
    );
    assert_eq!(
        device_counts(cluster),
        expected,
        "the other node has lost its rule"
    );
    fleet.cli(["fault", "clear"]);
}

fn what_others_undo_is_put_back(cluster: &Node) {
    cluster.delete(&format!("/apis/{}/resourceslices", cluster.resource_api()));
    let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let (node, pod) = (format!("{NODES}/fleet-4"), cluster.pod_path("stays"));
    for path in [&node, &pod] {
        cluster.patch(&format!("{path}/status"), unknown.clone());
    }
    wait_for(
        "the slices are back, and the Node and its pod are ready",
        || {
            let are_ready = is_ready(&cluster.get(&node)) && is_ready(&cluster.get(&pod));
            (are_ready && device_counts(cluster) == hardware(COUNT, 2)).then_some(())
        },
    );
}
