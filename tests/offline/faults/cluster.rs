//! Faults for a cluster: partitions, attributes, nodes, starts, pods and shared pools.

use serde_json::{Value, json};

use super::{Bench, assert_has, column, words};
use crate::support::host::{Node, SIM, wait_until, wasdra};

fn with_two_h100() -> Bench {
    Bench::with(&[
        "--driver-name",
        SIM,
        "--settings-json",
        r#"{"preset": "h100", "count": 2}"#,
    ])
}

/// The devices that are not offered, in order of name.
fn vanished(bench: &Bench) -> Vec<String> {
    let status = bench.json("status");
    let devices = status["drivers"][0]["devices"].as_array().unwrap().iter();
    let gone = devices.filter(|device| device["offered"] == false);
    let mut names: Vec<String> = gone
        .map(|device| device["name"].as_str().unwrap().into())
        .collect();
    names.sort();
    names
}

#[test]
fn a_fault_on_a_gpu_hits_its_mig_devices() {
    let bench = with_two_h100();
    let first = "resource.kubernetes.io/pciBusID=0000:18:00.0";
    for filter in [
        "--device gpu-1",
        &format!("--attribute {SIM}/type=gpu --attribute resource.kubernetes.io/pcieRoot=*:28"),
    ] {
        bench.only_fault(&format!("device --vanish {filter}"));
        let gone = vanished(&bench);
        assert_eq!(gone.len(), 26, "{filter}: {gone:?}");
        assert!(gone.iter().all(|name| name.starts_with("gpu-1")));
        assert_eq!(
            bench.json("fault list")["faults"][0]["devices"],
            json!(["node1/gpu-1"])
        );
    }
    bench.only_fault("device --vanish --device gpu-0-mig-2g20gb-14-2");
    let inside = ["1g10gb-19-2", "1g10gb-19-3", "1g20gb-15-2", "2g20gb-14-2"];
    assert_eq!(
        vanished(&bench),
        inside.map(|name| format!("gpu-0-mig-{name}"))
    );
    bench.only_fault("device --vanish --times 1 --draw names");
    assert_eq!(vanished(&bench).len(), 26);

    let claims =
        [0, 1].map(|gpu| bench.claim(&format!("c{gpu}"), &format!("gpu-{gpu}-mig-3g40gb-9-4")));
    for filter in [
        "--device gpu-0",
        &format!("--attribute type=gpu --attribute {first}"),
        "--pod c0-pod",
    ] {
        bench.only_fault(&format!("prepare --error no {filter}"));
        assert_eq!(
            claims.each_ref().map(|claim| bench.prepare(claim).is_err()),
            [true, false],
            "{filter}"
        );
    }
    bench.only_fault("unprepare --error no --device gpu-1 --pod default/c1-*");
    assert!(bench.unprepare(&claims[1]).is_err());
}

#[test]
fn a_rule_that_matches_no_device_is_warned_about() {
    let rules =
        r#"{"rules": [{"id": "typo", "point": "device", "vanish": true, "device": "gup-0"}]}"#;
    let bench = Bench::with(&["--policy", "builtin:rules", "--policy-settings-json", rules]);
    bench.host.wait_for_log("the rule typo matches no device");
    for (rule, warning) in [
        ("device --vanish --attribute index=7", ""),
        (
            "device --vanish --attribute index=8",
            "warning: the rule r2 matches no device\n",
        ),
        (
            "prepare --hold --device gpu-8",
            "warning: the rule r3 matches no device\n",
        ),
    ] {
        let added = bench
            .host
            .command(&words(&format!("fault add {rule}")))
            .output()
            .unwrap();
        assert!(added.status.success());
        assert_eq!(String::from_utf8_lossy(&added.stderr), warning);
    }
    assert_has(
        &bench.cli("fault list"),
        "Warning: the rule r2 matches no device",
    );
    assert_has(
        &bench.cli("status"),
        "Warning: the rule typo matches no device",
    );
}

#[test]
fn a_rule_begins_at_its_start_and_only_on_its_nodes() {
    let bench = Bench::start();
    bench.cli("fault add device --vanish --device gpu-0 --nodes node2,other-*");
    bench.cli("fault add device --vanish --device gpu-1 --node-percent 0");
    bench.cli("fault add device --vanish --device gpu-2 --start 2200-01-01T00:00:00Z");
    bench.cli(
        "fault add device --vanish --device gpu-3 --nodes node? --node-percent 100 --start 1s",
    );
    wait_until("the last rule begins", || vanished(&bench) == ["gpu-3"]);
    let states = column(&bench.json("fault list")["faults"], "state");
    assert_eq!(
        states,
        json!(["elsewhere", "elsewhere", "waiting", "active"])
    );

    // With no rules the guest keeps nothing, and yet no ID comes twice.
    bench.cli("fault clear");
    wait_until("the device is back", || vanished(&bench).is_empty());
    assert_eq!(bench.json("fault list")["faults"], json!([]));
    assert_eq!(bench.cli("fault add prepare --hold"), "r5");
}

#[test]
fn drawing_by_names_hits_the_same_pods_whatever_their_claims_are_called() {
    let bench = Bench::start();
    let run = |suffix: &str, order: &mut dyn Iterator<Item = usize>| {
        bench.only_fault("prepare --error no --percent 50 --seed 3 --draw names");
        let mut failed = [false; 16];
        for pod in order {
            let claim = bench.claim(&format!("pod-{pod}-gpu-{suffix}"), "gpu-0");
            bench.node.api.edit_claim(&claim, |claim| {
                claim["metadata"]["annotations"] =
                    json!({ "resource.kubernetes.io/pod-claim-name": "gpu" });
                claim["status"]["reservedFor"][0]["name"] = format!("pod-{pod}").into();
            });
            failed[pod] = bench.prepare(&claim).is_err();
            bench.unprepare(&claim).unwrap();
        }
        failed
    };
    let first = run("x7k2p", &mut (0..16));
    assert!(first.contains(&true) && first.contains(&false));
    assert_eq!(run("b94qd", &mut (0..16).rev()), first);
}

#[test]
fn a_publisher_applies_faults_to_its_shared_pools() {
    let node = Node::start();
    let settings = json!({
        "count": 1,
        "pools": [{ "name": "rack", "allNodes": true, "devices": [{ "prefix": "fpga", "count": 3 }] }],
    });
    let rules = json!({ "rules": [{ "point": "device", "vanish": true, "times": 1 }] });
    let config = json!({
        "drivers": [{ "module": "builtin:sim", "settings": settings }],
        "policy": { "module": "builtin:rules", "settings": rules },
    });
    let mut command = wasdra();
    command.args(words(
        "publish --allow-faults --max-policy-time 30s --config",
    ));
    command.arg(node.write("config.json", config.to_string()));
    command
        .env("KUBECONFIG", node.api.kubeconfig())
        .env("WASDRA_HOST_ROOT", node.host_root());
    command.env("WASDRA_ADMIN_SOCKET", node.path("publisher.sock"));
    let host = node.spawn_command(command);
    let wait_published =
        |names: &[&str]| wait_until("the slices change", || node.api.device_names(SIM) == names);
    wait_published(&["fpga-1", "fpga-2"]);

    host.cli(&words("fault add publish --hold --id stuck"));
    host.cli(&words("fault add device --vanish --device rack/fpga-2"));
    host.cli(&words("calls --point publish --outcome held --wait"));
    assert_eq!(node.api.device_names(SIM), ["fpga-1", "fpga-2"]);
    host.cli(&words("fault remove stuck"));
    wait_published(&["fpga-1"]);
    assert_eq!(host.json(&["status"])["podResourcesError"], Value::Null);
    host.cli(&words("fault clear"));
    wait_published(&["fpga-0", "fpga-1", "fpga-2"]);
}
