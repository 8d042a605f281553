//! IDs from a vendor's own CDI spec, and the reading of such specs.

use serde_json::json;

use super::{EDITOR, KIND, allocate, assert_refused, editor, machine, spec, written_edits};

#[test]
fn the_device_plugin_api_carries_each_id_once() {
    let node = machine();
    let mut entry = editor(
        EDITOR,
        json!({"cdi": [KIND]}),
        json!({"cdi": ["vendor.io/gpu=1"]}),
    );
    entry["api"] = "device-plugin".into();
    node.configure(&[entry]);
    let _host = node.spawn_configured(&[]);
    let edits = allocate(&node, "editor.example.com/device", &["dev-0", "dev-1"]).unwrap();
    assert_eq!(edits["cdiDevices"], json!([{"name": "vendor.io/gpu=1"}]));
}

#[test]
fn an_id_must_be_of_a_granted_kind_and_be_defined() {
    let case = |id, words| (json!({"cdi": [KIND]}), json!({"cdi": [id]}), words);
    let cases = [
        case(
            "other.io/gpu=0",
            "no `cdi` grant names the kind \"other.io/gpu\"",
        ),
        case(
            "wasdra.sim.wasdra.local/claim=u-all",
            "no `cdi` grant names",
        ),
        case(
            "vendor.io/gpu=2",
            "no spec in /etc/cdi or /var/run/cdi defines it",
        ),
        case("vendor.io/gpu=0,other.io/gpu=0", "no spec in"),
        case("vendor.io/gpu", "not a CDI ID"),
    ];
    assert_refused("dra", &cases);
    assert_refused("device-plugin", &cases[..1]);
}

#[test]
fn the_hosts_own_kinds_cannot_be_granted() {
    let node = machine();
    for kind in ["wasdra.sim.wasdra.local/claim", "sim.wasdra.local/metadata"] {
        node.configure(&[editor(EDITOR, json!({"cdi": [kind]}), json!({}))]);
        let error = node.run_fails(&["--config", "config.json"]);
        assert!(error.contains("wasdra's own kinds"), "{error}");
    }
}

#[test]
fn a_guest_reads_the_specs_of_its_kinds_and_no_other_file() {
    let node = machine();
    node.write(
        "root/var/run/cdi/other.json",
        spec("vendor.io/claim", &["secret"]),
    );
    let grants = json!({"cdi": [KIND], "read": ["/"]});
    let drivers = [
        editor("own.io", grants.clone(), json!({"specsOf": KIND})),
        editor(
            "other.io",
            grants.clone(),
            json!({"specsOf": "vendor.io/claim"}),
        ),
        editor("file.io", grants, json!({"read": ["/etc/cdi/vendor.json"]})),
    ];
    let _host = node.run_drivers(&drivers, &[]);
    let seen_by = |driver| {
        let claim = node.claim(driver, driver, &["dev-0"]);
        node.prepare(driver, &claim)?;
        let seen = written_edits(&node)["env"].to_string();
        node.unprepare(driver, &claim).map(|()| seen)
    };
    let (own, other) = (seen_by("own.io").unwrap(), seen_by("other.io").unwrap());
    assert!(
        own.contains("/dev/gpu1") && !own.contains("secret"),
        "{own}"
    );
    assert!(
        other.contains("Denied") && !other.contains("secret"),
        "{other}"
    );
    let refusal = format!("{:#}", seen_by("file.io").unwrap_err());
    assert!(refusal.contains("which no grant reaches"), "{refusal}");
}

#[test]
fn a_repeat_gives_the_same_ids_or_fails() {
    let node = machine();
    node.write("root/control/id", "vendor.io/gpu=0");
    let grants = json!({"cdi": [KIND], "read": ["/control"]});
    let entry = editor(EDITOR, grants, json!({"read": ["/control/id"]}));
    let mut host = node.run_drivers(&[entry], &[]);
    let claim = node.claim("a", EDITOR, &["dev-0"]);
    let first = node.prepare(EDITOR, &claim).unwrap();
    let own = format!("wasdra.{EDITOR}/claim={}-1of1-dev-0", claim.uid);
    assert_eq!(first[0].cdi_ids, [own.as_str(), "vendor.io/gpu=0"]);
    assert_eq!(node.prepare(EDITOR, &claim).unwrap(), first);

    host.terminate();
    node.reboot();
    node.write("root/control/id", "vendor.io/gpu=1");
    host.restart();
    let error = format!("{:#}", node.prepare(EDITOR, &claim).unwrap_err());
    assert!(
        error.contains("the kubelet keeps {\"vendor.io/gpu=0\"}"),
        "{error}"
    );
    assert!(node.cdi_files().is_empty());

    node.write("root/control/id", "vendor.io/gpu=0");
    assert_eq!(node.prepare(EDITOR, &claim).unwrap(), first);
    assert_eq!(node.cdi_files().len(), 1);
}
