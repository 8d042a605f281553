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
    let refusal = fail(wasdra().args(["inspect", "builtin:net", "--slices"]));
    assert!(
        refusal.contains("no settings were given: missing field `links`"),
        "{refusal}"
    );
    let refusal = fail(wasdra().arg("inspect").arg(root.path().join("notes.txt")));
    assert!(
        refusal.contains("notes.txt: it is not WebAssembly"),
        "{refusal}"
    );
}

#[test]
fn slices_are_made_for_a_version_that_holds_them_or_the_gap_is_explained() {
    let root = tree(&[]);
    let command = |settings: &Value, flags: &[&str]| {
        let mut command = author("inspect", "builtin:sim", settings, root.path());
        command.args(["--slices", "-o", "json"]).args(flags);
        command
    };
    let render = |settings: &Value, flags: &[&str]| {
        let output = command(settings, flags).output().unwrap();
        let slices: Value = serde_json::from_slice(&output.stdout).unwrap();
        (slices, String::from_utf8(output.stderr).unwrap())
    };
    let listed = json!({"count": 1, "attributes": {"roots": {"strings": ["a", "b"]}}});
    let (slices, warnings) = render(&listed, &[]);
    let attributes = &slices[0]["spec"]["devices"][0]["attributes"];
    assert_eq!(attributes["roots"]["strings"], json!(["a", "b"]));
    assert_eq!(warnings, "");

    let (slices, warnings) = render(&listed, &["--kubernetes", "1.32"]);
    assert_eq!(slices[0]["apiVersion"], "resource.k8s.io/v1beta1");
    let attributes = &slices[0]["spec"]["devices"][0]["basic"]["attributes"];
    assert!(attributes["index"].is_object() && attributes.get("roots").is_none());
    assert!(warnings.contains("they need Kubernetes 1.36"), "{warnings}");

    let informative = json!({"count": 1, "taints": [{"key": "k", "effect": "None"}]});
    assert_eq!(render(&informative, &[]).0.as_array().unwrap().len(), 1);
    for (flags, refusal) in [
        (
            ["--kubernetes", "1.34"],
            "the effect None needs Kubernetes 1.35",
        ),
        (["--kubernetes", "1.31"], "Kubernetes 1.32 and later"),
        (["--kubernetes", "2.34"], "only for Kubernetes 1.x"),
        (["--api", "device-plugin"], "has no ResourceSlices"),
    ] {
        let error = fail(&mut command(&informative, &flags));
        assert!(error.contains(refusal), "{error}");
    }
}

#[test]
fn slices_that_no_version_takes_are_an_error_and_the_guests_notes_are_shown() {
    let (root, counters) = (tree(&[]), json!({"a": {"value": "1"}}));
    let slices = |settings: Value| {
        let mut command = author("inspect", &guest("misbehave"), &settings, root.path());
        command.arg("--slices");
        command
    };
    // Three counter sets are too many from 1.35, and the taint needs that version.
    let each = |key: &str| ["x", "y", "z"].map(|name| json!({key: name, "counters": counters}));
    let error = fail(&mut slices(json!({
        "pool": {"sharedCounters": each("name")},
        "published": {"consumesCounters": each("counterSet"), "taints": [{"key": "k", "effect": "None"}]},
    })));
    assert!(
        error.contains(r#"device "dev-0": consumesCounters"#),
        "{error}"
    );

    let output = slices(json!({"discover": [{"say": "one is left out"}]})).output();
    assert_eq!(output.unwrap().stderr, b"note: one is left out\n");
}

#[test]
fn a_missing_node_root_is_named_as_such() {
    let root = tree(&[]);
    let missing = root.path().join("missing");
    let refusal = fail(&mut author("inspect", "builtin:sim", &json!({}), &missing));
    assert!(refusal.contains("cannot open the node root"), "{refusal}");
    assert!(refusal.contains("missing (--host-root): "), "{refusal}");
}

#[test]
fn the_values_start_in_one_column() {
    let text = succeed(wasdra().args(["inspect", "builtin:sim"]));
    for line in [
        "Module:          builtin:sim\n",
        "Suggested name:  sim.wasdra.local\n",
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn check_says_where_a_driver_name_that_was_not_given_comes_from() {
    let root = tree(&[]);
    let check = || author("check", "builtin:sim", &json!({"count": 1}), root.path());
    let text = succeed(&mut check());
    let chosen = "a driver named sim.wasdra.local, as the guest suggests";
    assert!(text.contains(chosen), "{text}");
    let text = succeed(check().args(["--driver-name", "a.example.com"]));
    assert!(!text.contains("a driver named"), "{text}");
    let help = succeed(wasdra().args(["check", "--help"]));
    assert!(help.contains("the name that the guest suggests"), "{help}");
}
