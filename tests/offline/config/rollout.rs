//! What a host does for a rollout: strict readiness, the config's copy, and standing by.

use std::fs;

use serde_json::{Value, json};

use super::placement::set_labels;
use crate::support::host::{Node, SIM, block_on, wait_until};
use crate::support::port::Port;

const GPU: &str = "sim.wasdra.local/gpu";

fn write(node: &Node, file: &str, config: Value) {
    node.write(file, config.to_string());
}

fn sim(settings: Value) -> Value {
    json!({"drivers": [{"module": "builtin:sim", "settings": settings}]})
}

#[test]
fn under_strict_readiness_a_last_good_version_serves_but_is_not_ready() {
    let node = Node::start();
    let run = |file, more: &[&str]| {
        let flags = [
            "--instance",
            "release",
            "--listen",
            "127.0.0.1:0",
            "--config",
            file,
        ];
        node.run(&[&flags, more].concat())
    };
    write(&node, "old.json", sim(json!({"count": 2})));
    let old = run("old.json", &["--pod-uid", "old"]);
    Port::of(&old).wait_ready();

    write(&node, "new.json", sim(json!({"cuont": 3})));
    let new = run("new.json", &["--pod-uid", "new", "--strict-readiness"]);
    let port = Port::of(&new);
    let wait_only_reason = |reason: &str| {
        wait_until(reason, || {
            let (status, body) = port.ask("GET", "/readyz");
            status == 503 && body.trim() == reason
        });
    };
    wait_only_reason("builtin:sim did not load");
    node.prepare(SIM, &node.claim("c", SIM, &["gpu-1"]))
        .unwrap();

    let mut mended = sim(json!({"count": 3}));
    mended["policy"] = json!({"module": "builtin:absent"});
    write(&node, "new.json", mended);
    wait_only_reason("policy did not load");
    let mut mended = sim(json!({"count": 3}));
    mended["drivers"][0]["overrides"] =
        json!([{"nodeSelector": {"a": "b"}, "settings": {"cuont": 3}}]);
    write(&node, "new.json", mended);
    port.wait_ready();
    set_labels(&node, json!({"a": "b"}));
    new.wait_for_log("overrides[0].settings");
    port.wait_ready();

    write(&node, "old.json", sim(json!({"cuont": 3})));
    old.wait_for_log("keeps its last good version");
    Port::of(&old).wait_ready();
}

#[test]
fn the_last_valid_config_outlasts_its_file() {
    let node = Node::start();
    let flags = ["--config", "map/c.json", "--config-copy", "run/copy"];
    assert!(node.run_fails(&flags).contains("cannot read map/c.json"));
    write(&node, "map/c.json", sim(json!({"count": 1})));
    let mut host = node.run(&flags);
    write(&node, "map/c.json", sim(json!({"count": 2})));
    node.wait_devices(SIM, 2);
    write(&node, "map/c.json", json!({"drivres": []}));
    host.wait_for_log("the config was not reloaded");

    fs::remove_file(node.path("map/c.json")).unwrap();
    host.wait_for_log("its copy stays in force");
    host.restart();
    let status = host.json(&["status"]);
    assert_eq!(status["drivers"][0]["devices"].as_array().unwrap().len(), 2);
    assert_eq!(status["problems"], json!([]));

    write(&node, "map/c.json", sim(json!({"count": 3})));
    node.wait_devices(SIM, 3);
}

#[test]
fn a_new_host_serves_dra_at_once_and_its_device_plugin_when_the_old_one_has_gone() {
    let node = Node::start();
    set_labels(&node, json!({"gpus": "yes"}));
    let run = |file, count: u32, more: &[&str]| {
        let plugin = json!({"module": "builtin:sim", "api": "device-plugin", "nodeSelector": {"gpus": "yes"}, "settings": {"count": count}});
        let dra = json!({"module": "builtin:sim", "name": "a.io", "settings": {"count": count}});
        write(&node, file, json!({"drivers": [plugin, dra]}));
        let host = node.run(&[&["--config", file, "--listen", "127.0.0.1:0"], more].concat());
        Port::of(&host).wait_ready();
        node.wait_devices("a.io", count as usize);
        host
    };
    let wait_listed = |registrations: usize, count: usize| {
        wait_until("the registration", || {
            node.kubelet().times_registered(GPU) == registrations
        });
        let plugin = block_on(node.kubelet().resource(GPU)).unwrap();
        wait_until("the list", || plugin.devices().len() == count);
    };
    // As the chart of release 0.1.0 ran it.
    let mut old = run("old.json", 1, &[]);

    let mut rolled_back = run(
        "bad.json",
        2,
        &["--device-plugin-standby", "--pod-uid", "bad"],
    );
    assert_eq!(
        rolled_back.json(&["status"])["drivers"][1]["standingBy"],
        true
    );
    assert!(rolled_back.terminate().success());
    let new = run(
        "new.json",
        3,
        &["--device-plugin-standby", "--pod-uid", "new"],
    );
    wait_listed(1, 1);

    assert!(old.terminate().success());
    wait_listed(2, 3);

    // A driver that comes back must not wait for its own earlier self.
    set_labels(&node, json!({}));
    new.wait_for_log("removed");
    set_labels(&node, json!({"gpus": "yes"}));
    wait_listed(3, 3);
}
