//! Commands on many nodes, through the fake API server's exec.

mod commands;
mod releases;
mod scenario;
mod silence;
mod why;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::fake_api::FakeApi;
use crate::support::host::{Host, Node, SIM, succeed, wait_until, wasdra};

/// Made-up nodes with `builtin:sim`, whose hosts are pods on the first node's API server.
struct Cluster {
    hosts: Vec<Host>,
    nodes: Vec<Node>,
}

impl Cluster {
    /// `node1` is in the pool `a`, and the others are in `b`.
    fn start(count: usize) -> Self {
        let nodes: Vec<_> = (0..count).map(|_| Node::start()).collect();
        let mut cluster = Self {
            hosts: Vec::new(),
            nodes,
        };
        for index in 0..count {
            let name = format!("node{}", index + 1);
            let labels = json!({"pool": if index == 0 { "a" } else { "b" }});
            let object = json!({"metadata": {"name": name, "labels": labels}});
            cluster.api().put("nodes", object.clone());
            let node = &cluster.nodes[index];
            node.api.put("nodes", object);
            let flags = [
                "--module",
                "builtin:sim",
                "--allow-faults",
                "--node-name",
                &name,
            ];
            cluster.hosts.push(node.run(&flags));
            cluster.api().put("pods", cluster.pod(index));
        }
        wait_until("every host to serve", || cluster.run("status").code == 0);
        cluster
    }

    fn api(&self) -> &FakeApi {
        &self.nodes[0].api
    }

    /// The running pod of a node's host.
    fn pod(&self, index: usize) -> Value {
        let socket = self.hosts[index].admin_socket();
        json!({
            "metadata": {
                "namespace": "system",
                "name": format!("wasdra-{}", index + 1),
                "labels": {"app.kubernetes.io/name": "wasdra"},
                "annotations": {"program": env!("CARGO_BIN_EXE_wasdra"), "socket": socket},
            },
            "spec": {
                "nodeName": format!("node{}", index + 1),
                "containers": [{"name": "wasdra", "args": ["run"]}],
            },
            "status": {"containerStatuses": [{"name": "wasdra", "state": {"running": {}}}]},
        })
    }

    /// Has a shell script stand for `wasdra` in a node's pod. In it, `$WASDRA` is the real binary.
    fn replace_program(&self, index: usize, script: &str) {
        let binary = env!("CARGO_BIN_EXE_wasdra");
        let script = format!("#!/bin/sh\nWASDRA='{binary}'\n{script}\n");
        let path = self.nodes[index].write("program", script);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        let mut pod = self.pod(index);
        pod["metadata"]["annotations"]["program"] = path.into();
        self.api().put("pods", pod);
    }

    /// `wasdra WORDS --cluster`.
    fn command(&self, words: &str) -> Command {
        let mut command = wasdra();
        command.args(words.split_whitespace()).arg("--cluster");
        command.env("KUBECONFIG", self.api().kubeconfig());
        command.current_dir(self.nodes[0].path(""));
        command
    }

    fn run(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    #[track_caller]
    fn cli(&self, words: &str) -> String {
        succeed(&mut self.command(words))
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.cli(&format!("{words} -o json"))).unwrap()
    }

    /// Prepares a new claim for `gpu-0` on a node, and gives the error if that fails.
    fn prepare(&self, index: usize, name: &str) -> Result<(), String> {
        let node = &self.nodes[index];
        let claim = node.claim(name, SIM, &[&format!("node{}/gpu-0", index + 1)]);
        let prepared = node.prepare(SIM, &claim);
        prepared.map(drop).map_err(|error| format!("{error:#}"))
    }
}

/// A command that has ended.
#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn assert_fails(&self, parts: &[&str]) {
        assert_eq!(self.code, 1, "{self:?}");
        assert_has(&self.stderr, parts);
    }
}

/// Runs of spaces count as one, so that a table's row can be named.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let words: Vec<_> = text.split(' ').filter(|word| !word.is_empty()).collect();
    for part in parts {
        assert!(
            words.join(" ").contains(part),
            "{part:?} is not in:\n{text}"
        );
    }
}

fn column(list: &Value, key: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[key].clone()).collect()
}
