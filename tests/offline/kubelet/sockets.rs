//! Socket files: made, mended, shared between hosts, and removed.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use wasdra::internal::rehearsal::DraClient;

use super::{host_sockets, sim};
use crate::support::host::{Node, SIM, block_on, wait_until};

const SOCKETS: [&str; 3] = [
    "plugins/sim.wasdra.local/dra.sock",
    "plugins/sim.wasdra.local/dra@main.sock",
    "plugins_registry/sim.wasdra.local@reg.sock",
];

/// What a liveness probe does: an empty prepare on the conventional name.
fn dra_sock_answers(node: &Node, driver: &str) -> bool {
    let socket = node
        .kubelet_dir()
        .join("plugins")
        .join(driver)
        .join("dra.sock");
    let probe = async {
        DraClient::connect(&socket, &["v1.DRAPlugin"])
            .await?
            .prepare(&[])
            .await
    };
    block_on(probe).is_ok_and(|answers| answers.is_empty())
}

#[test]
fn sigterm_finishes_calls_in_flight_ends_streams_and_removes_the_sockets() {
    let node = Node::start();
    let mut host = sim(&node, &[]);
    let mut health = block_on(node.dra(SIM).health()).unwrap();
    assert_eq!(host_sockets(&node), SOCKETS);
    assert!(dra_sock_answers(&node, SIM));
    let _silent_client = UnixStream::connect(node.kubelet_dir().join(SOCKETS[1])).unwrap();
    let claim = node.claim("slow", SIM, &["gpu-0"]);
    node.api
        .delay("GET", "resourceclaims/slow", Duration::from_secs(3), 1);

    thread::scope(|scope| {
        let call = scope.spawn(|| node.prepare(SIM, &claim));
        wait_until("the prepare to begin", || {
            node.api.count("GET", "resourceclaims/slow") > 0
        });
        assert!(host.terminate().success());
        assert_eq!(call.join().unwrap().unwrap()[0].device.name, "gpu-0");
    });

    let end = std::iter::repeat_with(|| block_on(health.next())).find_map(Result::err);
    assert_eq!(end.unwrap().to_string(), "the health stream ended");
    assert_eq!(host_sockets(&node), [""; 0]);
}

#[test]
fn the_sockets_of_a_killed_host_are_replaced() {
    let node = Node::start();
    let mut host = sim(&node, &[]);
    node.wait_registered(SIM);
    host.kill();
    assert_eq!(host_sockets(&node), SOCKETS);

    host.restart();

    wait_until("a new registration", || {
        node.kubelet().times_registered(SIM) == 2
    });
    node.prepare(SIM, &node.claim("a", SIM, &["gpu-0"]))
        .unwrap();
}

#[test]
fn a_second_host_without_a_pod_uid_is_refused_and_disturbs_nothing() {
    let node = Node::start();
    let _first = sim(&node, &[]);
    node.wait_registered(SIM);

    let refusal = node.run_fails(&["--module", "builtin:sim"]);

    assert!(
        refusal.contains("another wasdra process") && refusal.contains("--pod-uid"),
        "{refusal}"
    );
    assert_eq!(host_sockets(&node), SOCKETS);
    assert_eq!(node.kubelet().times_registered(SIM), 1);
    node.prepare(SIM, &node.claim("a", SIM, &["gpu-0"]))
        .unwrap();
}

#[test]
fn another_programs_dra_sock_is_taken_over_only_once_it_is_dead() {
    let node = Node::start();
    let path = node.kubelet_dir().join(SOCKETS[0]);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let other_program = UnixListener::bind(&path).unwrap();

    let refusal = node.run_fails(&["--module", "builtin:sim"]);
    assert!(
        refusal.contains("another program already serves"),
        "{refusal}"
    );
    assert_eq!(host_sockets(&node), [SOCKETS[0]]);

    drop(other_program);
    // A process that another test is starting holds a copy of the listener until it execs.
    wait_until("the listener to close", || {
        UnixStream::connect(&path).is_err()
    });
    let _host = sim(&node, &[]);
    assert!(dra_sock_answers(&node, SIM));
}

#[test]
#[cfg(target_os = "linux")]
fn hosts_with_pod_uids_share_the_longest_driver_name_and_clean_up_after_the_dead() {
    let node = Node::start();
    let driver = format!("{}.example.com", "d".repeat(51));
    let start = |pod: u8| {
        let uid = format!("0b9f1c1e-6a52-4d0c-9f55-3c1f4a7e2d1{pod}");
        sim(&node, &["--driver-name", &driver, "--pod-uid", &uid])
    };
    let registered = |count| {
        wait_until("the registrations", || {
            node.kubelet().registrations().len() == count
        })
    };
    let claim = node.claim("a", &driver, &["gpu-0"]);

    let mut oldest = start(1);
    node.prepare(&driver, &claim).unwrap();
    let own_sockets = host_sockets(&node);
    let mut newer = start(2);
    registered(2);
    assert_eq!(host_sockets(&node).len(), 5);
    node.unprepare(&driver, &claim).unwrap();
    assert!(node.cdi_files().is_empty());

    assert!(newer.terminate().success());
    assert_eq!(host_sockets(&node), own_sockets);
    assert!(dra_sock_answers(&node, &driver));

    let mut doomed = start(3);
    wait_until("a third registration", || {
        node.kubelet().times_registered(&driver) == 3
    });
    doomed.kill();
    wait_until("the dead host's sockets to go", || {
        host_sockets(&node) == own_sockets
    });
    wait_until("dra.sock to lead to the survivor", || {
        dra_sock_answers(&node, &driver)
    });
    registered(1);

    oldest.kill();
    let _successor = start(4);
    wait_until("only the successor's sockets to be left", || {
        host_sockets(&node).len() == 3
    });
    node.prepare(&driver, &claim).unwrap();
}

#[test]
fn deleted_sockets_are_bound_again() {
    let node = Node::start();
    let _host = sim(&node, &[]);
    node.wait_registered(SIM);
    let is_whole = || host_sockets(&node) == SOCKETS && dra_sock_answers(&node, SIM);

    for socket in SOCKETS {
        fs::remove_file(node.kubelet_dir().join(socket)).unwrap();
        wait_until(socket, is_whole);
    }
    wait_until("a new registration", || {
        node.kubelet().times_registered(SIM) == 2
    });

    // Twice, since the second time depends on the new folder being watched.
    node.stop_kubelet();
    for round in 0..2 {
        let registry = node.kubelet_dir().join("plugins_registry");
        fs::rename(registry, node.path(format!("moved-{round}"))).unwrap();
        wait_until("the folder to be made again", is_whole);
    }
    node.start_kubelet();
    node.prepare(SIM, &node.claim("a", SIM, &["gpu-0"]))
        .unwrap();
}

#[test]
fn flags_that_cannot_work_end_with_one_message_and_no_socket() {
    let node = Node::start();
    let too_long = node.path("k".repeat(80)).display().to_string();
    let below_a_file = format!("{}/k", node.write("file", ""));
    for (flags, words) in [
        (["--no-dra-v1", "--no-dra-v1beta1"], "nothing to serve"),
        (["--kubelet-dir", &too_long], "use a shorter --kubelet-dir"),
        (["--kubelet-dir", &below_a_file], &below_a_file),
        (["--registration-socket", "../x@reg.sock"], "and no folder"),
    ] {
        let message = node.run_fails(&[&["--module", "builtin:sim"], &flags[..]].concat());
        assert!(message.contains(words), "{message}");
        assert_eq!(host_sockets(&node), [""; 0]);
    }
}
