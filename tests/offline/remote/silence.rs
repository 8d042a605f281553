//! Nodes that do not answer, and how many are asked at once.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Cluster, assert_has};
use crate::support::host::wait_until;

#[test]
fn a_node_that_does_not_answer_is_named_and_hides_no_other() {
    let mut cluster = Cluster::start(2);
    let add_pod = |cluster: &Cluster, node: &str, change: &dyn Fn(&mut Value)| {
        let mut pod = cluster.pod(0);
        pod["metadata"]["name"] = format!("on-{node}").into();
        pod["spec"]["nodeName"] = node.into();
        change(&mut pod);
        cluster.api().put("pods", pod);
    };
    add_pod(&cluster, "crashing", &|pod| {
        let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        pod["status"]["containerStatuses"][0]["state"] = state;
    });
    add_pod(&cluster, "forbidden", &|pod| {
        pod["metadata"]["annotations"] = json!({})
    });
    let has_no_socket =
        |pod: &mut Value| pod["metadata"]["annotations"]["socket"] = "/nowhere".into();
    add_pod(&cluster, "starting", &has_no_socket);
    // The old pod of a rolling update may already have closed its socket.
    add_pod(&cluster, "node1", &|pod| {
        has_no_socket(pod);
        pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    });
    cluster.hosts[1].signal(Signal::STOP);

    let ran = cluster.run("status --node-timeout 8s --node *,absent");
    cluster.hosts[1].signal(Signal::CONT);
    ran.assert_fails(&[
        "waiting for node2",
        "5 of 6 wasdra processes failed",
        "absent: no wasdra pod serves such a node",
        "crashing (system/on-crashing): the pod is not running: CrashLoopBackOff",
        "forbidden (system/on-forbidden): cannot exec into the pod: the API server answered 403",
        "node2 (system/wasdra-2): no answer in 8s",
        "starting (system/on-starting): cannot reach wasdra at /nowhere",
    ]);
    assert_has(
        &ran.stdout,
        &[
            "8 0 0 0 0 ok\n",
            "node2 system/wasdra-2 - - - - - - - - NO ANSWER",
        ],
    );

    let ran = cluster.run("fault add prepare --hold --id mine -o json");
    ran.assert_fails(&["3 of 5 wasdra processes failed"]);
    let printed: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_has(
        printed["nodes"][0]["error"].as_str().unwrap(),
        &["CrashLoopBackOff"],
    );
    assert_eq!(
        printed["nodes"][2],
        json!({"node": "node1", "pod": "system/wasdra-1", "id": "mine"})
    );
}

#[test]
fn pods_are_asked_side_by_side_but_no_more_than_parallel_says() {
    let cluster = Cluster::start(1);
    let (log, gate) = (cluster.nodes[0].path("log"), cluster.nodes[0].path("gate"));
    let (log, gate) = (log.display(), gate.display());
    let script =
        format!("echo >>{log}; until [ -e {gate} ]; do sleep 0.05; done; exec $WASDRA \"$@\"");
    cluster.replace_program(0, &script);
    let mut pod = cluster.api().list("pods").remove(0);
    for index in 2..=12 {
        pod["metadata"]["name"] = format!("wasdra-{index}").into();
        pod["spec"]["nodeName"] = format!("node{index}").into();
        cluster.api().put("pods", pod.clone());
    }
    let status = cluster
        .command("status --parallel 4")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let started = || fs::read(log.to_string()).unwrap_or_default().len();
    wait_until("four execs", || started() >= 4);
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(started(), 4);

    fs::write(gate.to_string(), "").unwrap();
    let table = String::from_utf8(status.wait_with_output().unwrap().stdout).unwrap();
    let nodes: Vec<_> = table
        .lines()
        .skip(1)
        .filter_map(|row| row.split(' ').next())
        .collect();
    assert_eq!(
        nodes,
        (1..=12)
            .map(|index| format!("node{index}"))
            .collect::<Vec<_>>()
    );
}
