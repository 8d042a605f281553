//! Each command with `--cluster`, `--node` and `--node-selector`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use wasdra_harness::folders::repository;

use super::{Cluster, Ran, assert_has, column};
use crate::support::host::{SIM, succeed, wait_until};

#[test]
fn status_is_a_row_for_each_node_and_driver_and_fails_on_a_problem() {
    let mut cluster = Cluster::start(2);
    cluster.prepare(1, "a").unwrap();
    cluster.cli("fault add device --unhealthy --device gpu-3 --node node2");
    let table = cluster.cli("status");
    assert_has(
        &table,
        &[
            "node1 system/wasdra-1 sim.wasdra.local builtin:sim",
            "8 0 0 0 0 ok\n",
        ],
    );
    assert_has(&table, &["8 1 1 0 1 ok\n"]);
    assert_eq!(cluster.json("status")["ok"], true);
    (cluster.run("status --driver no.example.com")).assert_fails(&["no wasdra process runs"]);

    // A second release on node2, in which one driver does not load.
    let drivers = json!({"drivers": [
        {"module": "builtin:sim", "name": "b.example.com"},
        {"module": "missing.wasm", "name": "broken.example.com"},
    ]});
    cluster.nodes[1].write("config.json", drivers.to_string());
    let other = cluster.nodes[1].run(&["--config", "config.json", "--node-name", "node2"]);
    let mut pod = cluster.pod(1);
    pod["metadata"]["name"] = "other".into();
    pod["metadata"]["annotations"]["socket"] = "/nowhere".into();
    pod["spec"]["containers"][0]["args"] = json!(["run", "--admin-socket", other.admin_socket()]);
    cluster.api().put("pods", pod);
    cluster.hosts.push(other);

    for flags in ["", "--driver broken.example.com"] {
        let ran = cluster.run(&format!("status {flags}"));
        ran.assert_fails(&["some nodes have problems"]);
        let row = "node2 system/other broken.example.com - - - - - - - LoadFailed";
        assert_has(&ran.stdout, &[row, "missing.wasm"]);
    }
    assert_eq!(cluster.json("status --node node1")["ok"], true);
    let of_sim = cluster.json(&format!("status --driver {SIM}"));
    let pods = column(&of_sim["nodes"], "pod");
    assert_eq!(pods, json!(["system/wasdra-1", "system/wasdra-2"]));
    let asked = cluster.cli("reregister --driver b.example.com");
    assert_eq!(asked.lines().count(), 1, "{asked}");
}

#[test]
fn faults_reach_the_chosen_nodes_and_their_calls_are_read_as_one() {
    let cluster = Cluster::start(3);
    let id = cluster.cli("fault add prepare --error injected --node-selector pool=b");
    let listed = cluster.json("fault list");
    let counts = listed["nodes"].as_array().unwrap().iter();
    let counts: Vec<_> = counts
        .map(|one| one["faults"].as_array().unwrap().len())
        .collect();
    assert_eq!(counts, [0, 1, 1]);
    assert_has(
        &cluster.cli("fault list"),
        &[&format!("node3 system/wasdra-3 {} prepare", id.trim())],
    );

    let piped = |words| {
        cluster
            .command(words)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let waiter = piped("calls --wait --count 2 --outcome error -o json --timeout 90s");
    let mut follower = piped("calls --follow --point prepare --outcome ok -o json");
    cluster.prepare(0, "a").unwrap();
    for index in [1, 2] {
        assert_has(&cluster.prepare(index, "a").unwrap_err(), &["injected"]);
    }
    let waited: Value = serde_json::from_slice(&waiter.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(column(&waited["calls"], "node"), json!(["node2", "node3"]));
    let line = BufReader::new(follower.stdout.take().unwrap())
        .lines()
        .next();
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert_has(&line.unwrap().unwrap(), &[r#""node":"node1""#]);

    let counts = cluster.cli("calls --counts --point prepare");
    assert_has(&counts, &["NodePrepareResources 3 1 2 0 0"]);
    let calls = cluster.json("calls --point prepare --node node[12]");
    assert_eq!(column(&calls["calls"], "outcome"), json!(["ok", "error"]));
    assert_eq!(calls["nodes"][1]["counts"][0]["errors"], 1);
    cluster
        .run("calls --since 1")
        .assert_fails(&["single --node"]);

    let idle = cluster.run("fault add device --vanish --device gpu-99");
    assert_has(&idle.stderr, &["on every node, the rule matches no device"]);
    let idle = cluster.run("fault add unprepare --hold --nodes nde1");
    assert_has(&idle.stderr, &["the rule leaves out every node"]);
    let bare = json!({"metadata": {"name": "bare", "labels": {"pool": "b"}}});
    cluster.api().put("nodes", bare);
    let listed = cluster.run("fault list --node-selector pool=b");
    assert_has(&listed.stderr, &["have no wasdra pod: bare"]);
    cluster.cli("calls --reset --node node2");
    let errors = cluster.json("calls --counts --outcome error --since 1h");
    assert_eq!(column(&errors["counts"], "errors"), json!([1]));

    cluster.cli(&format!("fault remove {id}"));
    cluster.prepare(2, "b").unwrap();
    (cluster.run(&format!("fault remove {id}"))).assert_fails(&["there is no rule"]);
    let released = cluster.cli("release default/b --force");
    assert_has(&released, &["node3 (system/wasdra-3): default/b from"]);
    cluster
        .run("release default/b")
        .assert_fails(&["node1, node2, node3: no claim"]);
}

#[test]
fn a_module_is_read_once_and_sent_to_each_node() {
    let cluster = Cluster::start(2);
    let module = std::fs::File::open(repository().join("host/builtin/sim.wasm")).unwrap();
    let mut swap = cluster.command(r#"swap - --settings-json {"count":3}"#);
    let printed = succeed(swap.stdin(module));
    assert_has(
        &printed,
        &["node1 (system/wasdra-1): sim.wasdra.local is now", "node2"],
    );
    for node in &cluster.nodes {
        wait_until("three devices", || node.api.device_names(SIM).len() == 3);
    }
    let refused = cluster.run(r#"swap builtin:sim --settings-json {"count":"x"}"#);
    refused.assert_fails(&["2 of 2 wasdra processes failed", "node1, node2: ", "count"]);

    // The host refuses this by its size, and reads none of it.
    cluster.nodes[0].write("large", vec![b'#'; 40 << 20]);
    let refused = cluster.run("swap builtin:sim --settings large --node node1");
    refused.assert_fails(&["--max-config-size"]);

    let loaded = cluster.json("policy load builtin:chaos");
    assert_eq!(
        column(&loaded["nodes"], "module"),
        json!(["builtin:chaos", "builtin:chaos"])
    );
    cluster.cli("policy clear --node node1");
    assert_has(
        &cluster.cli("fault list"),
        &["node2 (system/wasdra-2): policy builtin:chaos"],
    );
}

#[test]
fn a_plugin_of_kubectl_needs_no_flag_and_finds_the_kubeconfig_at_home() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_wasdra"), node.path("kubectl-wasdra")).unwrap();
    node.write(
        ".kube/config",
        std::fs::read(node.api.kubeconfig()).unwrap(),
    );
    let plugin = |words: &[&str]| {
        let mut command = Command::new(node.path("kubectl-wasdra"));
        Ran::of(command.env_clear().env("HOME", node.path("")).args(words))
    };
    assert_has(
        &plugin(&["status", "--context", "fake"]).stdout,
        &["system/wasdra-1"],
    );
    plugin(&["status", "--context", "absent"]).assert_fails(&["absent"]);
    assert_has(
        &plugin(&["status", "--help"]).stdout,
        &["Usage: kubectl wasdra status"],
    );
}

#[test]
fn node_flags_narrow_the_local_socket_too_and_no_flag_is_ignored() {
    let cluster = Cluster::start(1);
    let host = &cluster.hosts[0];
    for flags in [["--node", "node*"], ["--node-selector", "pool in (a,c)"]] {
        let status = host.json(&[&["status"], &flags[..]].concat());
        assert_eq!(column(&status["nodes"], "node"), json!(["node1"]));
    }
    for (flags, cause) in [
        (
            &["--node", "node2"][..],
            "node2: the admin socket serves no such node",
        ),
        (&["--node", ""], "a value is required"),
        (
            &["--node-selector", "pool=b"],
            "no node that wasdra serves has the labels",
        ),
        (&["--node-selector", ""], "is no label selector"),
        (&["--context", "prod"], "no use without --cluster"),
        (
            &["--wasdra-namespace", "system"],
            "no use without --cluster",
        ),
        (&["--cluster", "--admin-socket", "a.sock"], "not both"),
    ] {
        let add = ["fault", "add", "prepare", "--hold"];
        assert_has(&host.cli_fails(&[&add, flags].concat()), &[cause]);
    }
    assert_eq!(host.json(&["fault", "list"])["faults"], json!([]));
    (cluster.run("status --pod-selector app=other"))
        .assert_fails(&["no pod with the labels app=other"]);
}
