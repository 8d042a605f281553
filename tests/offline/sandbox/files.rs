//! What a guest can read and change.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::cage::{Cage, STATE, assert_all_say, assert_says, claim};
use crate::support::host::block_on;

fn every_operation(path: &str) -> [Value; 9] {
    [
        json!({ "read": path }),
        json!({ "list": path }),
        json!({ "stat": path }),
        json!({ "readLink": path }),
        json!({ "resolve": path }),
        json!({"write": [path, "x"]}),
        json!({ "makeDir": path }),
        json!({"setMode": [path, 0o777]}),
        json!({ "remove": path }),
    ]
}

#[test]
fn without_a_grant_everything_is_denied_whether_or_not_it_exists() {
    let cage = Cage::new();
    cage.file("/etc/secret", "s");
    for path in ["/etc/secret", "/etc/absent", "/etc/secret/below", "/"] {
        assert_all_say(
            &cage.try_steps(json!({}), every_operation(path)),
            9,
            "denied: ",
        );
    }
    assert_eq!(fs::read_to_string(cage.real("/etc/secret")).unwrap(), "s");
}

#[test]
fn a_read_grant_follows_links_as_sysfs_has_them() {
    let cage = Cage::new();
    cage.file("/sys/devices/usb1/idVendor", "0403")
        .link("/sys/bus/usb/1-1", "../../devices/usb1")
        .link("/sys/absolute", "/sys/bus/usb/1-1");
    let outputs = cage.try_steps(
        json!({"read": ["/sys", "/dev/tty*"]}),
        [
            json!({"read": "/sys/absolute/idVendor"}),
            json!({"resolve": "/sys/bus/usb/1-1/../usb1"}),
            json!({"readLink": "/sys/bus/usb/1-1"}),
            json!({"list": "/sys"}),
            json!({"stat": "/dev/ttyUSB0"}),
            json!({"read": "/sys/absent"}),
            json!({"write": ["/sys/devices/usb1/idVendor", "1"]}),
        ],
    );
    assert_eq!(
        outputs[..4],
        [
            "0403",
            "/sys/devices/usb1",
            "../../devices/usb1",
            "absolute bus devices"
        ]
    );
    assert_says(&outputs[4], "CharDevice 188:0");
    assert_says(&outputs[5], "not-found: ");
    assert_says(&outputs[6], "no `write` grant covers it");
}

#[test]
fn a_folder_on_the_way_shows_only_what_leads_to_a_grant() {
    let cage = Cage::new();
    cage.file("/data/a/id", "")
        .file("/data/a/key", "")
        .file("/data/plain", "");
    let grants = json!({"read": ["/dev/ttyUSB*", "/data/*/id"]});
    let lists = ["/", "/dev", "/data", "/data/a"].map(|path| json!({ "list": path }));
    assert_eq!(
        cage.try_steps(grants.clone(), lists),
        ["data dev", "ttyUSB0", "a", "id"]
    );

    let guest = cage.guest(json!({ "grants": grants }));
    let root = cage.real("/").canonicalize().unwrap();
    let paths = ["/dev", "/dev/ttyUSB7", "/data/plain", "/var"].map(String::from);
    let real = block_on(guest.watch_paths(cage.turn(), paths.into(), |real| real));
    assert_eq!(real.unwrap(), [root.join("dev"), root.join("dev/ttyUSB7")]);
}

#[test]
fn neither_dots_nor_links_lead_out_of_a_grant() {
    let cage = Cage::new();
    cage.file("/etc/secret", "s")
        .file("/data/own", "")
        .link("/data/relative", "../etc/secret")
        .link("/data/absolute", "/etc/secret")
        .link("/data/folder", "/etc")
        .link("/data/dangling", "/etc/new");
    for path in [
        "/data/../etc/secret",
        "/data/relative",
        "/data/absolute",
        "/data/folder/secret",
        "/data/dangling",
        "/etc/../data/own",
    ] {
        let steps = [
            json!({ "read": path }),
            json!({ "stat": path }),
            json!({"write": [path, "x"]}),
            json!({"setMode": [path, 0o777]}),
            json!({ "makeDir": path }),
        ];
        assert_all_say(
            &cage.try_steps(json!({"write": ["/data"]}), steps),
            5,
            "denied: ",
        );
    }
    assert_eq!(fs::read_to_string(cage.real("/etc/secret")).unwrap(), "s");
    assert!(!cage.real("/etc/new").exists());
}

#[test]
fn nothing_leads_out_of_the_host_root() {
    let cage = Cage::new();
    let outside = cage.outside().join("outside");
    fs::write(&outside, "s").unwrap();
    cage.link("/relative", "../outside")
        .link("/absolute", &outside)
        .link("/loop", "loop");
    let steps = ["/../outside", "/relative", "/absolute"].map(|path| json!({ "read": path }));
    assert_all_say(
        &cage.try_steps(json!({"read": ["/"]}), steps),
        3,
        "not-found: ",
    );
    let steps =
        ["/loop", "relative", "/a\0b", &"/a".repeat(3000)].map(|path| json!({ "read": path }));
    assert_all_say(&cage.try_steps(json!({"read": ["/"]}), steps), 4, "other: ");
}

#[test]
fn only_regular_files_open() {
    let cage = Cage::new();
    assert!(
        Command::new("mkfifo")
            .arg(cage.with_parent("/data/fifo"))
            .status()
            .unwrap()
            .success()
    );
    let _socket = UnixListener::bind(cage.real("/data/socket")).unwrap();
    for path in ["/data/fifo", "/data/socket", "/dev/sda"] {
        let steps = [
            json!({ "read": path }),
            json!({"write": [path, "x"]}),
            json!({"setMode": [path, 0o666]}),
            json!({ "remove": path }),
        ];
        assert_all_say(
            &cage.try_steps(json!({"write": ["/"]}), steps),
            4,
            "not a regular file",
        );
    }
}

#[test]
fn no_grant_reaches_the_hosts_own_files() {
    let cage = Cage::new();
    cage.file(&format!("{STATE}/record"), "r")
        .link("/data/link", STATE)
        .link("/var/run", "../run")
        .file("/run/cdi/spec", "s")
        .file("/proc/7/environ", "TOKEN=t")
        .link("/proc/self", "7");
    let everything = || json!({"write": ["/"]});
    for path in [
        STATE,
        &format!("{STATE}/new"),
        "/data/link/record",
        "/var/run/cdi/spec",
        "/run/cdi/spec",
        "/proc/self/environ",
        "/.wasdra-devices.json",
    ] {
        assert_all_say(
            &cage.try_steps(everything(), every_operation(path)),
            9,
            "wasdra's own files",
        );
    }
    let steps = [json!({"remove": "/var/lib"}), json!({"remove": "/run"})];
    assert_all_say(
        &cage.try_steps(everything(), steps),
        2,
        "holds wasdra's own files",
    );
    assert_eq!(
        cage.try_steps(everything(), [json!({"list": "/var/lib/kubelet"})]),
        [""]
    );
}

#[test]
fn a_write_grant_makes_changes_and_removes_files() {
    let cage = Cage::new();
    let grants = || json!({"write": ["/srv/data"]});
    let outputs = cage.try_steps(
        grants(),
        [
            json!({"makeDir": "/srv/data/a/b"}),
            json!({"makeDir": "/srv/data/a"}),
            json!({"write": ["/srv/data/a/f", "long text"]}),
            json!({"write": ["/srv/data/a/f", "short"]}),
            json!({"setMode": ["/srv/data/a/b", 0o1777]}),
            json!({"remove": "/srv/data/absent"}),
            json!({"read": "/srv/data/a/f"}),
        ],
    );
    assert_eq!(outputs, ["short"]);
    assert_eq!(
        cage.real("/srv/data/a/b")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o7777,
        0o1777
    );
    assert_eq!(
        cage.ledger.intents.load(Ordering::SeqCst),
        4,
        "one intent for each real change"
    );

    let steps = [0o4755, 0o2755].map(|mode| json!({"setMode": ["/srv/data/a/f", mode]}));
    assert_all_say(&cage.try_steps(grants(), steps), 2, "set-user-ID");
    assert!(
        cage.try_steps(grants(), [json!({"remove": "/srv/data/a"})])
            .is_empty()
    );
    assert!(!cage.real("/srv/data/a").exists());
}

#[test]
fn removing_what_a_container_left_follows_no_link_and_takes_any_depth() {
    let cage = Cage::new();
    cage.file("/etc/kept", "")
        .link("/data/a/link", cage.real("/etc"))
        .link("/data/link", "/etc");
    cage.file(&format!("/data/a/{}f", "d/".repeat(300)), "");
    let steps = [
        json!({"remove": "/data/a"}),
        json!({"remove": "/data/link"}),
        json!({"list": "/data"}),
    ];
    assert_eq!(cage.try_steps(json!({"write": ["/data"]}), steps), [""]);
    assert!(cage.real("/etc/kept").exists());
}

#[test]
fn a_folder_swapped_for_a_link_meanwhile_never_gives_a_file_away() {
    let cage = Cage::new();
    cage.file("/etc/file", "secret")
        .file("/data/folder/file", "own")
        .link("/data/link", "../etc");
    let done = AtomicBool::new(false);
    let outputs = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::SeqCst) {
                for name in ["/data/folder", "/data/link"] {
                    fs::rename(cage.real(name), cage.real("/data/swapped")).unwrap();
                    std::thread::yield_now();
                    fs::rename(cage.real("/data/swapped"), cage.real(name)).unwrap();
                }
            }
        });
        let steps = vec![json!({"try": {"read": "/data/swapped/file"}}); 1000];
        let prepared = cage.prepare(json!({"grants": {"read": ["/data"]}, "prepare": steps}));
        done.store(true, Ordering::SeqCst);
        prepared.unwrap().edits.env
    });
    assert!(outputs.len() >= 1000);
    assert!(outputs.iter().all(|(_, text)| text != "secret"));
}

#[test]
fn only_prepare_and_unprepare_change_the_node_and_only_after_the_intent_is_recorded() {
    let cage = Cage::new();
    cage.file("/data/old", "");
    let write = json!([{"write": ["/data/new", "x"]}]);
    let guest =
        cage.guest(json!({"grants": {"write": ["/data"]}, "discover": write, "unprepare": write}));
    assert_says(
        cage.discover(&guest).unwrap_err(),
        "only in prepare and unprepare",
    );
    let reading = json!({"describe": [{"read": "/data/old"}]}).to_string();
    assert_says(
        cage.describe(&cage.load("misbehave"), &reading)
            .unwrap_err(),
        "no file is reachable",
    );

    let unprepare =
        || block_on(guest.unprepare(cage.turn(), cage.ledger.clone(), claim().into(), None));
    cage.ledger.is_full.store(true, Ordering::SeqCst);
    assert_says(unprepare().unwrap_err(), "the disk is full");
    assert!(!cage.real("/data/new").exists());
    cage.ledger.is_full.store(false, Ordering::SeqCst);
    unprepare().unwrap();
    assert!(cage.real("/data/new").exists());
}
