//! What `check` tells people and CI systems, other than its report.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use super::{author, guest, named, report, tree, widgets};
use crate::support::host::fail;

#[test]
fn progress_names_each_check_a_retrys_cause_and_a_long_wait() {
    let (root, settings) = (widgets(), json!({"bug": "never-ready"}));
    let mut command = author("check", &guest("tuner"), &settings, root.path());
    let command = command.env("TMPDIR", root.path()).stderr(Stdio::piped());
    let mut check = command.spawn().unwrap();
    let mut lines = BufReader::new(check.stderr.take().unwrap()).lines();
    let seen = [
        "checking load",
        "checking prepare",
        r#"w0: prepare asks to be called again: "the widget is warming up""#,
        "w0: still running after ",
    ]
    .map(|words| lines.any(|line| line.unwrap().contains(words)));
    check.kill().unwrap();
    check.wait().unwrap();
    assert_eq!(seen, [true; 4]);
}

#[test]
fn junit_has_a_case_for_each_check_and_keeps_a_guests_words_as_text() {
    let root = tree(&[]);
    let file = root.path().join("junit.xml");
    let settings = json!({"discover": [{"fail": "<a> & \"b\" \u{1b}"}]});
    let check = || author("check", &guest("misbehave"), &settings, root.path());
    report(check().arg("--junit").arg(&file));
    let xml = std::fs::read_to_string(&file).unwrap();
    for words in [
        r#"tests="18" failures="1" errors="0" skipped="15""#,
        r#"<testcase name="discover" "#,
        "<failure message=\"&lt;a&gt; &amp; &quot;b&quot; \\u{1b}\">",
        "Make discover succeed on this node.",
        r#"<skipped message="it needs discover to pass">"#,
    ] {
        assert!(xml.contains(words), "{words} is not in {xml}");
    }
    assert_eq!(xml.matches("</testcase>").count(), 18);
    assert!(fail(check().arg("--junit").arg(file.join("below"))).contains("(--junit)"));
}

#[test]
fn only_an_accepted_warning_passes_under_strict() {
    let (root, settings) = (tree(&[]), json!({"grants": {"read": ["/etc"]}}));
    let accepting = |name: &str| {
        let mut command = author("check", &guest("misbehave"), &settings, root.path());
        command.args(["--strict", "--accept", name]);
        command
    };
    let accepted = report(&mut accepting("unused-grants"));
    assert!(accepted["passed"] == true && named(&accepted, "warned") == ["unused-grants"]);
    let other = report(&mut accepting("put-back"));
    assert_eq!(named(&other, "failed"), ["unused-grants"]);
    let error = fail(&mut accepting("unused"));
    assert!(error.contains("possible values") && error.contains("unused-grants"));
}
