//! What the kernel shows of the host's watches and connections.

use std::fs;

use serde_json::{Value, json};

use crate::support::host::{Host, Node, wait_until};

/// What each of the host's file descriptors is open on, such as `socket:[1234]`.
fn descriptors(host: &Host) -> Vec<String> {
    let all = fs::read_dir(format!("/proc/{}/fd", host.pid())).unwrap();
    // A descriptor may be closed before it is read.
    let targets = all.flatten().flat_map(|fd| fs::read_link(fd.path()));
    targets.map(|path| path.display().to_string()).collect()
}

#[test]
fn all_drivers_share_one_inotify_instance() {
    let node = Node::start();
    let entry = |n| json!({"module": "builtin:sim", "name": format!("d{n}.example.com")});
    let config = json!({"drivers": (0..5).map(entry).collect::<Value>()});
    let host = node.run(&["--config", &node.write("config.json", config.to_string())]);
    wait_until("the registrations", || {
        node.kubelet().registrations().len() == 5
    });

    let instances = || {
        descriptors(&host)
            .iter()
            .filter(|fd| fd.contains("inotify"))
            .count()
    };
    wait_until("a watch", || instances() > 0);
    assert_eq!(instances(), 1);
}

#[test]
fn every_connection_to_the_api_server_has_keep_alives() {
    const KEEP_ALIVE_TIMER: &str = "02:";
    let node = Node::start();
    let host = node.run(&["--module", "builtin:sim"]);
    wait_until("the watch", || {
        node.api.count("WATCH", "resourceslices") > 0
    });

    // Another timer shows while data is unacknowledged.
    wait_until("a keep-alive timer on each connection", || {
        let (own, table) = (
            descriptors(&host),
            fs::read_to_string("/proc/net/tcp").unwrap(),
        );
        let rows = table
            .lines()
            .map(|row| row.split_whitespace().collect::<Vec<_>>());
        let rows = rows.filter(|row| own.contains(&format!("socket:[{}]", row[9])));
        let timers: Vec<_> = rows.map(|row| row[5]).collect();
        !timers.is_empty()
            && timers
                .iter()
                .all(|timer| timer.starts_with(KEEP_ALIVE_TIMER))
    });
}
