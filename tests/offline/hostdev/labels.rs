use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::host::{Host, Node, wait_until};

const FILE: &str = "nfd/wasdra-features.wasdra.local";
const MAJOR: &str = "feature.node.kubernetes.io/kernel-version.major";
const OS: &str = "feature.node.kubernetes.io/system-os_release.ID";

fn start() -> Node {
    let node = Node::start();
    node.write("root/proc/sys/kernel/osrelease", "6.1.0-18-amd64\n");
    node.write("root/etc/os-release", "ID=debian\n");
    node.write("nfd/other", "example.com/other=true\n");
    configure(&node, "kernel, os");
    node
}

fn configure(node: &Node, sources: &str) {
    let driver = format!("{{module: builtin:features, settings: {{sources: [{sources}]}}}}");
    node.write("config.yaml", format!("drivers: [{driver}]"));
}

fn remove_driver(node: &Node) {
    node.write("config.yaml", "drivers: [{module: builtin:sim}]");
}

fn run(node: &Node, flags: &[&str]) -> Host {
    node.run(&[&["--config", "config.yaml", "--nfd-dir", "nfd"], flags].concat())
}

#[test]
fn the_feature_file_is_untouched_by_a_restart_and_a_swap_and_goes_with_its_driver() {
    let node = start();
    let text = || fs::read_to_string(node.path(FILE)).unwrap_or_default();
    let mut host = run(&node, &[]);
    wait_until("the labels", || text().contains(&format!("{MAJOR}=6\n")));
    assert!(text().contains(&format!("{OS}=debian\n")));

    // While the file is open, no other can take its inode number.
    let first = fs::File::open(node.path(FILE)).unwrap();
    host.restart();
    host.cli(&["swap", "builtin:features"]);
    host.restart();
    assert_eq!(first.metadata().unwrap().nlink(), 1);

    configure(&node, "os");
    wait_until("only the OS label", || text() == format!("{OS}=debian\n"));
    remove_driver(&node);
    wait_until("the file to go", || !node.path(FILE).exists());
    assert!(node.path("nfd/other").exists());
    assert_eq!(node.api.writes("/nodes"), 0);
}

#[test]
fn on_the_node_only_the_drivers_own_labels_change_and_a_restart_writes_nothing() {
    let node = start();
    let mut object = node.api.node();
    object["metadata"]["labels"] = json!({"team": "a", OS: "theirs"});
    node.api.put("nodes", object);
    let labels = || node.api.node()["metadata"]["labels"].clone();

    node.api.fail("PATCH", "/nodes", 500, 1);
    let mut host = run(&node, &["--label-node"]);
    wait_until("the labels", || labels()[MAJOR] == "6");
    let conflict = "stays \"theirs\"";
    wait_until("the conflict", || host.cli(&["status"]).contains(conflict));
    assert!(!node.path(FILE).exists());

    let writes = node.api.writes("/nodes");
    host.restart();
    // The conflict is reported at the end of the new host's first round.
    wait_until("the conflict", || host.cli(&["status"]).contains(conflict));
    assert_eq!(node.api.writes("/nodes"), writes);

    remove_driver(&node);
    wait_until("only the others' labels", || {
        labels() == json!({"team": "a", OS: "theirs"})
    });
}

#[test]
fn labels_with_nowhere_to_go_are_a_problem_that_names_the_mend() {
    let node = start();
    fs::remove_dir_all(node.path("nfd")).unwrap();
    let host = run(&node, &[]);
    wait_until("the problem", || {
        host.cli(&["status"]).contains("--label-node")
    });
    fs::create_dir(node.path("nfd")).unwrap();
    wait_until("the file", || node.path(FILE).exists());
}

#[test]
fn a_withdrawal_of_labels_that_failed_is_tried_again() {
    let node = start();
    let labels = || node.api.node()["metadata"]["labels"].clone();
    let _host = run(&node, &["--label-node"]);
    wait_until("the labels", || labels()[MAJOR] == "6");

    node.api.fail("PATCH", "/nodes", 500, 3);
    remove_driver(&node);
    wait_until("the labels to go", || labels()[MAJOR].is_null());
}
