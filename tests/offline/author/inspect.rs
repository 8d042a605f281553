use serde_json::{Value, json};

use super::{author, guest, tree};
use crate::support::host::{fail, succeed, wasdra};

#[test]
fn without_settings_it_shows_the_module_and_runs_no_discovery() {
    let path = guest("misbehave");
    let bytes = std::fs::read(&path).unwrap();
    let shown: Value =
        serde_json::from_str(&succeed(wasdra().args(["inspect", &path, "-o", "json"]))).unwrap();
    assert_eq!(shown["world"], "driver");
    assert_eq!(shown["witVersion"], wasdra::internal::model::WIT_VERSION);
    assert_eq!(
        shown["digest"],
        wasdra::internal::model::Digest::of(&bytes).as_str()
    );
    assert_eq!(shown["size"], bytes.len());
    assert_eq!(shown["name"], "misbehave");
    assert!(shown.get("devices").is_none());
    assert!(succeed(wasdra().args(["inspect", "builtin:rules"])).contains("policy (wasdra:guest@"));
}

#[test]
fn with_settings_it_shows_grants_and_devices_as_plain_text() {
    let settings = json!({
        "grants": {"devices": ["/dev/kvm"]},
        "published": {"attributes": {"model": {"string": "a\u{1b}[2Jb"}}, "capacity": {"memory": {"value": "1Gi"}}},
    });
    let text = succeed(&mut author(
        "inspect",
        &guest("misbehave"),
        &settings,
        tree(&[]).path(),
    ));
    assert!(text.contains("Grants:\n  devices:\n  - /dev/kvm"), "{text}");
    assert!(
        text.contains(r"dev-1   healthy  model=a\u{1b}[2Jb memory=1Gi"),
        "{text}"
    );
}

#[test]
fn it_prints_the_slices_that_would_be_published() {
    let root = tree(&[]);
    let slices = |format| {
        let mut command = author(
            "inspect",
            "builtin:sim",
            &json!({"count": 130}),
            root.path(),
        );
        succeed(command.args(["--slices", "--node-name", "n7", "-o", format]))
    };
    let published: Vec<Value> = serde_json::from_str(&slices("json")).unwrap();
    let devices = published
        .iter()
        .map(|slice| slice["spec"]["devices"].as_array().unwrap().len());
    assert_eq!(devices.sum::<usize>(), 130);
    assert!(
        published.len() > 1
            && published
                .iter()
                .all(|slice| slice["spec"]["nodeName"] == "n7")
    );
    assert_eq!(
        slices("table").matches("kind: ResourceSlice").count(),
        published.len()
    );
}

#[test]
fn bad_settings_and_bad_modules_end_with_one_message() {
    let root = tree(&[("notes.txt", "hello")]);
    let refusal = fail(&mut author(
        "inspect",
        "builtin:sim",
        &json!({"cuont": 1}),
        root.path(),
    ));
    assert!(
        refusal.contains("rejects its settings") && refusal.contains("count"),
        "{refusal}"
    );
    let refusal = fail(wasdra().arg("inspect").arg(root.path().join("notes.txt")));
    assert!(
        refusal.contains("notes.txt: it is not WebAssembly"),
        "{refusal}"
    );
}
