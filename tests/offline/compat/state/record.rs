//! Makes the binary that is being pinned leave one of everything on a node, and saves the files.

use std::fs;

use serde_json::{Value, json};

use super::{HOSTDEV, RESOURCE, WORK, add_claim, answer, claim_ref, files_below, run};
use crate::compat::Release;
use crate::support::host::{Node, SIM, block_on, wait_for, wait_until};

pub fn record(release: &Release) {
    let node = Node::start();
    node.write(
        "misbehave.wasm",
        fs::read(release.guest("misbehave")).unwrap(),
    );
    node.write("root/proc/sys/kernel/random/boot_id", "pinned-boot\n");
    for file in ["dev/fuse", "dev/kvm", "opt/hook", "opt/shared/file"] {
        node.write(&format!("root/{file}"), "");
    }
    fs::create_dir(node.path("root/data")).unwrap();
    write_stand_ins(&node, 229);

    let mut claims = json!({});
    let mut add = |name: &str, driver: &str, device: &str, phase: &str| {
        let claim = add_claim(&node, name, driver, device);
        claims[name] = json!({"driver": driver, "device": device, "phase": phase});
        if phase != "preparing" {
            claims[name]["answer"] = answer(&node, driver, &claim);
        }
    };
    node.write("config.json", config("first").to_string());
    let mut host = run(&node);
    add("prepared-earlier", WORK, "dev-0", "prepared");

    host.terminate();
    node.write("config.json", config("second").to_string());
    host.restart();
    let kvm = wait_for("the device", || node.api.device_names(HOSTDEV).pop());
    add("prepared-hostdev", HOSTDEV, &kvm, "prepared");
    add("prepared-sim", SIM, "gpu-0", "prepared");
    add("prepared", WORK, "dev-1", "prepared");
    add("damaged", WORK, "dev-2", "damaged");
    add("preparing", WORK, "dev-3", "preparing");
    add("unpreparing", WORK, "dev-4", "unpreparing");

    host.terminate();
    node.write(
        &format!("klet/plugins/{WORK}/claims/uid-damaged.json"),
        "{\"format\": 1, \"pha",
    );
    node.start_kubelet();
    host.restart();
    let plugin = block_on(node.kubelet().resource(RESOURCE)).unwrap();
    block_on(plugin.allocate(&[&plugin.devices()[0].id])).unwrap();

    // The host is killed in the middle of two calls.
    let hold = node.write("root/control/hold", "");
    let client = node.dra(WORK);
    std::thread::scope(|scope| {
        scope.spawn(|| block_on(client.prepare_one(&claim_ref("preparing"))).unwrap_err());
        scope.spawn(|| block_on(client.unprepare_one(&claim_ref("unpreparing"))).unwrap_err());
        wait_until("both calls to be half done", || {
            node.path("root/data/uid-preparing.second/begun").exists()
                && !node.path("root/data/uid-unpreparing.second/done").exists()
        });
        host.kill();
    });
    fs::remove_file(hold).unwrap();

    save(&node, release);
    fs::write(release.path("claims.json"), format!("{claims:#}\n")).unwrap();
}

pub fn write_stand_ins(node: &Node, fuse_minor: u32) {
    let stand_ins = json!({
        "/dev/fuse": {"kind": "char", "major": 10, "minor": fuse_minor},
        "/dev/kvm": {"kind": "char", "major": 10, "minor": 232},
    });
    node.write("root/.wasdra-devices.json", stand_ins.to_string());
}

/// The first driver makes the folder `/data/<uid>.<tag>`, and gives an edit of every kind.
fn config(tag: &str) -> Value {
    let folder = format!("/data/{{uid}}.{tag}");
    let hook = json!({"path": "/opt/hook", "args": ["now"]});
    let grants = json!({
        "read": ["/control"], "write": ["/data"],
        "mounts": [{"path": "/opt/shared"}], "hooks": [hook], "groups": [20],
    });
    let hold = json!({"when": [{"exists": "/control/hold"}, [{"sleepMs": 60_000}]]});
    let settings = json!({
        "grants": grants,
        "needsUnprepare": true,
        "devices": ["dev-0", "dev-1", "dev-2", "dev-3", "dev-4", "dev-5"],
        "fingerprint": "unchanged",
        "edits": {
            "env": {"RUN": "{random}"}, "mounts": [{"path": "/opt/shared"}],
            "hooks": [hook], "groups": [20],
        },
        "prepare": [
            {"save": "{uid}"},
            {"makeDir": folder},
            {"write": [format!("{folder}/begun"), ""]},
            hold,
            {"write": [format!("{folder}/done"), ""]},
        ],
        "unprepare": [
            {"remove": format!("{folder}/done")},
            hold,
            {"remove": format!("/data/{{state}}.{tag}")},
        ],
    });
    let device = |name: &str| {
        let paths = json!([{"path": format!("/dev/{name}")}]);
        json!({"devices": [{"name": name, "groups": [{"paths": paths}]}]})
    };
    json!({"drivers": [
        {"module": "misbehave.wasm", "name": WORK, "settings": settings, "grants": grants},
        {"module": "builtin:sim", "settings": {"count": 1, "status": {"data": {"a": 1}}}},
        {"module": "builtin:hostdev", "settings": device("kvm")},
        {"module": "builtin:hostdev", "name": "plugin.example.com", "api": "device-plugin",
         "settings": device("fuse")},
    ]})
}

fn save(node: &Node, release: &Release) {
    let (top, mut kept_modules) = (node.path(""), String::new());
    let folders = ["klet/plugins", "cdi", "root"].map(|name| files_below(&node.path(name)));
    fs::remove_dir_all(release.path("node")).ok();
    for file in folders
        .concat()
        .into_iter()
        .chain([node.path("config.json")])
    {
        let name = file.strip_prefix(&top).unwrap();
        if name.extension().is_some_and(|ending| ending == "wasm") {
            kept_modules += &format!("{}\n", name.display());
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        assert!(
            !text.contains(top.to_str().unwrap()),
            "{name:?} holds a path of this machine"
        );
        let copy = release.path("node").join(name);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, text).unwrap();
    }
    fs::write(release.path("kept-modules.txt"), kept_modules).unwrap();
}
