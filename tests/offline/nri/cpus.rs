//! Pinning, as the runtime sees it.

use std::fs;

use serde_json::{Value, json};
use wasdra::internal::model::ClaimRef;
use wasdra_harness::test_guest;

use super::{add_hardware, assert_fails};
use crate::support::host::{Host, Node, SIM, wait_until};
use crate::support::nri::FakeRuntime;
use crate::support::port::Port;

const CPU: &str = "cpu.wasdra.local";

fn driver(name: &str, reserved: &str) -> Value {
    json!({"module": "builtin:cpu", "name": name, "settings": {"reserved": reserved}})
}

fn machine() -> Node {
    let node = Node::start();
    add_hardware(&node.host_root());
    node
}

/// The container `neighbour` runs before the host starts.
fn start(drivers: &[Value]) -> (Node, FakeRuntime, Host) {
    let node = machine();
    let runtime = FakeRuntime::start(&node);
    runtime.run("neighbour", &[]).unwrap();
    let host = node.run_drivers(drivers, &["--allow-faults", "--pod-uid", "first"]);
    runtime.wait_plugins(1);
    (node, runtime, host)
}

#[track_caller]
fn prepared(node: &Node, name: &str, devices: &[&str]) -> ClaimRef {
    let claim = node.claim(name, CPU, devices);
    node.prepare(CPU, &claim).unwrap();
    claim
}

#[test]
fn only_the_containers_that_use_a_device_get_its_cpus_and_memory() {
    let (node, runtime, _host) = start(&[driver(CPU, "0")]);
    assert_eq!(runtime.cpus("neighbour"), ["", ""]);
    let claim = node.claim("both", CPU, &["cpu-2", "cpu-3"]);
    node.api.edit_claim(&claim, |claim| {
        let opaque = json!({"driver": CPU, "parameters": {"localMemory": true}});
        claim["status"]["allocation"]["devices"]["config"] =
            json!([{"source": "FromClaim", "opaque": opaque}]);
    });
    node.prepare(CPU, &claim).unwrap();
    assert_eq!(runtime.cpus("neighbour"), ["0-1", ""]);

    let variables = node.variables(&claim);
    runtime.run("both-pod", &variables).unwrap();
    runtime
        .run_container("both-pod", "half", &variables[1..], || ())
        .unwrap();
    runtime.run_pod("another", "forger", "").unwrap();
    runtime
        .run_container("forger", "forger", &variables, || ())
        .unwrap();
    assert_eq!(runtime.cpus("both-pod"), ["2-3", "1"]);
    assert_eq!(runtime.cpus("half"), ["3", "1"]);
    assert_eq!(runtime.cpus("forger"), ["0-1", ""]);

    runtime.stop_pod("both-pod").unwrap();
    node.unprepare(CPU, &claim).unwrap();
    assert_eq!(runtime.cpus("neighbour"), ["0-3", ""]);
}

#[test]
fn a_container_that_the_runtime_did_not_list_yet_is_corrected_once_it_starts() {
    let (node, runtime, _host) = start(&[driver(CPU, "0")]);
    let meanwhile = || drop(prepared(&node, "claim", &["cpu-3"]));
    runtime
        .run_container("neighbour", "slow", &[], meanwhile)
        .unwrap();
    wait_until("the correction", || runtime.cpus("slow")[0] == "0-2");
}

#[test]
fn drivers_share_the_cpus_and_other_containers_always_keep_one() {
    const OTHER: &str = "other.example.com";
    let (node, runtime, _host) = start(&[driver(CPU, "0"), driver(OTHER, "1")]);
    let claim = prepared(&node, "most", &["cpu-1", "cpu-2", "cpu-3"]);
    let try_other = |name| node.prepare(OTHER, &node.claim(name, OTHER, &[name]));
    assert_fails(try_other("cpu-2"), "another claim has the CPUs 2 to itself");
    assert_fails(try_other("cpu-0"), "other containers with none");
    runtime.run("most-pod", &node.variables(&claim)).unwrap();
    assert_eq!(runtime.cpus("neighbour")[0], "0");

    node.write("root/sys/devices/system/cpu/online", "1-2\n");
    wait_until("the containers to leave the CPUs that went offline", || {
        runtime.cpus("neighbour")[0] == "1-2" && runtime.cpus("most-pod")[0] == "1-2"
    });
}

#[test]
fn shared_cpus_give_way_to_exclusive_ones_and_stay_within_the_grant() {
    let editor = |name, cpus| {
        let settings = json!({"grants": {"cpus": "1-2"}, "edits": {"cpus": cpus}});
        json!({"module": test_guest("editor"), "name": name, "settings": settings, "grants": {"cpus": ["0-3"]}})
    };
    let (node, runtime, _host) = start(&[
        driver(CPU, "0"),
        editor("pool.io", "1-2"),
        editor("greedy.io", "2-3"),
    ]);
    let greedy = node.claim("greedy", "greedy.io", &["dev-0"]);
    assert_fails(
        node.prepare("greedy.io", &greedy),
        "no `cpus` grant covers the CPUs 3",
    );

    let pool = node.claim("pool", "pool.io", &["dev-0"]);
    node.prepare("pool.io", &pool).unwrap();
    runtime.run("pool-pod", &node.variables(&pool)).unwrap();
    assert_eq!(
        [runtime.cpus("pool-pod"), runtime.cpus("neighbour")],
        [["1-2", ""], ["", ""]]
    );
    prepared(&node, "exclusive", &["cpu-2"]);
    assert_eq!(runtime.cpus("pool-pod")[0], "1");
}

#[test]
fn without_the_runtime_prepare_fails_and_the_host_is_not_ready() {
    let node = machine();
    let host = node.run_drivers(&[driver(CPU, "0")], &[]);
    let (claim, port) = (node.claim("claim", CPU, &["cpu-1"]), Port::of(&host));
    assert_fails(
        node.prepare(CPU, &claim),
        "cannot reach the container runtime's NRI",
    );
    assert!(node.cdi_files().is_empty() && port.ask("GET", "/readyz").1.contains("NRI"));
    wait_until("the problem", || {
        host.cli(&["status"]).contains("NriUnavailable")
    });

    let runtime = FakeRuntime::start(&node);
    port.wait_ready();
    node.prepare(CPU, &claim).unwrap();
    assert!(!host.cli(&["status"]).contains("NriUnavailable"));

    // The kubelet asks again after its own restart. Only unprepare needs no runtime.
    drop(runtime);
    wait_until("the host to notice", || port.ask("GET", "/readyz").0 != 200);
    assert_fails(
        node.prepare(CPU, &claim),
        "cannot reach the container runtime's NRI",
    );
    node.unprepare(CPU, &claim).unwrap();
}

#[test]
fn a_neighbour_that_cannot_be_moved_fails_prepare_by_name() {
    let (node, runtime, host) = start(&[driver(CPU, "0")]);
    runtime.state().stubborn.push("neighbour".into());
    let claim = node.claim("claim", CPU, &["cpu-1"]);
    assert_fails(
        node.prepare(CPU, &claim),
        "does not update neighbour in pod default/neighbour",
    );
    assert!(host.cli(&["status"]).contains("CpusNotApplied"));
    runtime.state().stubborn.clear();
    node.prepare(CPU, &claim).unwrap();
    assert_eq!(runtime.cpus("neighbour")[0], "0,2-3");
}

#[test]
fn cpus_stay_exclusive_with_two_hosts_a_damaged_record_and_a_reboot() {
    let (node, runtime, mut host) = start(&[driver(CPU, "0")]);
    let (hurt, whole) = (
        prepared(&node, "hurt", &["cpu-3"]),
        prepared(&node, "whole", &["cpu-2"]),
    );
    let mut second = node.spawn_configured(&["--pod-uid", "second"]);
    runtime.wait_plugins(2);
    runtime.run("hurt-pod", &node.variables(&hurt)).unwrap();
    second.terminate();
    host.terminate();

    fs::write(
        node.ledger(CPU).join(format!("claims/{}.json", hurt.uid)),
        "{",
    )
    .unwrap();
    runtime.run("unseen", &[]).unwrap();
    host.restart();
    wait_until("the correction", || runtime.cpus("unseen")[0] == "0-1");
    runtime.run("later", &[]).unwrap();
    assert_eq!(
        [&runtime.cpus("later")[0], &runtime.cpus("hurt-pod")[0]],
        ["0-1", "3"]
    );

    host.kill();
    drop(runtime);
    node.reboot();
    let runtime = FakeRuntime::start(&node);
    host.restart();
    node.prepare(CPU, &whole).unwrap();
    runtime.run("whole-pod", &node.variables(&whole)).unwrap();
    assert_eq!(runtime.cpus("whole-pod")[0], "2");
}

#[test]
fn calls_are_journalled_without_variables_and_faults_spare_pods_without_claims() {
    let (node, runtime, host) = start(&[driver(CPU, "0")]);
    let claim = prepared(&node, "claim", &["cpu-1"]);
    host.cli(&["fault", "add", "create-container", "--error", "on cue"]);
    runtime.run("plain", &["PASSWORD=hunter2".into()]).unwrap();
    assert_fails(runtime.run("claim-pod", &node.variables(&claim)), "on cue");

    let calls = host.json(&["calls", "--point", "create-container"]);
    let outcomes: Vec<_> = calls["calls"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| &call["outcome"])
        .collect();
    assert_eq!(outcomes, ["ok", "error"]);
    assert_eq!(calls["calls"][1]["claims"][0]["name"], "claim");
    assert!(!calls.to_string().contains("hunter2"));

    host.cli(&[
        "fault",
        "add",
        "run-pod-sandbox",
        "--claim",
        "second",
        "--error",
        "no sandbox",
    ]);
    prepared(&node, "second", &["cpu-2"]);
    assert_fails(runtime.run("second-pod", &[]), "no sandbox");
    host.cli(&["fault", "add", "synchronize", "--error", "out of step"]);
    assert_fails(
        node.prepare(CPU, &node.claim("third", CPU, &["cpu-3"])),
        "out of step",
    );
}

#[test]
fn the_host_connects_only_while_a_driver_needs_it() {
    let node = machine();
    let (runtime, sim) = (
        FakeRuntime::start(&node),
        json!({"module": "builtin:sim", "name": SIM}),
    );
    let host = node.run_drivers(std::slice::from_ref(&sim), &[]);
    node.prepare(SIM, &node.claim("gpu", SIM, &["gpu-0"]))
        .unwrap();
    assert_eq!(runtime.state().connections, 0);

    node.configure(&[sim.clone(), driver(CPU, "0")]);
    runtime.wait_plugins(1);
    node.configure(&[sim]);
    host.wait_for_log("removed");
    drop(runtime);
    Port::of(&host).wait_ready();
}

#[test]
fn a_removed_driver_stays_until_its_last_cpus_are_given_back() {
    let sim = json!({"module": "builtin:sim", "name": SIM});
    let (node, runtime, host) = start(&[sim.clone(), driver(CPU, "0")]);
    let claim = prepared(&node, "claim", &["cpu-1"]);
    let confined = runtime.cpus("neighbour");
    let (socket, away) = (node.path("nri.sock"), node.path("away.sock"));
    fs::rename(&socket, &away).unwrap();
    node.unprepare(CPU, &claim).unwrap();
    drop(host);

    let host = node.run_drivers(&[sim], &[]);
    host.wait_for_log("NriUnavailable");
    assert_eq!(runtime.cpus("neighbour"), confined);
    fs::rename(&away, &socket).unwrap();
    wait_until("the neighbour has the CPU again", || {
        runtime.cpus("neighbour") != confined
    });
    wait_until("the driver ends", || !host.cli(&["status"]).contains(CPU));
}

#[test]
fn the_device_plugin_api_is_refused_at_the_start() {
    let flags = [
        "--module",
        "builtin:cpu",
        "--settings-json",
        "{reserved: 0}",
        "--api",
        "device-plugin",
    ];
    assert!(
        machine()
            .run_fails(&flags)
            .contains("run it with the dra API")
    );
}
