//! A command and a host of different releases.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use serde_json::{Value, json};
use wasdra_harness::folders::repository;

use super::{Cluster, assert_has, column};
use crate::support::host::{SIM, fail, succeed, wait_until, wasdra};

/// Refuses each command and flag that release 0.1.0 did not have, as that release would.
/// `WASDRA_TEST_FIRST_RELEASE` names that release's own binary, to be run instead.
fn first_release() -> String {
    if let Ok(binary) = std::env::var("WASDRA_TEST_FIRST_RELEASE") {
        return format!("exec '{binary}' \"$@\"");
    }
    let flags = repository().join("tests/released/0.1.0/flags.txt");
    format!(
        r#"known() {{ grep -q -e "$1" '{}' || {{ echo "error: unexpected $1" >&2; exit 2; }}; }}
        known "^wasdra $1$"
        for word; do case $word in --) break ;; --*) known "^wasdra $1.* ${{word%%=*}} " ;; esac; done
        exec $WASDRA "$@""#,
        flags.display()
    )
}

#[test]
fn every_command_works_on_a_pod_of_the_first_release() {
    let cluster = Cluster::start(2);
    cluster.replace_program(1, &first_release());
    let both = json!(["node1", "node2"]);
    assert_eq!(column(&cluster.json("status")["nodes"], "node"), both);

    cluster.cli("fault add prepare --id mine --rpc-error=--odd --times 1 --percent 100 --for 1h");
    cluster.cli("fault add device --unhealthy --device gpu-1");
    assert_has(
        &cluster.cli("fault list"),
        &["node2 system/wasdra-2 mine prepare"],
    );
    assert_has(&cluster.prepare(1, "a").unwrap_err(), &["--odd"]);
    let waited = cluster.json("calls --wait --point prepare --outcome error,held");
    assert_eq!(column(&waited["calls"], "node"), json!(["node2"]));
    for newer in [
        "calls --reset",
        "calls --since 5m",
        "fault add prepare --hold --pod a",
    ] {
        (cluster.run(newer)).assert_fails(&[
            "1 of 2 wasdra processes failed",
            "upgrade the wasdra process",
        ]);
    }
    cluster.cli("fault remove mine");
    cluster.cli("fault clear");

    cluster.prepare(1, "b").unwrap();
    assert_has(
        &cluster.cli("release default/b --force"),
        &["wasdra-2): default/b from"],
    );
    assert_has(
        &cluster.cli("reregister --node node2"),
        &[&format!("register {SIM} again")],
    );
    let module = repository().join("host/builtin/sim.wasm");
    cluster.nodes[0].write("three.yaml", "count: 3\n");
    succeed(cluster.command("swap --settings three.yaml").arg(module));
    wait_until("three devices", || {
        cluster.nodes[1].api.device_names(SIM).len() == 3
    });
    cluster.cli("policy load builtin:chaos");
    (cluster.run("fault clear --node node2")).assert_fails(&["only builtin:rules has rules"]);
    cluster.cli("policy clear");
}

#[test]
fn a_pod_of_a_later_release_works_or_asks_for_a_newer_command() {
    let cluster = Cluster::start(1);
    let greeting = |oldest: u32| {
        let hello = json!({"version": "9.0.0", "protocol": 90, "oldestProtocol": oldest, "fleet": false, "new": 1});
        format!("echo '{}'", json!({"Ok": hello}))
    };
    let relay = "$WASDRA relay | { read -r hello; cat; }";
    cluster.replace_program(0, &format!("{}; {relay}", greeting(2)));
    assert_eq!(cluster.json("status")["ok"], true);

    let mend = [
        "the wasdra process is version 9.0.0",
        "upgrade this command",
    ];
    cluster.replace_program(0, &greeting(89));
    cluster.run("status").assert_fails(&mend);
    cluster.replace_program(
        0,
        &format!(r#"{}; read -r line; echo '{{"Ok":[]}}'"#, greeting(2)),
    );
    cluster.run("status").assert_fails(&mend);
}

#[test]
fn a_local_host_of_the_first_release_works_or_is_to_be_upgraded() {
    let cluster = Cluster::start(1);
    let (real, old) = (
        cluster.hosts[0].admin_socket().to_owned(),
        cluster.nodes[0].path("old.sock"),
    );
    let listener = UnixListener::bind(&old).unwrap();
    // Passes `status` on to today's host, and refuses all else in the words of release 0.1.0.
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let request = BufReader::new(&client).lines().next().unwrap().unwrap();
            if request.starts_with(r#"{"status""#) {
                let mut host = UnixStream::connect(&real).unwrap();
                writeln!(host, "{request}").unwrap();
                std::io::copy(&mut host, &mut client).unwrap();
            } else {
                let why = "the host cannot read the request; use its own version of wasdra, 0.1.0";
                writeln!(client, "{}", json!({ "Err": why })).unwrap();
            }
        }
    });
    let status = |flags: &[&str]| {
        let mut command = wasdra();
        command
            .args(["status", "-o", "json", "--admin-socket"])
            .arg(&old)
            .args(flags);
        command
    };
    let json = |flags| serde_json::from_str::<Value>(&succeed(&mut status(flags))).unwrap();
    assert_eq!(json(&[])["node"], "node1");
    assert_eq!(json(&["--node", "node1"])["ok"], true);
    let refusal = fail(&mut status(&["--node-selector", "pool=a"]));
    assert_has(
        &refusal,
        &[
            "the wasdra process is version 0.1.0 (protocol 1)",
            "upgrade the wasdra process",
        ],
    );
}
