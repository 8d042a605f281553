//! What a partition consumes stays consumed while a claim holds it, even if it leaves the slices.

use serde_json::{Value, json};

use super::{publish_sim, run_sim, specs};
use crate::support::host::{Node, SIM, wait_until};

const PART: &str = "gpu-0-part-1";

fn wait_memory_left(node: &Node, expected: &str) {
    wait_until(&format!("the counter to be {expected}"), || {
        let specs = specs(node);
        let set = specs.iter().find_map(|spec| spec["sharedCounters"].get(0));
        set.is_some_and(|set| set["counters"]["memory"]["value"] == expected)
    });
}

fn quartered() -> Value {
    json!({"count": 1, "capacity": {"memory": "400"}, "partitions": 4})
}

#[test]
fn a_withdrawn_partition_keeps_its_counters_for_as_long_as_it_is_held() {
    for (minor, fault) in [(34, "--unhealthy"), (35, "--unhealthy"), (35, "--vanish")] {
        let node = Node::start();
        node.api.set_version(minor, &["v1"]);
        node.api.drop_fields(&["taints"]);
        let host = run_sim(&node, quartered());
        let claim = node.claim("user", SIM, &[PART]);
        let healthy = node.claim("other", SIM, &["gpu-0-part-2"]);
        node.prepare(SIM, &claim).unwrap();
        node.prepare(SIM, &healthy).unwrap();
        wait_memory_left(&node, "400");

        host.cli(&["fault", "add", "device", fault, "--device", PART]);
        node.wait_devices(SIM, 4);
        wait_memory_left(&node, "300");
        node.unprepare(SIM, &claim).unwrap();
        wait_memory_left(&node, "400");
        // A claim that was allocated before the fault may be prepared after it.
        node.prepare(SIM, &claim).unwrap();
        wait_memory_left(&node, "300");
        host.cli(&["fault", "clear"]);
        node.wait_devices(SIM, 5);
        wait_memory_left(&node, "400");
    }
}

#[test]
fn a_tainted_partition_is_counted_by_the_scheduler_and_not_again() {
    let node = Node::start();
    let host = run_sim(&node, quartered());
    node.prepare(SIM, &node.claim("user", SIM, &[PART]))
        .unwrap();
    host.cli(&["fault", "add", "device", "--unhealthy", "--device", PART]);
    wait_until("the taint", || {
        json!(specs(&node))
            .to_string()
            .contains("wasdra.local/unhealthy")
    });
    wait_memory_left(&node, "400");
}

#[test]
fn in_a_shared_pool_any_withdrawn_partition_may_be_held() {
    let node = Node::start();
    node.api.drop_fields(&["taints"]);
    let memory = |amount| json!({"memory": {"value": amount}});
    let consumes = json!([{"counterSet": "gpu", "counters": memory("100")}]);
    let pool = json!({
        "name": "rack",
        "allNodes": true,
        "sharedCounters": [{"name": "gpu", "counters": memory("400")}],
        "devices": [{"count": 4, "consumesCounters": consumes, "unhealthy": ["gpu-1"]}],
    });
    let _publisher = publish_sim(&node, &json!({"pools": [pool]}));
    wait_memory_left(&node, "300");
}
