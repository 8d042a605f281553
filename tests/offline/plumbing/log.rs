//! The log never holds the host up, and never passes on what a terminal would obey.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::kubelet::sim;
use crate::support::host::{Node, PATIENCE, SIM, wait_for};
use crate::support::port::Port;

const CHATTY: &str = "chatty.example.com";

/// A host whose standard error is a pipe that only the test reads.
struct PipedHost {
    child: Child,
    /// The pipe is read only as lines are taken from here.
    log: Receiver<String>,
}

impl PipedHost {
    /// Starts a host, and has a guest log far more than the pipe and the log's queue hold.
    fn flooded(node: &Node) -> (Self, Port) {
        let settings = json!({"prepare": [{"log": ["x".repeat(2000), 100]}]});
        let guest = wasdra_harness::test_guest("misbehave");
        let config = json!({"drivers": [
            {"module": guest, "name": CHATTY, "settings": settings},
            {"module": "builtin:sim"},
        ]});
        let config = node.write("config.json", config.to_string());
        let mut command = node.command(&["--config", &config, "--listen", "127.0.0.1:0"]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (sender, log) = sync_channel(0);
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line.unwrap())));
        let host = Self { child, log };

        let line = host.read_until("metrics are at http://");
        let port = Port(line.rsplit('/').nth(1).unwrap().to_owned());
        let claim = node.claim("chatty", CHATTY, &["dev-0"]);
        for _ in 0..10 {
            node.prepare(CHATTY, &claim).unwrap();
            node.unprepare(CHATTY, &claim).unwrap();
        }
        (host, port)
    }

    fn read_until(&self, text: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.log.recv_timeout(PATIENCE).ok());
        lines.find(|line| line.contains(text)).expect(text)
    }

    fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }
}

impl Drop for PipedHost {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().unwrap();
    }
}

#[test]
fn a_log_that_nobody_reads_stalls_no_call_no_probe_and_no_shutdown() {
    let node = Node::start();
    let (mut host, port) = PipedHost::flooded(&node);

    node.prepare(SIM, &node.claim("a", SIM, &["gpu-0"]))
        .unwrap();
    assert_eq!(port.ask("GET", "/healthz").0, 200);
    host.terminate();
    assert!(wait_for("the host to end", || host.child.try_wait().unwrap()).success());
}

#[test]
fn dropped_lines_are_counted_and_the_log_says_so_once_it_is_read() {
    let node = Node::start();
    let (host, port) = PipedHost::flooded(&node);
    assert!(port.sum("wasdra_dropped_log_lines_total", &[]) > 0.0);

    host.read_until("dropped log lines");
    host.terminate();
    host.read_until("stopping");
}

#[test]
fn control_characters_are_escaped_in_both_formats() {
    let nasty = "a\u{9b}31m\u{202e}b\u{7f}é";
    for format in ["text", "json"] {
        let node = Node::start();
        let mut host = sim(&node, &["--allow-faults", "--log-format", format]);
        host.cli(&["fault", "add", "prepare", "--error", nasty]);
        host.terminate();

        let log = host.log();
        assert!(!log.contains(['\u{9b}', '\u{202e}', '\u{7f}']), "{log:?}");
        let line = log.lines().find(|line| line.contains("31m")).unwrap();
        assert!(line.contains("202e") && line.contains('é'), "{line}");
        assert_eq!(
            serde_json::from_str::<Value>(line).is_ok(),
            format == "json"
        );
    }
}
