//! What a guest can put into containers, and onto the Node.

use serde_json::{Value, json};
use wasdra::internal::guest::GuestError;
use wasdra::internal::model::{Edits, Selection};

use super::cage::{Cage, STATE, assert_says};

fn edits(cage: &Cage, grants: &Value, edits: Value) -> Result<Edits, GuestError> {
    Ok(cage
        .prepare(json!({"grants": grants, "edits": edits}))?
        .devices
        .remove(0)
        .edits)
}

#[track_caller]
fn assert_refused(cage: &Cage, grants: &Value, wanted: Value, reason: &str) {
    assert_says(edits(cage, grants, wanted).unwrap_err(), reason);
}

fn mount(path: &str, writable: bool) -> Value {
    json!({"mounts": [{"path": path, "writable": writable}]})
}

#[test]
fn granted_edits_pass_with_their_links_resolved() {
    let cage = Cage::new();
    cage.link("/dev/serial/by-id/ftdi", "../../ttyUSB0")
        .dir("/opt/v2/lib")
        .link("/opt/current", "v2");
    let hook = json!({"path": "/usr/bin/ldconfig", "args": ["-v"]});
    let grants = json!({"devices": ["/dev/ttyUSB*"], "mounts": [{"path": "/opt"}], "hooks": [hook], "groups": [20]});
    let wanted = json!({
        "env": {"A": "b=c"},
        "deviceNodes": [{"path": "/dev/serial/by-id/ftdi", "permissions": "wr"}],
        "mounts": [{"path": "/opt/current/lib", "containerPath": "/lib//vendor/"}],
        "hooks": [hook],
        "groups": [20],
    });
    assert_eq!(
        json!(edits(&cage, &grants, wanted).unwrap()),
        json!({
            "env": [["A", "b=c"]],
            "deviceNodes": [
                {"path": "/dev/ttyUSB0", "containerPath": "/dev/serial/by-id/ftdi", "permissions": "rw", "mode": null},
            ],
            "mounts": [{"path": "/opt/v2/lib", "containerPath": "/lib/vendor", "writable": false}],
            "hooks": [{"stage": "createContainer", "path": "/usr/bin/ldconfig", "args": ["-v"]}],
            "groups": [20],
        })
    );
}

#[test]
fn a_device_node_must_be_granted_and_be_one() {
    let cage = Cage::new();
    cage.link("/dev/ttyUSB1", "sda").file("/dev/ttyUSB2", "");
    let grants = json!({"devices": ["/dev/ttyUSB*"], "read": ["/dev"]});
    for (node, reason) in [
        (json!({"path": "/dev/sda"}), "no `devices` grant covers it"),
        (
            json!({"path": "/dev/../dev/sda"}),
            "no `devices` grant covers it",
        ),
        (json!({"path": "/dev/ttyUSB1"}), "it leads to \"/dev/sda\""),
        (json!({"path": "/dev/ttyUSB2"}), "it is not a device node"),
        (json!({"path": "/dev/ttyUSB3"}), "it does not exist"),
        (
            json!({"path": "/dev/ttyUSB0", "permissions": "rwx"}),
            "letters from rwm",
        ),
        (
            json!({"path": "/dev/ttyUSB0", "mode": 0o4666}),
            "beyond 0777",
        ),
        (
            json!({"path": "/dev/ttyUSB0", "containerPath": "/dev/../../x"}),
            "free of ..",
        ),
    ] {
        assert_refused(&cage, &grants, json!({ "deviceNodes": [node] }), reason);
    }
}

#[test]
fn a_mount_must_be_granted_and_is_read_only_unless_granted_otherwise() {
    let cage = Cage::new();
    cage.dir("/opt/lib").link("/opt/root", "/");
    let grants = json!({"mounts": [{"path": "/opt"}, {"path": "/dev/sda"}]});
    assert_refused(
        &cage,
        &grants,
        mount("/", false),
        "no `mounts` grant covers it",
    );
    assert_refused(
        &cage,
        &grants,
        mount("/opt/root", false),
        "it leads to \"/\"",
    );
    assert_refused(
        &cage,
        &grants,
        mount("/opt/lib", true),
        "no writable `mounts` grant",
    );
    assert_refused(
        &cage,
        &grants,
        mount("/dev/sda", false),
        "it is a device node",
    );
    let over_root = json!({"mounts": [{"path": "/opt/lib", "containerPath": "/"}]});
    assert_refused(&cage, &grants, over_root, "below /");
}

#[test]
fn not_even_a_grant_of_the_root_mounts_the_hosts_own_files() {
    let cage = Cage::new();
    for path in ["/", "/var/lib", STATE] {
        assert_refused(
            &cage,
            &mount("/", false),
            mount(path, false),
            "wasdra's own files",
        );
    }
}

#[test]
fn nothing_is_mounted_from_below_a_folder_that_a_container_can_write() {
    let cage = Cage::new();
    cage.dir("/scratch/a/sub");
    let reason = "below a folder that is granted as a writable mount";
    assert!(edits(&cage, &mount("/scratch/*", true), mount("/scratch/a", true)).is_ok());
    assert_refused(
        &cage,
        &mount("/scratch/*", true),
        mount("/scratch/a/sub", false),
        reason,
    );
    assert_refused(
        &cage,
        &mount("/scratch", true),
        mount("/scratch/a", true),
        reason,
    );

    let read_only = mount("/scratch/a/sub", false);
    let other_driver = cage.guest(json!({"grants": mount("/scratch/a", true)}));
    assert_refused(&cage, &read_only, read_only.clone(), reason);
    drop(other_driver);
    assert!(edits(&cage, &read_only, read_only.clone()).is_ok());
}

#[test]
fn a_writable_mount_counts_for_as_long_as_a_claim_holds_it() {
    let cage = Cage::new();
    cage.dir("/scratch/a/sub").dir("/scratch/ab/sub");
    let hook = json!({"hooks": [{"path": "/scratch/a/setup"}]});
    let below = mount("/scratch/a/sub", false);
    let [first, second] = [(); 2].map(|()| cage.sandbox.hold_writable_mounts(["/scratch/a"]));
    drop(first);
    assert_refused(
        &cage,
        &below,
        below.clone(),
        "a prepared claim still has as a writable mount",
    );
    assert_refused(&cage, &hook, hook.clone(), "could be replaced");
    for beside in [mount("/scratch/a", true), mount("/scratch/ab/sub", false)] {
        edits(&cage, &beside, beside.clone()).unwrap();
    }
    drop(second);
    for wanted in [below, hook] {
        edits(&cage, &wanted, wanted.clone()).unwrap();
    }
}

#[test]
fn a_hook_runs_only_as_granted_and_only_if_no_guest_can_replace_it() {
    let cage = Cage::new();
    let hook = |path: &str, args: &[&str]| json!({"hooks": [{"path": path, "args": args}]});
    let granted = hook("/bin/setup", &["a"]);
    for wanted in [
        hook("/bin/sh", &["a"]),
        hook("/bin/setup", &[]),
        hook("/bin/setup", &["a", "b"]),
    ] {
        assert_refused(&cage, &granted, wanted, "no `hooks` grant");
    }
    let odd_stage = json!({"hooks": [{"stage": "boot", "path": "/bin/setup", "args": ["a"]}]});
    assert_refused(&cage, &granted, odd_stage, "its stage \"boot\"");

    cage.link("/bin", "usr/bin");
    let writable = json!({"hooks": granted["hooks"], "write": ["/usr/bin"]});
    assert_refused(&cage, &writable, granted, "could be replaced");
}

#[test]
fn groups_need_a_grant_and_variables_a_valid_name() {
    let cage = Cage::new();
    let grants = json!({"groups": [20]});
    assert_refused(&cage, &grants, json!({"groups": [20, 0]}), "the group 0");
    for name in ["", "A=B", "A\nB"] {
        assert_refused(
            &cage,
            &grants,
            json!({"env": {name: "x"}}),
            "not a valid name",
        );
    }
    assert_refused(&cage, &grants, json!({"env": {"A": "x\0"}}), "NUL");
}

#[test]
fn a_device_that_is_not_in_the_claim_is_refused() {
    let cage = Cage::new();
    assert_says(
        cage.prepare(json!({"indexes": [1]})).unwrap_err(),
        "device 1 is not in the claim",
    );
    assert_says(
        cage.prepare(json!({"indexes": [0, 0]})).unwrap_err(),
        "answered twice",
    );
    assert_eq!(
        cage.prepare(json!({"indexes": []})).unwrap().devices.len(),
        1
    );
}

#[test]
fn labels_need_a_grant_and_an_invalid_one_is_left_out() {
    let cage = Cage::new();
    let discover = |labels| {
        cage.discover(&cage.guest(json!({"grants": {"labels": ["example.com"]}, "labels": labels})))
    };
    for key in [
        "node-role.kubernetes.io/control-plane",
        "example.com.evil.org/a",
        "plain",
    ] {
        assert_says(
            discover(json!({key: "x"})).unwrap_err(),
            "no `labels` grant",
        );
    }
    let inventory = discover(json!({"example.com/a": "1", "example.com/b": "x\nevil=1"})).unwrap();
    assert_eq!(json!(inventory.labels), json!({"example.com/a": "1"}));
    assert_says(&inventory.notes[0], "example.com/b");
}

#[test]
fn a_choice_of_devices_must_fit_the_question() {
    let cage = Cage::new();
    let selection = Selection {
        group: "device".into(),
        available: vec![Default::default(); 3],
        required: vec![2],
        count: 2,
    };
    let select = |chosen: &[u32]| {
        let guest = cage.guest(json!({ "chosen": chosen }));
        crate::support::host::block_on(guest.select(cage.turn(), selection.clone()))
    };
    assert_eq!(select(&[2, 0]), Ok(vec![2, 0]));
    for wrong in [&[2][..], &[2, 2], &[2, 3], &[0, 1]] {
        assert_says(
            select(wrong).unwrap_err(),
            "the guest's answer to select is refused",
        );
    }
}
