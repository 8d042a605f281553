//! The files that a release left on a node, which today's host must take over.

mod record;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use wasdra::internal::model::{ClaimRef, Digest};
use wasdra_harness::folders::entries;

use super::{Release, items, releases};
use crate::support::host::{Host, Node, SIM, block_on, wait_until};

const WORK: &str = "work.example.com";
const HOSTDEV: &str = "hostdev.wasdra.local";
const RESOURCE: &str = "plugin.example.com/fuse";
const FLAGS: &[&str] = &["--config", "config.json", "--instance", "pinned"];

/// A node as the release left it.
struct Upgraded {
    node: Node,
    /// For each claim: its `driver`, `device` and `phase`, and the `answer` to its prepare.
    claims: Value,
}

/// Recording happens once, however many tests need its result.
fn upgraded_nodes() -> Vec<Upgraded> {
    static RECORDED: std::sync::Once = std::sync::Once::new();
    let restore = |release: &Release| {
        if release.is_being_pinned {
            RECORDED.call_once(|| record::record(release));
        }
        Upgraded::restore(release)
    };
    releases().iter().map(restore).collect()
}

#[test]
fn every_claim_is_found_and_keeps_its_device_its_answer_and_its_cdi_file() {
    for upgraded in upgraded_nodes() {
        let node = &upgraded.node;
        let cdi_files = node.cdi_files();
        let host = upgraded.run();
        let status = host.json(&["status"]);
        let held = items(&status["drivers"]).iter();
        let held: Vec<_> = held.flat_map(|driver| items(&driver["claims"])).collect();
        assert_eq!(held.len(), upgraded.claims().count(), "{status:#}");

        for (claim, driver, pinned) in upgraded.claims() {
            let found = held
                .iter()
                .find(|held| held["claim"]["uid"] == claim.uid.as_str());
            assert_eq!(found.unwrap()["phase"], pinned["phase"], "{claim}");
            let rival = node.claim("rival", driver, &[pinned["device"].as_str().unwrap()]);
            let refusal = format!("{:#}", node.prepare(driver, &rival).unwrap_err());
            assert!(refusal.contains("is held"), "{claim}: {refusal}");
            if pinned["phase"] == "prepared" {
                assert_eq!(answer(node, driver, &claim), pinned["answer"], "{claim}");
            }
        }
        // One guest puts a random number into each file, so this also shows that it did not run.
        let today = node.cdi_files();
        for (name, file) in &cdi_files {
            if !name.contains("preparing") {
                assert_eq!(today.get(name), Some(file), "{name}");
            }
        }
    }
}

#[test]
fn the_records_alone_give_the_same_cdi_files() {
    for upgraded in upgraded_nodes() {
        let mut wanted = upgraded.node.cdi_files();
        wanted.retain(|name, _| name.contains("prepared"));
        assert!(!wanted.is_empty());
        for name in wanted.keys() {
            fs::remove_file(upgraded.node.cdi_dir().join(name)).unwrap();
        }
        let _host = upgraded.run();
        wait_until("the CDI files to be put back", || {
            let today = upgraded.node.cdi_files();
            wanted.keys().all(|name| today.contains_key(name))
        });
        let mut today = upgraded.node.cdi_files();
        today.retain(|name, _| wanted.contains_key(name));
        assert_eq!(today, wanted);
    }
}

/// Each version of the guest removes only the folders that it made, and only if it gets back the
/// state that it saved. The version in today's config would remove none.
#[test]
fn each_claim_is_unprepared_by_the_kept_version_that_prepared_it() {
    for upgraded in upgraded_nodes() {
        let node = &upgraded.node;
        let mut config = upgraded.config();
        config["drivers"][0] = json!({"module": "builtin:sim", "name": WORK});
        node.write("config.json", config.to_string());
        let _host = upgraded.run();

        for (claim, driver, _) in upgraded.claims() {
            node.unprepare(driver, &claim).unwrap();
        }
        assert!(node.cdi_files().is_empty());
        // The damaged record no longer says which version made this folder.
        let left = entries(&node.path("root/data")).unwrap();
        assert_eq!(left, [node.path("root/data/uid-damaged.second")]);
    }
}

#[test]
fn calls_that_the_release_did_not_finish_are_finished_by_the_next_prepare() {
    for upgraded in upgraded_nodes() {
        let _host = upgraded.run();
        for name in ["preparing", "unpreparing"] {
            let folder = upgraded.node.path(format!("root/data/uid-{name}.second"));
            fs::write(folder.join("leftover"), "").unwrap();
            upgraded.node.prepare(WORK, &claim_ref(name)).unwrap();
            assert!(folder.join("done").exists() && !folder.join("leftover").exists());
        }
    }
}

#[test]
fn a_driver_whose_module_is_gone_runs_the_releases_last_good_version() {
    for upgraded in upgraded_nodes() {
        let node = &upgraded.node;
        fs::remove_file(node.path("misbehave.wasm")).unwrap();
        let _host = upgraded.run();
        node.prepare(WORK, &add_claim(node, "new", WORK, "dev-5"))
            .unwrap();
        assert!(node.path("root/data/uid-new.second/done").exists());
    }
}

#[test]
fn a_device_plugins_allocation_still_tells_whether_its_device_changed() {
    for upgraded in upgraded_nodes() {
        let pre_start = || {
            let plugin = block_on(upgraded.node.kubelet().resource(RESOURCE)).unwrap();
            block_on(plugin.pre_start(&[&plugin.devices()[0].id]))
        };
        let mut host = upgraded.run();
        pre_start().unwrap();

        host.terminate();
        upgraded.node.start_kubelet();
        record::write_stand_ins(&upgraded.node, 230);
        host.restart();
        // New device numbers are harmless, but a release that kept only a fingerprint cannot tell.
        let records = files_below(&upgraded.node.ledger("plugin.example.com"));
        let kept_answer = (records.iter()).any(|file| file.to_string_lossy().ends_with("@answer"));
        let outcome = format!("{:?}", pre_start());
        assert!(
            outcome.contains(if kept_answer { "Ok" } else { "has changed" }),
            "{outcome}"
        );
    }
}

impl Upgraded {
    fn restore(release: &Release) -> Self {
        let node = Node::start();
        let pinned = release.path("node");
        for file in files_below(&pinned) {
            let name = file.strip_prefix(&pinned).unwrap().to_str().unwrap();
            node.write(name, fs::read(&file).unwrap());
        }
        node.write(
            "misbehave.wasm",
            fs::read(release.guest("misbehave")).unwrap(),
        );
        // The kept modules are left out of the pinned folder, since `guests` holds the same bytes.
        let guests = entries(&release.path("guests")).unwrap();
        let guests: Vec<_> = guests.iter().map(|file| fs::read(file).unwrap()).collect();
        for kept in release.text("kept-modules.txt").lines() {
            let mut guests = guests.iter();
            let module = guests.find(|module| kept.contains(Digest::of(module).as_str()));
            node.write(kept, module.unwrap_or_else(|| panic!("no guest is {kept}")));
        }

        let claims = release.document("claims.json");
        for (name, claim) in claims.as_object().unwrap() {
            let [driver, device] = ["driver", "device"].map(|key| claim[key].as_str().unwrap());
            add_claim(&node, name, driver, device);
        }
        Self { node, claims }
    }

    fn config(&self) -> Value {
        serde_json::from_slice(&fs::read(self.node.path("config.json")).unwrap()).unwrap()
    }

    fn run(&self) -> Host {
        run(&self.node)
    }

    fn claims(&self) -> impl Iterator<Item = (ClaimRef, &str, &Value)> {
        let claims = self.claims.as_object().unwrap().iter();
        claims.map(|(name, claim)| (claim_ref(name), claim["driver"].as_str().unwrap(), claim))
    }
}

fn run(node: &Node) -> Host {
    let host = node.run(FLAGS);
    for name in [WORK, SIM, HOSTDEV, RESOURCE] {
        node.wait_registered(name);
    }
    host
}

fn claim_ref(name: &str) -> ClaimRef {
    ClaimRef {
        uid: format!("uid-{name}").parse().unwrap(),
        namespace: "default".into(),
        name: name.into(),
    }
}

/// A claim whose UID is the same in every run, and names it in the pinned files.
fn add_claim(node: &Node, name: &str, driver: &str, device: &str) -> ClaimRef {
    let claim = claim_ref(name);
    node.api
        .edit_claim(&node.claim(name, driver, &[device]), |object| {
            object["metadata"]["uid"] = claim.uid.as_str().into();
        });
    claim
}

/// Prepares the claim, and gives what the kubelet was told.
fn answer(node: &Node, driver: &str, claim: &ClaimRef) -> Value {
    let devices = node.prepare(driver, claim).unwrap().into_iter();
    let devices = devices.map(|answered| {
        json!({
            "request": answered.request,
            "pool": answered.device.pool,
            "device": answered.device.name,
            "cdiIds": answered.cdi_ids,
        })
    });
    devices.collect()
}

/// The regular files at any depth, which leaves out sockets and the links to them.
fn files_below(folder: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| match (path.is_dir(), path.is_file()) {
        (true, _) => files_below(&path),
        (_, true) => vec![path],
        _ => Vec::new(),
    };
    entries(folder)
        .unwrap()
        .into_iter()
        .flat_map(below)
        .collect()
}
