//! The admin socket's guards.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use super::{Bench, assert_has};
use crate::support::host::{fail, wait_until, wasdra};

fn reply_to(bench: &Bench, request: &[u8]) -> String {
    let mut stream = UnixStream::connect(bench.host.admin_socket()).unwrap();
    // The host may refuse, and close, before it has read everything.
    stream.write_all(request).ok();
    stream.shutdown(Shutdown::Write).ok();
    let mut reply = String::new();
    BufReader::new(stream).read_line(&mut reply).unwrap();
    reply
}

#[test]
fn a_command_with_no_host_names_the_socket_and_the_mend() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = wasdra();
    command.args(["fault", "list", "--admin-socket"]);
    let error = fail(command.arg(folder.path().join("none.sock")));
    assert_has(&error, "none.sock");
    assert_has(&error, "wasdra run");
}

#[test]
fn the_socket_is_private_and_a_second_host_does_not_take_it() {
    let bench = Bench::start();
    let socket = bench.host.admin_socket();
    assert_eq!(socket.metadata().unwrap().mode() & 0o777, 0o600);
    let mut second = (bench.node).command(&["--module", "builtin:sim", "--driver-name", "b.test"]);
    second.env("WASDRA_ADMIN_SOCKET", socket);
    let second = bench.node.spawn_command(second);
    second.wait_for_log("another wasdra process is listening");
    assert_eq!(bench.json("status")["faultsAllowed"], true);
}

#[test]
fn malformed_and_oversized_requests_are_refused() {
    let bench = Bench::with(&["--max-module-size", "2Mi", "--max-config-size", "1Ki"]);
    let swap = |bytes: u64| {
        let module = format!(r#"{{"attached":{{"origin":"m.wasm","bytes":{bytes}}}}}"#);
        format!("{{\"swap\":{{\"upload\":{{\"module\":{module}}}}}}}\nabc")
    };
    for (request, cause) in [
        ("\u{1}nonsense\n".into(), "cannot read the request"),
        (
            format!("{{\"addFault\":{}\n", "{\"a\":".repeat(5000)),
            "cannot read",
        ),
        ("x".repeat(300_000), "the request is larger"),
        (swap(u64::MAX), "--max-module-size"),
        (swap(4), "arrived only in part"),
    ] {
        assert_has(&reply_to(&bench, request.as_bytes()), cause);
    }
    bench.node.write("big", vec![b'#'; 3 << 20]);
    assert_has(&bench.refusal("swap big"), "--max-module-size");
    let refusal = bench.refusal("swap builtin:sim --settings big");
    assert_has(&refusal, "--max-config-size");
    bench.prepare(&bench.claim("a", "gpu-0")).unwrap();
}

#[test]
fn idle_connections_are_bounded_and_do_not_stop_the_driver() {
    let bench = Bench::start();
    let connect = |_| UnixStream::connect(bench.host.admin_socket()).unwrap();
    let idle: Vec<_> = (0..80).map(connect).collect();
    assert_has(&bench.refusal("status"), "64 commands");
    bench.prepare(&bench.claim("a", "gpu-0")).unwrap();
    drop(idle);
    wait_until("room for a command", || {
        let output = bench.host.command(&["status"]).output().unwrap();
        output.status.success()
    });
}
