//! Hardware that lags or must be set up, driven by the `laggard` guest.

mod imports;
mod rediscovery;
mod resuming;
mod setup;
mod waiting;

use std::fs;
use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use serde_json::{Value, json};
use wasdra::internal::model::{AnsweredDevice, ClaimRef};
use wasdra_harness::test_guest;

use crate::support::host::{Host, Node, block_on, wait_until};

const DRIVER: &str = "lag.example.com";

/// A node on which the guest may read everything, and takes its notes in `/notes`.
struct Lab {
    node: Node,
    module: String,
}

/// A step that adds a line to the notes.
fn note(text: &str) -> Value {
    json!({"note": ["/notes", text]})
}

impl Lab {
    fn new(settings: Value) -> Self {
        let lab = Self {
            node: Node::start(),
            module: test_guest("laggard").display().to_string(),
        };
        lab.configure(settings);
        lab
    }

    /// Writes the settings for the next host, and grants what they ask for.
    fn configure(&self, mut settings: Value) {
        let grants = &mut settings["grants"];
        if grants.is_null() {
            *grants =
                json!({"read": ["/"], "write": ["/notes", "/data"], "setup": ["/notes", "/sys"]});
        }
        self.node.write("grants.json", grants.to_string());
        self.node.write("settings.json", settings.to_string());
    }

    fn args<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        let module = ["--module", &self.module, "--driver-name", DRIVER];
        let files = ["--settings", "settings.json", "--grants", "grants.json"];
        [&module, &files, more].concat()
    }

    fn run(&self, more: &[&str]) -> Host {
        self.node.run(&self.args(more))
    }

    fn claim(&self, name: &str, device: &str) -> ClaimRef {
        self.node.claim(name, DRIVER, &[device])
    }

    fn prepare(&self, claim: &ClaimRef) -> Result<Vec<AnsweredDevice>> {
        self.node.prepare(DRIVER, claim)
    }

    #[track_caller]
    fn refusal(&self, claim: &ClaimRef) -> String {
        format!("{:#}", self.prepare(claim).unwrap_err())
    }

    /// Begins a prepare, and gives it up when the guest has noted `line` once more than before.
    fn abandon_prepare(&self, claim: &ClaimRef, line: &str) {
        let count = || self.notes().iter().filter(|noted| *noted == line).count();
        let (before, client) = (count(), self.node.dra(DRIVER));
        let (give_up, given_up) = tokio::sync::oneshot::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(|| {
                block_on(async {
                    tokio::select! {
                        answer = client.prepare_one(claim) => panic!("it ended with {answer:?}"),
                        _ = given_up => {}
                    }
                })
            });
            wait_until(line, || count() > before);
            drop(give_up);
        });
    }

    #[track_caller]
    fn wait_for_devices(&self, names: &[&str]) {
        let what = format!("the devices {names:?}");
        wait_until(&what, || self.node.api.device_names(DRIVER) == names);
    }

    /// The notes, with each run of equal lines as one line.
    fn story(&self) -> Vec<String> {
        let mut notes = self.notes();
        notes.dedup();
        notes
    }

    fn real(&self, path: &str) -> PathBuf {
        self.node.host_root().join(&path[1..])
    }

    fn touch(&self, path: &str) {
        self.node.write(&format!("root{path}"), "");
    }

    fn notes(&self) -> Vec<String> {
        let text = fs::read_to_string(self.real("/notes")).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    #[track_caller]
    fn wait_for_note(&self, line: &str) {
        wait_until(line, || self.notes().iter().any(|noted| noted == line));
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
