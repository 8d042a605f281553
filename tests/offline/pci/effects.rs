//! Made-up trees that react to plain writes.

use std::fs;

use serde_json::{Value, json};
use wasdra_harness::folders::entries;
use wasdra_harness::test_guest;

use super::{GPU, assert_outcomes, author, driver_of, machine, outputs, run_rebinder};
use crate::support::host::{fail, succeed};

fn write(path: &str, text: &str) -> Value {
    json!({"write": [format!("/sys/bus/pci/{path}"), text]})
}

/// A VFIO driver that uses only plain writes, and waits so long for its node.
fn plain_vfio_driver(wait_ms: u64) -> Value {
    let set_override = |driver| write(&format!("devices/{GPU}/driver_override"), driver);
    let unbind = json!({"try": write(&format!("devices/{GPU}/driver/unbind"), GPU)});
    let probe = write("drivers_probe", GPU);
    json!({
        "read": ["/dev/vfio"],
        "write": ["/sys"],
        "prepare": [set_override("vfio-pci"), unbind, probe, {"waitFor": ["/dev/vfio/1", wait_ms]}],
        "unprepare": [set_override("\n"), unbind, probe],
    })
}

#[test]
fn on_the_copy_a_driver_passes_only_if_it_waits_for_its_node() {
    let node = machine(json!([]));
    let module = test_guest("rebinder");
    let check = |wait_ms| {
        let args = ["check", module.to_str().unwrap()];
        author(&args, &plain_vfio_driver(wait_ms), &node)
    };
    succeed(&mut check(300));
    let report = String::from_utf8(check(290).output().unwrap().stdout).unwrap();
    assert!(report.contains("did not appear"), "{report}");
    assert_eq!(entries(&node.host_root()).unwrap().len(), 1);
}

#[test]
fn the_bus_reacts_on_a_copy_of_a_tree_that_declares_nothing_and_the_tree_itself_does_not() {
    let node = machine(json!([]));
    drop(run_rebinder(&node, json!({})));
    fs::remove_file(node.path("root/.wasdra-effects.json")).unwrap();
    let module = test_guest("rebinder");
    let args = ["check", module.to_str().unwrap()];
    succeed(&mut author(&args, &plain_vfio_driver(0), &node));

    let unbind = write("drivers/nouveau/unbind", GPU);
    assert_outcomes(&node, json!({"write": ["/sys"]}), &[(unbind, "ok")]);
    assert_eq!(driver_of(&node, GPU).unwrap(), "nouveau");
}

#[test]
fn declared_effects_fail_and_come_late_on_a_virtual_clock() {
    let appears = json!({"path": "/dev/{content}", "becomes": {"charDevice": [240, 0]}});
    let noted = json!({"path": "{folder}/last", "becomes": {"file": "{content}\n"}});
    let node = machine(json!([
        {"path": "/sys/card*/create", "error": "busy", "times": 1},
        {"path": "/sys/card*/create", "content": "big*", "error": "invalid"},
        {"path": "/sys/card*/create", "writeOnly": true, "afterMs": 3000, "then": [appears, noted]},
    ]));
    let create = node.write("root/sys/card0/create", "");
    let make = |name| json!({"try": {"write": ["/sys/card0/create", name]}});
    let wait = |ms| json!({"try": {"waitFor": ["/dev/part", ms]}});
    let steps = [
        make("part"),
        make("bigger"),
        make("../etc"),
        make("part"),
        wait(2990),
        wait(10),
    ];
    let _host = run_rebinder(
        &node,
        json!({"read": ["/dev"], "write": ["/sys"], "prepare": steps}),
    );

    let expected = ["Busy", "Invalid", "Invalid", "ok", "NotFound", "ok"];
    for (output, expected) in outputs(&node).iter().zip(expected) {
        assert!(output.contains(expected), "{output} is not {expected}");
    }
    assert_eq!(fs::read_to_string(create).unwrap(), "");
    assert_eq!(
        fs::read(node.path("root/sys/card0/last")).unwrap(),
        b"part\n"
    );
}

#[test]
fn a_mistake_in_the_declared_effects_is_named() {
    for (rule, expected) in [
        (
            json!({"path": "/a", "error": "bad"}),
            "writes[0].error: unknown value",
        ),
        (
            json!({"path": "/a", "delay": 1}),
            "writes[0].delay: unknown field",
        ),
        (json!({"path": "a"}), "writes[0]: a path must start with /"),
        (
            json!({"path": "/a", "error": "io", "afterMs": 1}),
            "a rule of its own",
        ),
    ] {
        let node = machine(json!([rule]));
        let error = fail(&mut author(&["inspect", "builtin:sim"], &json!({}), &node));
        assert!(
            error.contains(".wasdra-effects.json") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn a_syntax_error_in_the_declared_effects_is_given_with_its_line() {
    let node = machine(json!([]));
    let unclosed = "{\n  \"pci\": {},\n  \"writes\": }\n]\n";
    fs::write(node.path("root/.wasdra-effects.json"), unclosed).unwrap();
    let error = fail(&mut author(&["inspect", "builtin:sim"], &json!({}), &node));
    assert!(error.contains(".wasdra-effects.json:4: "), "{error}");
}
