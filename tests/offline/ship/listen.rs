//! The port of `--listen`.

use std::net::TcpStream;

use crate::support::host::{Host, Node, SIM, wait_until};
use crate::support::port::Port;

fn listening(node: &Node) -> Host {
    node.run(&[
        "--module",
        "builtin:sim",
        "--allow-faults",
        "--listen",
        "127.0.0.1:0",
    ])
}

#[test]
fn a_host_is_ready_once_it_is_registered_and_published() {
    let node = Node::start();
    node.stop_kubelet();
    let host = listening(&node);
    let port = Port::of(&host);
    assert_eq!(port.ask("GET", "/healthz").0, 200);
    let (status, reason) = port.ask("GET", "/readyz");
    assert!(status == 503 && reason.contains(SIM), "{status} {reason}");

    node.start_kubelet();
    port.wait_ready();

    host.cli(&["fault", "add", "publish", "--error", "no slices today"]);
    host.cli(&["swap", "builtin:sim", "--settings-json", r#"{"count": 1}"#]);
    wait_until("/readyz fails", || port.ask("GET", "/readyz").0 == 503);
    wait_until("the error is counted", || {
        port.sum("wasdra_publish_errors_total", &[SIM]) >= 1.0
    });
    host.cli(&["fault", "clear"]);
    port.wait_ready();
}

#[test]
fn metrics_count_calls_devices_claims_faults_and_swaps() {
    let node = Node::start();
    let host = listening(&node);
    let port = Port::of(&host);
    port.wait_ready();
    assert_eq!(port.sum("wasdra_devices", &[SIM]), 8.0);

    let claim = node.claim("user", SIM, &["gpu-0"]);
    host.cli(&[
        "fault",
        "add",
        "prepare",
        "--rpc-error",
        "once",
        "--times",
        "1",
    ]);
    node.prepare(SIM, &claim).unwrap_err();
    node.prepare(SIM, &claim).unwrap();
    let prepare = "NodePrepareResources";
    assert_eq!(
        port.sum("wasdra_calls_total", &[prepare, r#"result="ok""#]),
        1.0
    );
    assert_eq!(
        port.sum("wasdra_calls_total", &[prepare, r#"result="error""#]),
        1.0
    );
    assert_eq!(
        port.sum("wasdra_call_duration_seconds_count", &[prepare]),
        2.0
    );
    assert_eq!(
        port.sum("wasdra_faults_total", &[r#"point="prepare""#]),
        1.0
    );
    assert_eq!(port.sum("wasdra_prepared_claims", &[SIM]), 1.0);
    node.unprepare(SIM, &claim).unwrap();
    assert_eq!(port.sum("wasdra_prepared_claims", &[SIM]), 0.0);

    let settings = r#"{"count": 3, "unhealthy": ["gpu-1"]}"#;
    host.cli(&["swap", "builtin:sim", "--settings-json", settings]);
    assert_eq!(port.sum("wasdra_swaps_total", &[r#"result="ok""#]), 1.0);
    wait_until("the gauges follow the swap", || {
        port.sum("wasdra_devices", &[]) == 3.0
    });
    assert_eq!(port.sum("wasdra_unhealthy_devices", &[]), 1.0);
}

#[test]
fn the_port_only_reads_and_outlasts_idle_clients() {
    let node = Node::start();
    let host = listening(&node);
    let port = Port::of(&host);
    for method in ["POST", "PUT", "DELETE"] {
        assert_eq!(port.ask(method, "/metrics").0, 405);
    }
    assert_eq!(port.ask("GET", "/status").0, 404);

    let _idle: Vec<_> = (0..100)
        .map(|_| TcpStream::connect(&port.0).unwrap())
        .collect();
    assert_eq!(port.ask("GET", "/healthz").0, 200);
}

#[test]
fn a_malformed_address_ends_the_start() {
    let error = Node::start().run_fails(&["--module", "builtin:sim", "--listen", "8080"]);
    assert!(error.contains("--listen takes"), "{error}");
}

#[test]
fn a_guests_trap_is_counted() {
    let node = Node::start();
    let guest = wasdra_harness::test_guest("misbehave")
        .display()
        .to_string();
    let flags = [
        "--driver-name",
        "a.io",
        "--settings-json",
        r#"{"prepare": ["trap"]}"#,
        "--listen",
        "127.0.0.1:0",
    ];
    let host = node.run(&[&["--module", guest.as_str()], &flags[..]].concat());
    node.prepare("a.io", &node.claim("c", "a.io", &["dev-0"]))
        .unwrap_err();
    assert_eq!(Port::of(&host).sum("wasdra_guest_traps_total", &[]), 1.0);
}
