//! The chart's Deployment of `wasdra fleet`, and the Job that cleans up after it.

use serde_json::json;
use wasdra_harness::command::CommandExt;
use wasdra_harness::{Claim, Node, Pod};

use super::SIM;

const NODES: &str = "/api/v1/nodes?labelSelector=wasdra.local/fleet";

pub fn a_fleet_serves_a_pod_and_goes_with_its_release(cluster: &Node) {
    let values = json!({
        "image": {"repository": "localhost/wasdra", "tag": "dev"},
        "fleet": {"enabled": true, "only": true, "nodes": 3},
    });
    let values = cluster.write("fleet.json", values.to_string());
    cluster.helm(["install", "wasdra", "deploy/chart", "--values", &values]);
    let deployment = "deployment/wasdra-fleet";
    cluster.kubectl(["rollout", "status", deployment, "--timeout=6m"]);
    assert_eq!(cluster.items(NODES).len(), 3);

    cluster.create_claim(Claim::new("simulated").request("device", SIM));
    cluster.create(Pod::new("simulated").claim("simulated").on_fleet("fleet"));
    cluster.wait_running("simulated");
    let mut through_exec = cluster.wasdra();
    through_exec.args(["calls", "--cluster", "--node-selector=wasdra.local/fleet"]);
    let calls = through_exec.read().unwrap();
    assert!(calls.contains("default/simulated"), "{calls}");

    cluster.helm(["uninstall", "wasdra"]);
    assert_eq!(cluster.items(NODES).len(), 0);
    assert_eq!(cluster.slices(SIM).len(), 0);
}
