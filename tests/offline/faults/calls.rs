//! `wasdra calls`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Bench, assert_has, column, words};

#[test]
fn the_journal_has_each_calls_request_answer_error_and_fault() {
    let bench = Bench::start();
    let (a, b) = (bench.claim("a", "gpu-0"), bench.claim("b", "gpu-1"));
    bench.cli("fault add prepare --error broken --claim b --times 1");
    bench.prepare_all(&[&a, &b]);
    bench.prepare(&b).unwrap();
    bench.unprepare(&a).unwrap();

    let journal = bench.json("calls --point prepare");
    let call = &journal["calls"][0];
    assert_eq!(call["request"]["claims"][1]["name"], "b");
    let answer = &call["answer"]["claims"];
    assert_eq!(
        answer[a.uid.as_str()]["devices"][0]["device"]["name"],
        "gpu-0"
    );
    assert_eq!(answer[b.uid.as_str()]["error"], "broken");
    assert_eq!(call["error"], "default/b: broken");
    assert_eq!(
        call["faults"],
        json!([{ "effect": "error", "label": "r1" }])
    );
    assert!(call["durationMs"].as_f64() > Some(0.0));
    let count = &journal["counts"][0];
    assert_eq!([&count["calls"], &count["ok"], &count["errors"]], [2, 1, 1]);

    for (filter, expected) in [
        ("--claim a", 2),
        ("--claim default/b --outcome ok", 1),
        ("--namespace default --outcome ok,error", 3),
        ("--namespace other", 0),
        ("--method NodeUnprepareResources", 1),
        ("--driver other.example.com", 0),
        ("--faulted", 1),
        (&format!("--point prepare --since {}", call["id"]), 1),
    ] {
        let found = bench.json(&format!("calls {filter}"));
        assert_eq!(
            found["calls"].as_array().unwrap().len(),
            expected,
            "{filter}"
        );
    }
    assert_has(&bench.cli("calls"), "error(r1)");
    assert_has(&bench.cli("calls --counts"), "NodePrepareResources");
}

#[test]
fn a_script_can_wait_for_the_nth_call_or_time_out() {
    let bench = Bench::start();
    let claim = bench.claim("a", "gpu-0");
    bench.prepare(&claim).unwrap();
    let wait = "calls --point prepare --outcome ok --wait --count 2";
    assert_has(
        &bench.refusal(&format!("{wait} --timeout 200ms")),
        "timed out",
    );

    let mut waiter = bench.host.command(&words(&format!("{wait} -o json")));
    let waiter = waiter.stdout(Stdio::piped()).spawn().unwrap();
    bench.prepare(&claim).unwrap();
    let output = waiter.wait_with_output().unwrap();
    assert!(output.status.success());
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(column(&found["calls"], "outcome"), json!(["ok", "ok"]));
}

#[test]
fn following_shows_a_call_as_it_changes_and_ends_with_the_host() {
    let mut bench = Bench::start();
    bench.cli("fault add prepare --hold");
    let call = bench.held_prepare(&bench.claim("a", "gpu-0"));
    let mut follow =
        (bench.host).command(&words("calls --follow --outcome held,ok --claim a -o json"));
    follow.stdout(Stdio::piped()).stderr(Stdio::null());
    let mut follower = follow.spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    assert_eq!(next()["outcome"], "held");
    bench.cli("fault clear");
    assert_eq!(next()["outcome"], "ok");
    call.join().unwrap().unwrap();
    bench.host.terminate();
    assert_eq!(follower.wait().unwrap().code(), Some(1));
}

#[test]
fn calls_and_faults_are_counted_in_the_metrics() {
    let bench = Bench::with(&["--listen", "127.0.0.1:0"]);
    bench.cli("fault add prepare --error no");
    bench.prepare(&bench.claim("a", "gpu-0")).unwrap_err();
    let log = bench.host.log();
    let url = log.split_once("metrics are at http://").unwrap().1;
    let address = url.split_once('/').unwrap().0;
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut metrics = String::new();
    stream.read_to_string(&mut metrics).unwrap();
    for label in [r#"effect="error""#, r#"method="NodePrepareResources""#] {
        let counts_one = |line: &str| line.contains(label) && line.ends_with(" 1");
        assert!(metrics.lines().any(counts_one), "{label}:\n{metrics}");
    }
}

#[test]
fn every_filter_narrows_the_counts_and_a_reset_clears_them() {
    let bench = Bench::start();
    let (a, b) = (bench.claim("a", "gpu-0"), bench.claim("b", "gpu-1"));
    bench.cli("fault add prepare --error broken --claim b --times 1");
    bench.prepare_all(&[&a, &b]);
    let mark = bench.json("calls")["lastId"].take();
    bench.prepare(&b).unwrap();
    let counted = |filter: &str| {
        let counts =
            bench.json(&format!("calls --counts --point prepare {filter}"))["counts"].take();
        ["calls", "ok", "errors"].map(|key| counts[0][key].as_u64().unwrap_or_default())
    };
    for (filter, expected) in [
        ("--namespace default", [2, 1, 1]),
        ("--namespace other", [0, 0, 0]),
        ("--claim a", [1, 1, 0]),
        ("--outcome error", [1, 0, 1]),
        ("--faulted", [1, 0, 1]),
        (&format!("--since {mark} --namespace default"), [1, 1, 0]),
        ("--since 1h", [2, 1, 1]),
        ("--since 2200-01-01T00:00:00Z", [0, 0, 0]),
    ] {
        assert_eq!(counted(filter), expected, "{filter}");
    }
    bench.cli("calls --reset");
    assert_eq!(counted(""), [0, 0, 0]);
    bench.prepare(&a).unwrap();
    assert_eq!(
        [counted(""), counted("--namespace default")],
        [[1, 1, 0]; 2]
    );
}

#[test]
fn a_filter_that_is_empty_or_cannot_apply_is_refused() {
    let bench = Bench::start();
    let refusal = |words: &[&str]| {
        let output = bench.host.command(words).output().unwrap();
        assert!(!output.status.success(), "{words:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    for flag in [
        "--driver",
        "--method",
        "--namespace",
        "--claim",
        "--outcome",
        "--since",
    ] {
        assert_has(&refusal(&["calls", "--counts", flag, ""]), flag);
    }
    for flag in [
        "--driver",
        "--namespace",
        "--claim",
        "--pod",
        "--device",
        "--attribute",
        "--nodes",
        "--start",
    ] {
        assert_has(
            &refusal(&["fault", "add", "prepare", "--hold", flag, ""]),
            flag,
        );
    }
    assert_has(
        &refusal(&words("calls --reset --namespace ci")),
        "cannot be used with",
    );
}
