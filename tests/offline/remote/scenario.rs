//! `wasdra scenario`.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Cluster, Ran, assert_has, column};
use crate::support::host::{wait_until, wasdra};

fn write(cluster: &Cluster, steps: &str) {
    cluster.nodes[0].write(
        "s.yaml",
        format!("steps:\n{}\n", steps.trim_start_matches('\n')),
    );
}

fn spawn_for_report(command: &mut Command) -> Child {
    let quiet = command.stdout(Stdio::piped()).stderr(Stdio::null());
    quiet.spawn().unwrap()
}

/// The IDs of the rules on all nodes.
fn rules(cluster: &Cluster) -> Vec<Value> {
    let lists = cluster
        .hosts
        .iter()
        .map(|host| host.json(&["fault", "list"]));
    lists
        .flat_map(|list| column(&list["faults"], "id").as_array().cloned().unwrap())
        .collect()
}

#[test]
fn a_seed_repeats_the_nodes_and_devices_that_were_picked() {
    let cluster = Cluster::start(3);
    write(
        &cluster,
        "
        - {name: off, pick: 2, fault: {point: device, vanish: true, times: 1}}
        - {sameNodesAs: off, expect: {devices: {state: vanished}, count: 2}}
        - {clear: off}
        - {expect: {devices: {state: offered}, count: 24}}
        - {nodeSelector: pool=b, pick: 1%, run: 'echo $SCENARIO_SEED $SCENARIO_NODES >chosen'}",
    );
    let picks = |seed| {
        let report = cluster.json(&format!("scenario s.yaml --seed {seed}"));
        let step = &report["steps"][0];
        let devices = step["devices"].as_array().unwrap().iter();
        let pools: Value = devices
            .map(|one| one.as_str().unwrap().split('/').next())
            .collect();
        assert_eq!(
            (&pools, pools.as_array().unwrap().len()),
            (&step["nodes"], 2)
        );
        let chosen = fs::read_to_string(cluster.nodes[0].path("chosen")).unwrap();
        assert!(
            [2, 3]
                .map(|node| format!("{seed} node{node}\n"))
                .contains(&chosen),
            "{chosen}"
        );
        step["devices"].to_string()
    };
    assert_eq!(picks(1), picks(1));
    assert_ne!(picks(1), picks(2));
    let plans = (1..8).map(|seed| cluster.cli(&format!("scenario s.yaml --dry-run --seed {seed}")));
    let plans: BTreeSet<_> = plans
        .map(|plan| plan.lines().nth(1).unwrap().to_owned())
        .collect();
    assert_eq!(plans.len(), 3, "every pair of nodes comes up: {plans:?}");
}

#[test]
fn a_missed_expectation_fails_the_run_and_a_failed_command_ends_it() {
    let cluster = Cluster::start(2);
    cluster.cli("fault add prepare --id mine --error earlier --times 1 --node node2");
    cluster.prepare(1, "before").unwrap_err();
    for (name, phase) in [("a", "Running"), ("b", "Pending")] {
        let metadata = json!({"namespace": "default", "name": name, "labels": {"app": "x"}});
        (cluster.api()).put(
            "pods",
            json!({"metadata": metadata, "status": {"phase": phase}}),
        );
    }
    write(
        &cluster,
        r#"
        - {name: twice, nodes: node2, fault: {point: prepare, error: injected, times: 2}}
        - {name: two errors, expect: {calls: {point: prepare, outcome: error}, count: 2}, within: 90s}
        - {name: by that fault, expect: {calls: {causedBy: twice, error: inject}, count: 2}}
        - {name: none on node1, nodes: node1, expect: {calls: {outcome: error}, count: 0}, throughout: 300ms}
        - {name: "too <many>", expect: {calls: {outcome: error}, atMost: 1}, within: 1h}
        - {name: all run, expect: {pods: {selector: app=x, phase: Running}}, within: 1ms}
        - {name: one runs, expect: {pods: {selector: app=x, phase: Running}, count: 1}}
        - {name: no pods at all, expect: {pods: {selector: app=y, phase: Running}}, within: 1ms}
        - {name: breaks, run: "echo the cause; exit 3"}
        - {name: never, at: 1h, run: "true"}"#,
    );
    let mut command = cluster.command("scenario s.yaml --junit report.xml -o json");
    let running = spawn_for_report(&mut command);
    wait_until("the scenario's rule", || rules(&cluster).len() == 2);
    for name in ["a", "b"] {
        cluster.prepare(1, name).unwrap_err();
    }
    let output = running.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let outcomes = "passed passed passed passed failed failed passed failed failed skipped passed";
    assert_eq!(
        column(&report["steps"], "outcome"),
        outcomes.split(' ').collect::<Value>(),
        "{report}"
    );
    assert_has(
        &fs::read_to_string(cluster.nodes[0].path("report.xml")).unwrap(),
        &[
            r#"tests="11" failures="4" errors="0" skipped="1""#,
            r#"name="too &lt;many&gt;""#,
            "but found 2 matching calls (2 on node2)",
            "expected all pods Running within 1ms, but found 1 of 2 pods Running (b is Pending)",
            "exit status: 3\nthe cause",
            &format!("give --seed {}", report["seed"]),
        ],
    );
    assert_eq!(rules(&cluster), ["mine"]);
}

#[test]
fn the_faults_go_however_the_scenario_is_ended() {
    let cluster = Cluster::start(1);
    cluster.cli("fault add unprepare --id mine --hold");
    write(
        &cluster,
        " [{fault: {point: prepare, hold: true}}, {at: 1h, run: 'true'}]",
    );
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let local = cluster.hosts[0].command(&["scenario", "s.yaml"]);
        for mut command in [cluster.command("scenario s.yaml"), local] {
            let mut running = command.stdout(Stdio::piped()).spawn().unwrap();
            drop(running.stdout.take());
            wait_until("the scenario's rule", || rules(&cluster).len() == 2);
            kill_process(Pid::from_child(&running), signal).unwrap();
            assert!(!running.wait().unwrap().success());
            if [Signal::HUP, Signal::KILL].contains(&signal) {
                wait_until("the host removes the rule", || rules(&cluster).len() == 1);
            }
            assert_eq!(rules(&cluster), ["mine"]);
        }
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_before_any_step_runs() {
    let cluster = Cluster::start(1);
    for (step, message) in [
        ("{fault: {point: prepare, hold: true}, node: a}", "node"),
        ("{fault: {point: prepare, eror: x}}", "steps[1].fault.eror"),
        (
            "{fault: {point: device, error: x}}",
            "fault.error: works only on",
        ),
        (
            "{fault: {point: prepare, hold: true, claim: }}",
            "fault.claim: has no value",
        ),
        (
            "{fault: {point: prepare, hold: true}, nodes: }",
            "nodes: has no value",
        ),
        (
            "{fault: {point: prepare, hold: true}, within: 1s}",
            "a fault takes `for`",
        ),
        (
            "{fault: {point: prepare, hold: true}, run: x}",
            "exactly one of",
        ),
        ("{run: x, at: 30}", "at: give a time"),
        (
            "{run: x, nodes: [node1, node9]}",
            r#"no wasdra process serves a node named "node9""#,
        ),
        ("{run: x, nodeSelector: pool=z}", "nodeSelector: no node"),
        ("{run: x, pick: 2}", "only 1 nodes"),
        ("{run: x, pick: 0}", "pick: give a number"),
        ("{run: x, name: first}", "another step is named"),
        ("{clear: frist}", r#"did you mean "first""#),
        ("{expect: {calls: {causedBy: first}}}", "has no fault"),
        ("{expect: {pods: {phase: running}}}", "Running"),
        ("{expect: {calls: {outcome: eror}}}", "outcome"),
        (
            "{expect: {calls: {}, atLeast: 3, atMost: 2}}",
            "is less than atLeast",
        ),
        ("{expect: {count: 1}}", "one of calls, pods and devices"),
    ] {
        write(
            &cluster,
            &format!("- {{name: first, run: touch ran}}\n- {step}"),
        );
        cluster
            .run("scenario s.yaml")
            .assert_fails(&["s.yaml:3: ", message]);
    }

    let strict = cluster.nodes[0].run(&["--module", "builtin:sim", "--driver-name", "b.test"]);
    write(
        &cluster,
        " [{run: touch ran}, {fault: {point: prepare, hold: true}}]",
    );
    Ran::of(&mut strict.command(&["scenario", "s.yaml"])).assert_fails(&["--allow-faults"]);
    cluster.replace_program(0, "exit 2");
    cluster
        .run("scenario s.yaml")
        .assert_fails(&["upgrade the wasdra process"]);
    assert!(!cluster.nodes[0].path("ran").exists());

    cluster.nodes[0].write("empty.yaml", "");
    let mut empty = wasdra();
    Ran::of(
        empty
            .arg("scenario")
            .arg(cluster.nodes[0].path("empty.yaml")),
    )
    .assert_fails(&["steps"]);
}

#[test]
fn a_command_gets_the_scenarios_context_and_its_time() {
    let cluster = Cluster::start(1);
    write(
        &cluster,
        r#"
        - run: cp "${KUBECONFIG%%:*}" first; $WASDRA status --cluster
        - {run: sleep 600, within: 100ms}"#,
    );
    let mut command = cluster.command("scenario s.yaml --context fake");
    let ran = Ran::of(command.env("WASDRA", env!("CARGO_BIN_EXE_wasdra")));
    assert_has(
        &ran.stdout,
        &[
            "ok run step 1",
            "FAIL run step 2: the command did not end in 100ms",
        ],
    );
    let first = fs::read_to_string(cluster.nodes[0].path("first")).unwrap();
    assert_has(&first, &[r#""current-context":"fake""#]);

    write(
        &cluster,
        " [{fault: {point: device, vanish: true, device: gpu-99}}]",
    );
    assert_has(
        &cluster.run("scenario s.yaml").stdout,
        &["FAIL fault step 1: on every node, the rule matches no device"],
    );
    assert_eq!(rules(&cluster), [""; 0]);
}

#[test]
fn a_count_is_not_trusted_after_a_reset_and_a_released_call_is_no_longer_held() {
    let cluster = Cluster::start(1);
    write(
        &cluster,
        "
        - {name: hold, fault: {point: prepare, hold: true}}
        - {expect: {calls: {outcome: held}, count: 1}, within: 90s}
        - {run: $WASDRA fault clear --cluster}
        - {expect: {calls: {outcome: held}, count: 0}}
        - {expect: {calls: {point: prepare, outcome: ok}, count: 1}}
        - {run: $WASDRA calls --reset --cluster}
        - {expect: {calls: {point: prepare}, count: 0}, throughout: 1s}",
    );
    let mut command = cluster.command("scenario s.yaml -o json");
    command.env("WASDRA", env!("CARGO_BIN_EXE_wasdra"));
    let running = spawn_for_report(&mut command);
    wait_until("the scenario's rule", || rules(&cluster).len() == 1);
    cluster.prepare(0, "a").unwrap();
    let report: Value =
        serde_json::from_slice(&running.wait_with_output().unwrap().stdout).unwrap();
    let outcomes = "passed passed passed passed passed passed failed passed";
    assert_eq!(
        column(&report["steps"], "outcome"),
        outcomes.split(' ').collect::<Value>(),
        "{report}"
    );
    assert_has(
        &report.to_string(),
        &["its journal was reset", "the faults on node1 ended early"],
    );
}

#[test]
fn the_commands_choice_of_nodes_narrows_the_pods_too() {
    let cluster = Cluster::start(2);
    for node in ["node1", "node2"] {
        let metadata = json!({"namespace": "default", "name": node});
        (cluster.api()).put(
            "pods",
            json!({"metadata": metadata, "spec": {"nodeName": node}}),
        );
    }
    write(&cluster, " [{expect: {pods: {}, count: 1}, within: 1ms}]");
    cluster.cli("scenario s.yaml --node node2");
    assert_has(
        &cluster.run("scenario s.yaml").stdout,
        &["but found 2 pods"],
    );
}

#[test]
fn a_misspelt_driver_or_a_clear_that_cannot_work_fails_the_scenario() {
    let cluster = Cluster::start(1);
    let fault = "- {name: f, at: 5s, fault: {point: prepare, hold: true}}";
    for (steps, message) in [
        (
            "- {fault: {point: prepare, hold: true, driver: sim.wasdra.locl}}",
            "s.yaml:3: steps[1].fault.driver: no wasdra process runs",
        ),
        (
            "- {expect: {calls: {driver: sim.wasdra.locl}, count: 0}}",
            "s.yaml:3: steps[1].expect.calls.driver: no wasdra process runs",
        ),
        (
            "- {clear: f}\n- {clear: f}",
            "s.yaml:4: steps[2].clear: an earlier step",
        ),
        (
            "- {clear: f, at: 1s}",
            "s.yaml:3: steps[1].at: comes before",
        ),
    ] {
        write(&cluster, &format!("{fault}\n{steps}"));
        cluster.run("scenario s.yaml").assert_fails(&[message]);
    }
    // A script might have installed the driver, so only the end can tell.
    write(
        &cluster,
        " [{run: 'true'}, {expect: {calls: {driver: b.test}, count: 0}}]",
    );
    assert_has(
        &cluster.run("scenario s.yaml").stdout,
        &["FAIL end", "no wasdra process runs a driver named b.test"],
    );
}
