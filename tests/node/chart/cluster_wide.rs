//! The commands that reach every pod of the release through the API server's exec.

use std::fs::File;
use std::process::Command;

use serde_json::{Value, json};
use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::repository;
use wasdra_harness::{Claim, Component, Node, Pod, wait_for, wait_until};

use super::{SIM, create_user, remove_user, run_user, wait_for_failure};

/// `kubectl wasdra WORDS`.
fn plugin(node: &Node, words: &str) -> Command {
    let link = node.scratch().join("kubectl-wasdra");
    if !link.exists() {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_wasdra"), link).unwrap();
    }
    let mut command = node.command("sh");
    command.args(["-c", r#"PATH="$0:$PATH" exec kubectl wasdra "$@""#]);
    command.arg(node.scratch()).args(words.split_whitespace());
    command
}

#[track_caller]
fn cli(node: &Node, words: &str) -> String {
    plugin(node, words).read().unwrap()
}

#[track_caller]
fn json(node: &Node, words: &str) -> Value {
    serde_json::from_str(&cli(node, &format!("{words} -o json"))).unwrap()
}

fn column(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

pub fn a_fault_on_one_node_is_explained_and_leaves_the_other_alone([broken, sound]: &[Node; 2]) {
    wait_until("no host has a problem", || {
        plugin(sound, "status").read().is_ok()
    });
    let status = json(sound, &format!("status --driver {SIM}"));
    let nodes = json!(["<publisher>", broken.name(), sound.name()]);
    assert_eq!(column(&status["nodes"], "node"), nodes);

    let selector = format!("--node-selector kubernetes.io/hostname={}", broken.name());
    let id = cli(
        sound,
        &format!("fault add prepare --error out-of-order {selector}"),
    );
    create_user(broken, "unlucky", SIM);
    run_user(sound, "lucky", SIM);
    let failed = json(
        sound,
        "calls --wait --outcome error --claim unlucky --timeout 4m",
    );
    assert_eq!(failed["calls"][0]["node"], broken.name());
    wait_for_failure(broken, "unlucky", "out-of-order");
    assert_eq!(broken.phase("unlucky"), "Pending");
    assert_eq!(sound.prepare_failures("lucky"), [""; 0]);
    let why = cli(sound, "why pod/unlucky");
    let cause = format!("fails: out-of-order (injected by the fault {})", id.trim());
    assert!(
        why.contains(&cause) && why.contains("FailedPrepareDynamicResources"),
        "{why}"
    );

    let all = json!({"deviceClassName": SIM, "count": 8});
    sound.create_claim(Claim::new("greedy").request_exactly("gpus", all));
    sound.create(Pod::new("greedy").claim("greedy").on(&sound.name()));
    let why = wait_for("the scheduler gives up", || {
        Some(cli(sound, "why pod/greedy")).filter(|why| why.contains("The scheduler says"))
    });
    assert!(why.contains("8 devices: 7 free, 1 held"), "{why}");
    assert!(why.contains("by claim default/lucky of pod lucky"), "{why}");
    remove_user(sound, "greedy");

    cli(sound, &format!("fault remove {id}"));
    broken.wait_running("unlucky");
    remove_user(broken, "unlucky");
    remove_user(sound, "lucky");
}

pub fn a_scenario_runs_on_real_nodes_and_its_faults_end_when_it_is_killed([node, _]: &[Node; 2]) {
    let vanished = json!({"devices": {"driver": SIM, "state": "published"}, "count": 15});
    let gone_on = node.scratch().join("gone-on");
    let steps = json!({"steps": [
        {"pick": 1, "fault": {"point": "device", "driver": SIM, "vanish": true, "times": 1}},
        {"expect": vanished, "within": "4m"},
        {"run": "touch gone-on"},
        {"at": "1h", "run": "true"},
    ]});
    let mut command = node.wasdra();
    command.args([
        "scenario",
        "--cluster",
        &node.write("scenario.json", steps.to_string()),
    ]);
    let mut scenario = node.spawn("scenario", &mut command);
    wait_until("the scenario meets its expectation", || {
        gone_on.exists() || !scenario.is_running()
    });
    assert!(
        scenario.log().contains("ok    expect"),
        "{}",
        scenario.log()
    );
    scenario.kill();
    node.wait_devices(SIM, 16);
}

pub fn a_module_reaches_every_node_that_answers([first, second]: &[Node; 2]) {
    let module = File::open(repository().join("host/builtin/rules.wasm")).unwrap();
    plugin(first, "policy load -").stdin(module).run().unwrap();
    let policies = column(&json(first, "fault list")["nodes"], "policy");
    assert!(
        policies[0].is_object() && policies[0] == policies[1],
        "{policies}"
    );
    cli(first, "policy clear");

    second.stop_component(Component::Kubelet);
    let ran = plugin(first, "status").output().unwrap();
    second.start_component(Component::Kubelet);
    let [table, errors] = [ran.stdout, ran.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(ran.status.code(), Some(1));
    assert!(
        errors.contains("wasdra processes failed") && errors.contains(&second.name()),
        "{errors}"
    );
    assert!(
        table
            .lines()
            .any(|row| row.starts_with(&first.name()) && row.ends_with(" ok")),
        "{table}"
    );
    wait_until("both hosts answer again", || {
        plugin(first, "status").read().is_ok()
    });
}
