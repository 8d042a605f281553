//! Guests that call helpers, ask about the cluster, or validate parameters.

mod calls;
mod chart;
mod cluster;
mod recorded;
mod server;
mod validate;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use crate::support::drivers::SUBJECT;
use crate::support::host::wasdra;

const SOCKET: &str = "/run/helper/api.sock";

/// Settings for `inquirer`, which ask for `get` and `set` on [`SOCKET`] unless `more` says otherwise.
fn settings(more: Value) -> Value {
    let mut all = json!({"socket": SOCKET, "reads": ["get"], "changes": ["set"]});
    for (key, value) in more.as_object().unwrap() {
        all[key] = value.clone();
    }
    all
}

/// Just what `inquirer` asks for with these settings.
fn grants(settings: &Value) -> Value {
    let list = |key: &str| settings[key].as_array().cloned().unwrap_or_default();
    let helper =
        |socket| json!({"socket": socket, "reads": list("reads"), "changes": list("changes")});
    let mounts = list("writableMounts").into_iter();
    json!({
        "helpers": settings.get("socket").map(helper).as_slice(),
        "nodeLabels": list("nodeLabels"),
        "mounts": mounts.map(|path| json!({"path": path, "writable": true})).collect::<Value>(),
    })
}

/// A config entry for `inquirer`, granted what it asks for.
fn inquirer(settings: Value) -> Value {
    json!({"module": test_guest("inquirer"), "name": SUBJECT, "grants": grants(&settings), "settings": settings})
}

/// `wasdra VERB GUEST` on a made-up node, with time to spare for a busy machine.
fn author(verb: &str, guest: &str, settings: &Value, root: &Path) -> Command {
    let mut command = wasdra();
    command.arg(verb).arg(test_guest(guest));
    command.args([
        "--max-call-time",
        "2m",
        "--settings-json",
        &settings.to_string(),
    ]);
    command.arg("--host-root").arg(root);
    command
}

/// Like [`author`] for `inquirer`, with `--grants`, which lets it connect.
fn granted(verb: &str, settings: &Value, root: &Path) -> Command {
    let file = root.join("grants.json");
    fs::write(&file, grants(settings).to_string()).unwrap();
    let mut command = author(verb, "inquirer", settings, root);
    command.arg("--grants").arg(file);
    command
}

/// The JSON that a command prints, whether or not it then fails.
#[track_caller]
fn printed(command: &mut Command) -> Value {
    let output = command.args(["-o", "json"]).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// The outcome of each step of `discover`, as `inspect` shows it.
#[track_caller]
fn notes(inspect: &mut Command) -> Vec<String> {
    serde_json::from_value(printed(inspect)["notes"].take()).unwrap()
}

/// One check's outcome and detail, as `outcome: detail`.
#[track_caller]
fn finding(report: &Value, name: &str) -> String {
    let mut checks = report["checks"].as_array().unwrap().iter();
    let found = checks
        .find(|check| check["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {report:#}"));
    let [outcome, detail] = ["outcome", "detail"].map(|key| found[key].as_str().unwrap());
    format!("{outcome}: {detail}")
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

#[test]
fn a_guest_has_only_the_optional_interfaces_that_it_uses() {
    let used = |guest| {
        let module = fs::read(test_guest(guest)).unwrap();
        let encoder = wit_component::ComponentEncoder::default().module(&module);
        let component = encoder.unwrap().encode().unwrap();
        let wit_component::DecodedWasm::Component(resolve, world) =
            wit_component::decode(&component).unwrap()
        else {
            panic!("{guest} is no component");
        };
        let world = &resolve.worlds[world];
        let names: Vec<_> = (world.imports.keys().chain(world.exports.keys()))
            .map(|key| resolve.name_world_key(key))
            .collect();
        ["wasdra:helper/", "wasdra:cluster/", "wasdra:validate/"]
            .map(|package| names.iter().any(|name| name.starts_with(package)))
    };
    assert_eq!(used("scratch"), [false, false, false]);
    assert_eq!(used("loop"), [true, false, true]);
    assert_eq!(used("inquirer"), [true, true, true]);
}
