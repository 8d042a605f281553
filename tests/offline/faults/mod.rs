//! Faults, policies, swaps and the commands that reach a running host.

mod admin;
mod calls;
mod clock;
mod cluster;
mod effects;
mod filters;
mod policies;
mod status;
mod swaps;

use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use serde_json::Value;
use wasdra::internal::model::{AnsweredDevice, ClaimRef};

use crate::support::host::{Host, Node, SIM, block_on};

/// `builtin:sim` on a made-up node, registered, with faults allowed.
struct Bench {
    host: Host,
    node: Node,
}

impl Bench {
    fn start() -> Self {
        Self::with(&[])
    }

    fn with(flags: &[&str]) -> Self {
        let node = Node::start();
        // On a busy machine even a quick policy can overrun the default.
        let common = "--module builtin:sim --allow-faults --max-policy-time 30s";
        let host = node.run(&[&words(common), flags].concat());
        if !flags.contains(&"device-plugin") {
            node.wait_registered(SIM);
        }
        Self { host, node }
    }

    /// Runs a command, given as words without spaces, and gives its output.
    #[track_caller]
    fn cli(&self, command: &str) -> String {
        self.host.cli(&words(command)).trim_end().to_owned()
    }

    #[track_caller]
    fn json(&self, command: &str) -> Value {
        self.host.json(&words(command))
    }

    #[track_caller]
    fn refusal(&self, command: &str) -> String {
        self.host.cli_fails(&words(command))
    }

    /// Makes `rule` the only one.
    #[track_caller]
    fn only_fault(&self, rule: &str) {
        self.cli("fault clear");
        self.cli(&format!("fault add {rule}"));
    }

    /// The last of the calls that `calls --wait` finds with these flags.
    #[track_caller]
    fn wait_for_call(&self, flags: &str) -> Value {
        let found = self.json(&format!("calls --wait --timeout 90s {flags}"));
        found["calls"].as_array().unwrap().last().unwrap().clone()
    }

    fn claim(&self, name: &str, device: &str) -> ClaimRef {
        self.node.claim(name, SIM, &[device])
    }

    fn prepare(&self, claim: &ClaimRef) -> Result<Vec<AnsweredDevice>> {
        self.node.prepare(SIM, claim)
    }

    fn unprepare(&self, claim: &ClaimRef) -> Result<()> {
        self.node.unprepare(SIM, claim)
    }

    /// Prepares the claims in one call, and gives the error, or none, under each UID in the answer.
    fn prepare_all(&self, claims: &[&ClaimRef]) -> BTreeMap<String, Option<String>> {
        let claims: Vec<_> = claims.iter().copied().cloned().collect();
        let answers = block_on(self.node.dra(SIM).prepare(&claims)).unwrap();
        let answers = answers.into_iter();
        answers.map(|(uid, answer)| (uid, answer.err())).collect()
    }

    /// Starts a prepare, and returns once the policy holds it.
    fn held_prepare(&self, claim: &ClaimRef) -> JoinHandle<Result<Vec<AnsweredDevice>>> {
        let (client, held) = (self.node.dra(SIM), claim.clone());
        let call = thread::spawn(move || block_on(client.prepare_one(&held)));
        self.wait_for_call(&format!("--outcome held --claim {claim}"));
        call
    }

    fn is_prepared(&self, claim: &ClaimRef) -> bool {
        let files = self.node.cdi_files();
        files.keys().any(|name| name.contains(claim.uid.as_str()))
    }
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, part: &str) {
    assert_has(&format!("{:#}", result.unwrap_err()), part);
}

/// One field of each object in a list.
fn column(list: &Value, key: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[key].clone()).collect()
}
