//! Owners, mount options, hooks' environments and groups that differ by node.

use std::fs;

use serde_json::{Value, json};
use wasdra_harness::test_guest;
use wit_component::{ComponentEncoder, DecodedWasm};

use super::{EDITOR, assert_refused, editor, machine, written_edits};
use crate::support::host::wait_until;

fn hook(env: Value) -> Value {
    json!({"hooks": [{"path": "/opt/hook", "env": env}]})
}

fn mount(option: &str) -> Value {
    json!({"mounts": [{"path": "/opt/lib", "options": [option]}]})
}

#[test]
fn they_reach_the_cdi_file_and_are_put_back_from_the_ledger() {
    let node = machine();
    let hooks = &hook(json!({"DEBUG": "no"}))["hooks"];
    let grants = json!({
        "devices": ["/dev/*"], "groupsOf": ["/dev/c*"], "mounts": [{"path": "/opt/lib"}], "hooks": hooks,
    });
    let edits = json!({
        "devices": ["/dev/card"], "uid": 1000, "gid": 2000, "groupsOf": ["/dev/card"],
        "mounts": mount("noexec")["mounts"], "hooks": hooks,
    });
    let mut host = node.run_drivers(&[editor(EDITOR, grants, edits)], &[]);
    let claim = node.claim("a", EDITOR, &["dev-0"]);
    node.prepare(EDITOR, &claim).unwrap();

    let options = ["bind", "ro", "nosuid", "nodev", "noexec"];
    let expected = json!({
        "deviceNodes": [{"path": "/dev/card", "permissions": "rwm", "uid": 1000, "gid": 2000}],
        "additionalGids": [44],
        "mounts": [{"hostPath": "/opt/lib", "containerPath": "/opt/lib", "options": options}],
        "hooks": [{"hookName": "createRuntime", "path": "/opt/hook", "args": ["/opt/hook"], "env": ["DEBUG=no"]}],
    });
    assert_eq!(written_edits(&node), expected);
    let files = node.cdi_files();
    assert_eq!(files.values().next().unwrap()["cdiVersion"], "0.7.0");

    host.terminate();
    fs::remove_dir_all(node.cdi_dir()).unwrap();
    host.restart();
    wait_until("the CDI file", || node.cdi_files() == files);
}

#[test]
fn what_no_grant_allows_is_refused() {
    let (debug, lib) = (
        hook(json!({"DEBUG": "no"})),
        json!({"mounts": [{"path": "/opt/lib"}]}),
    );
    let group_of = |path| json!({"groupsOf": [path]});
    let card = json!({"devices": ["/dev/card"]});
    assert_refused(
        "dra",
        &[
            (
                debug.clone(),
                hook(json!({"DEBUG": "no", "LD_PRELOAD": "/x"})),
                "this `env`",
            ),
            (debug.clone(), hook(json!({"DEBUG": "yes"})), "this `env`"),
            (debug, hook(json!({})), "this `env`"),
            (
                hook(json!({"A=B": ""})),
                hook(json!({"A=B": ""})),
                "not a valid name",
            ),
            (
                lib.clone(),
                mount("rbind"),
                "its option \"rbind\" is none of",
            ),
            (lib, mount("noexec,suid"), "is none of"),
            (
                card.clone(),
                group_of("/dev/card"),
                "no `groupsOf` grant covers it",
            ),
            (group_of("/opt"), group_of("/opt/hook"), "not a device node"),
            (group_of("/dev"), group_of("/dev/plain"), "`groups: [0]`"),
            (
                card,
                json!({"devices": ["/dev/card"], "uid": u32::MAX}),
                "not a valid ID",
            ),
        ],
    );
}

#[test]
fn the_device_plugin_api_names_what_it_cannot_carry() {
    let groups = json!({"groupsOf": ["/dev/card"]});
    assert_refused(
        "device-plugin",
        &[
            (
                json!({"devices": ["/dev/card"]}),
                json!({"devices": ["/dev/card"], "gid": 0}),
                "cannot carry the owner of the device node \"/dev/card\"",
            ),
            (
                json!({"mounts": [{"path": "/opt/lib"}]}),
                mount("noexec"),
                "cannot carry the options of the mount of \"/opt/lib\"",
            ),
            (
                groups.clone(),
                groups,
                "cannot carry the additional group 44",
            ),
        ],
    );
}

#[test]
fn only_a_guest_that_uses_them_imports_the_interfaces() {
    let imports = |guest| {
        let module = fs::read(test_guest(guest)).unwrap();
        let component = ComponentEncoder::default()
            .module(&module)
            .unwrap()
            .encode()
            .unwrap();
        let Ok(DecodedWasm::Component(wit, world)) = wit_component::decode(&component) else {
            panic!("{guest} is no component");
        };
        let names = wit.worlds[world].imports.keys();
        let names: Vec<_> = names.map(|key| wit.name_world_key(key)).collect();
        [
            "wasdra:edits/more-edits@1.0.0",
            "wasdra:cdi/vendor-specs@1.0.0",
        ]
        .map(|wanted| names.iter().any(|name| name == wanted))
    };
    assert_eq!(imports("editor"), [true, true]);
    assert_eq!(imports("scratch"), [false, false]);
}
