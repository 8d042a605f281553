//! Calls to a helper that really listens.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::server::TestHelper;
use super::{SOCKET, assert_says, granted, inquirer, notes, settings};
use crate::support::drivers::{LONG_CALLS, SUBJECT};
use crate::support::host::{Node, wait_for};

#[test]
fn discover_may_call_only_the_granted_methods_that_change_nothing() {
    let node = Node::start();
    let helper = TestHelper::start(&node.host_root(), SOCKET);
    let other = TestHelper::start(&node.host_root(), "/run/helper/other.sock");
    let steps = json!({"discover": [
        {"call": "get"},
        {"call": "set"},
        {"call": "wipe"},
        {"call": "get/../set"},
        {"callWith": {"method": "get", "socket": "/run/helper/other.sock"}},
        {"callWith": {"method": "get", "padding": 1 << 20}},
    ]});
    let outcomes = notes(&mut granted("inspect", &settings(steps), &node.host_root()));
    assert_eq!(outcomes[0], r#"{"get":{"from":"guest"}}"#);
    assert_says(
        &outcomes[1],
        &["Denied", "\"set\"", "may not change the node"],
    );
    assert_says(
        &outcomes[2],
        &["Denied", "\"wipe\"", SOCKET, "`helpers` grant"],
    );
    assert_says(&outcomes[3], &["Denied"]);
    assert_says(&outcomes[4], &["Denied", "other.sock"]);
    assert_says(&outcomes[5], &["request is larger than the limit"]);
    assert_eq!((helper.connections(), other.connections()), (1, 0));
}

#[test]
fn a_bad_answer_is_an_error_that_names_its_method_and_cause() {
    let node = Node::start();
    let helper = TestHelper::start(&node.host_root(), SOCKET);
    let cases = [
        ("busy", "Refused(409): cannot call \"busy\""),
        ("busy", r"it answered 409: in use\n\u{1b}[0m"),
        ("moved", "Refused(307)"),
        ("prose", "its answer is not JSON"),
        ("cut", "its answer broke off"),
        ("garbage", "it gave no HTTP answer"),
        ("huge", "--max-answer-size"),
        ("empty", "null"),
    ];
    let methods = cases.map(|(method, _)| method);
    let mut steps = methods.map(|method| json!({ "call": method })).to_vec();
    steps.push(json!({"callWith": {"method": "silent", "timeoutMs": 50}}));
    let settings =
        settings(json!({"reads": ([&methods[..], &["silent"]].concat()), "discover": steps}));
    let outcomes =
        notes(granted("inspect", &settings, &node.host_root()).args(["--max-answer-size", "2Mi"]));
    for ((_, cause), outcome) in cases.iter().zip(&outcomes) {
        assert_says(outcome, &[cause]);
    }
    assert_says(&outcomes[cases.len()], &["Timeout", "within 50 ms"]);
    assert!(
        !helper.methods().contains(&"set".into()),
        "a redirect was followed"
    );
}

#[test]
fn a_change_is_undone_after_a_failure_and_a_helper_that_is_down_leaves_nothing_to_undo() {
    let node = Node::start();
    let driver = inquirer(settings(json!({
        "strict": true,
        "changes": ["set", "unset"],
        "reads": ["busy"],
        "prepare": [{"call": "set"}, {"call": "busy"}],
        "unprepare": [{"call": "unset"}],
    })));
    let host = node.run_drivers(&[driver], LONG_CALLS);
    let claim = node.claim("c", SUBJECT, &["dev-0"]);
    let failure = || node.prepare(SUBJECT, &claim).unwrap_err().to_string();
    assert_says(&failure(), &["Unavailable", "does not exist", SOCKET]);

    let path = node.host_root().join(&SOCKET[1..]);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    drop(UnixListener::bind(&path).unwrap());
    assert_says(&failure(), &["Unavailable", "refused"]);
    assert!(!host.log().contains("unset"));

    fs::remove_file(path).unwrap();
    let helper = TestHelper::start(&node.host_root(), SOCKET);
    assert_says(&failure(), &["409"]);
    assert_eq!(helper.methods(), ["set", "busy", "unset"]);
}

#[test]
fn a_change_is_on_record_before_it_is_sent() {
    let node = Node::start();
    let helper = TestHelper::start(&node.host_root(), SOCKET);
    let driver = inquirer(settings(json!({
        "changes": ["silent", "unset"],
        "prepare": [{"call": "silent"}],
        "unprepare": [{"call": "unset"}],
    })));
    let mut host = node.run_drivers(&[driver], LONG_CALLS);
    let claim = node.claim("c", SUBJECT, &["dev-0"]);
    let _prepares = node.begin_prepares(SUBJECT, std::slice::from_ref(&claim));
    wait_for("the helper is called", || helper.methods().pop());
    host.kill();
    host.restart();
    wait_for("an unprepare", || node.unprepare(SUBJECT, &claim).ok());
    assert_eq!(helper.methods(), ["silent", "unset"]);
}

#[test]
fn no_grant_reaches_the_hosts_own_sockets_or_one_that_a_container_could_replace() {
    let node = Node::start();
    let root = node.host_root();
    // The test's own servers lie where the protected sockets would.
    let helpers = [
        "/var/lib/kubelet/device-plugins/kubelet.sock",
        "/run/wasdra/admin.sock",
        "/srv/shared/a.sock",
        SOCKET,
    ]
    .map(|socket| TestHelper::start(&root, socket));
    symlink("/var/lib/kubelet/device-plugins", root.join("alias")).unwrap();
    symlink(SOCKET, root.join("link.sock")).unwrap();
    for (socket, cause) in [
        (
            "/var/lib/kubelet/device-plugins/kubelet.sock",
            "wasdra's own files",
        ),
        ("/run/wasdra/admin.sock", "wasdra's own files"),
        ("/alias/kubelet.sock", "wasdra's own files"),
        ("/link.sock", "which no `helpers` grant covers"),
        ("/srv/shared/a.sock", "writable mount"),
    ] {
        let settings = settings(
            json!({"socket": socket, "writableMounts": ["/srv/shared"], "discover": [{"call": "get"}]}),
        );
        assert_says(
            &notes(&mut granted("inspect", &settings, &root))[0],
            &["Denied", cause],
        );
    }
    assert_eq!(helpers.map(|helper| helper.connections()), [0; 4]);
}

#[test]
fn a_guest_that_calls_a_change_a_read_is_refused_at_load() {
    let node = Node::start();
    let mut driver = inquirer(settings(json!({})));
    driver["settings"] = settings(json!({"reads": ["set"], "changes": []}));
    node.configure(&[driver]);
    let log = node.run_fails(&["--config", "config.json"]);
    assert_says(&log, &["asks for more than it is granted", "reads", SOCKET]);
}

#[test]
fn setup_may_ask_a_helper_but_not_have_it_change_anything() {
    let node = Node::start();
    let helper = TestHelper::start(&node.host_root(), SOCKET);
    let driver = inquirer(settings(
        json!({"setup": [{"call": "get"}, {"call": "set"}]}),
    ));
    let host = node.run_drivers(&[driver], LONG_CALLS);
    host.wait_for_log("which setup may not call");
    assert_eq!(helper.methods(), ["get"]);
}
