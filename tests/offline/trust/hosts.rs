//! A host with `--verify-key`, and each way by which a module can reach it.

use std::fs::{self, File};
use std::path::PathBuf;

use serde_json::{Value, json};
use wasdra::internal::model::Digest;
use wasdra::internal::source::builtin;
use wasdra_harness::cosign::Cosign::{V2, V3};
use wasdra_harness::folders::entries;
use wasdra_harness::test_guest;

use super::assert_says;
use super::signer::{Signer, altered, push};
use crate::ship::registry::Registry;
use crate::support::drivers::{BYSTANDER, SUBJECT, make_folder, misbehaving};
use crate::support::host::{Host, Node, SIM, fail, succeed, wait_until};
use crate::support::port::Port;

fn guest() -> Vec<u8> {
    fs::read(test_guest("misbehave")).unwrap()
}

/// A driver that has a folder in `/data` for each prepared claim.
fn entry(module: &str) -> Value {
    let settings = json!({
        "needsUnprepare": true,
        "prepare": [make_folder()],
        "unprepare": [{"remove": "/data/{uid}"}],
    });
    let mut entry = misbehaving(SUBJECT, 3, settings);
    entry["module"] = module.into();
    entry
}

/// Its `status` fails, so this waits for the kubelet's view instead.
fn start_with_problems(node: &Node, flags: &[&str]) -> Host {
    let host = node.spawn_configured(flags);
    host.wait_for_log("serving");
    node.wait_registered(SUBJECT);
    host
}

fn stored(node: &Node, ending: &str) -> PathBuf {
    let name = format!("modules/{}.{ending}", Digest::of(guest()));
    node.ledger(SUBJECT).join(name)
}

#[test]
fn a_registry_and_the_cache_give_only_what_today_s_keys_accept() {
    let (node, mut registry) = (Node::start(), Registry::open());
    let (team, stranger) = (Signer::new(), Signer::new());
    let pinned = push(&registry, &guest(), "gpu:1");
    let tag = format!("oci://{}", registry.reference("gpu:1"));
    // A cache of its own for pulled modules, and the code that other tests have compiled.
    let compiled = concat!(env!("CARGO_TARGET_TMPDIR"), "/wasdra-cache/compiled");
    let own = [
        "--driver-name",
        SUBJECT,
        "--cache-dir",
        "cache",
        "--precompiled-dir",
        compiled,
    ];
    let runs = |module: &str, keys: &[&str]| {
        node.run(&[&["--module", module], &own[..], keys].concat())
            .terminate();
    };
    let refusal = |module: &str, key: &str| {
        node.run_fails(&[&["--module", module, "--verify-key", key], &own[..]].concat())
    };

    // A host without keys leaves an unsigned module in the cache.
    runs(&pinned, &[]);
    assert_says(&refusal(&pinned, team.key()), "it is not signed");
    team.sign(V3, &pinned);
    for reference in [&pinned, &tag] {
        runs(reference, &["--verify-key", team.key()]);
    }
    push(&registry, &altered(&guest()), "gpu:1");
    assert_says(&refusal(&tag, team.key()), "it is not signed");

    registry.stop();
    for reference in [&pinned, &tag] {
        runs(
            reference,
            &["--verify-key", stranger.key(), "--verify-key", team.key()],
        );
        assert_says(&refusal(reference, stranger.key()), "another key");
    }
    // An entry that is whole in itself, and has the signatures of another.
    let forged = altered(&guest());
    for file in entries(&node.path("cache/oci")).unwrap() {
        let layer = json!({
            "mediaType": "application/wasm",
            "digest": format!("sha256:{}", Digest::of(&forged)),
            "size": forged.len(),
        });
        let manifest = json!({"schemaVersion": 2, "config": layer, "layers": [layer]}).to_string();
        let length = u32::try_from(manifest.len()).unwrap().to_be_bytes();
        fs::write(file, [&length[..], manifest.as_bytes(), &forged].concat()).unwrap();
    }
    assert_says(&refusal(&tag, team.key()), "for another module");
    assert_says(&refusal(&pinned, team.key()), "does not match its digest");
}

#[test]
fn a_signed_last_good_version_runs_with_no_registry_until_its_key_or_signature_goes() {
    let (node, mut registry) = (Node::start(), Registry::open());
    let (team, stranger) = (Signer::new(), Signer::new());
    let (signed, keys) = (
        push(&registry, &guest(), "gpu:1"),
        ["--verify-key", team.key()],
    );
    team.sign(V2, &signed);
    let mut host = node.run_drivers(&[entry(&signed)], &keys);
    node.configure(&[entry(&push(&registry, &altered(&guest()), "gpu:2"))]);
    host.wait_for_log("keeps its last good version");
    host.terminate();

    registry.stop();
    let mut host = start_with_problems(&node, &keys);
    let claim = node.claim("a", SUBJECT, &["dev-0"]);
    node.prepare(SUBJECT, &claim).unwrap();
    node.unprepare(SUBJECT, &claim).unwrap();
    host.terminate();

    let refusal = |key| node.run_fails(&["--config", "config.json", "--verify-key", key]);
    assert_says(&refusal(stranger.key()), "another key");
    fs::write(stored(&node, "signatures.json"), "damaged").unwrap();
    assert_says(&refusal(team.key()), "it is not signed");
}

#[test]
fn an_unsigned_module_that_holds_claims_unprepares_them_and_prepares_nothing() {
    let (node, team) = (Node::start(), Signer::new());
    let keys = ["--verify-key", team.key()];
    let mut host = node.run_drivers(&[entry(&node.write("old.wasm", guest()))], &[]);
    let claims = node.claims(SUBJECT, 3);
    let answer = node.prepare(SUBJECT, &claims[0]).unwrap();
    node.prepare(SUBJECT, &claims[1]).unwrap();
    node.wait_devices(SUBJECT, 3);
    host.terminate();

    let mut host = start_with_problems(&node, &keys);
    host.wait_for_log("only unprepares its claims");
    node.wait_devices(SUBJECT, 0);
    assert_says(
        &Port::of(&host).ask("GET", "/readyz").1,
        "has no signed module",
    );
    let refused = |claim| format!("{:#}", node.prepare(SUBJECT, claim).unwrap_err());
    assert_says(&refused(&claims[2]), "may only unprepare");
    assert_eq!(node.prepare(SUBJECT, &claims[0]).unwrap(), answer);
    assert_eq!(node.data().len(), 2);
    node.unprepare(SUBJECT, &claims[0]).unwrap();
    assert_eq!(node.data().len(), 1);

    // Under a driver that may run, the old module still unprepares, and does not repeat a prepare.
    node.configure(&[json!({"module": "builtin:sim", "name": SUBJECT})]);
    node.wait_devices(SUBJECT, 8);
    host.terminate();
    node.reboot();
    let _host = start_with_problems(&node, &keys);
    assert_says(&refused(&claims[1]), "may only unprepare");
    node.unprepare(SUBJECT, &claims[1]).unwrap();
    assert_eq!(node.data().len(), 0);
}

#[test]
fn signing_the_module_that_already_runs_lets_its_claims_go_on() {
    let (node, team) = (Node::start(), Signer::new());
    let module = node.write("gpu.wasm", guest());
    let mut host = node.run_drivers(&[entry(&module)], &[]);
    let claim = node.claim("a", SUBJECT, &["dev-0"]);
    let answer = node.prepare(SUBJECT, &claim).unwrap();
    host.terminate();

    team.sign_file(V3, &module, "--bundle", "bundle");
    node.reboot();
    // Other settings, so that the claim's version comes from the store.
    let mut changed = entry(&module);
    changed["settings"]["padding"] = 1.into();
    let _host = node.run_drivers(&[changed], &["--verify-key", team.key()]);
    assert_eq!(node.prepare(SUBJECT, &claim).unwrap(), answer);
}

#[test]
fn the_admin_socket_and_the_policy_flag_take_only_signed_or_bundled_modules() {
    let (node, registry, team) = (Node::start(), Registry::open(), Signer::new());
    let flags = ["--module", "builtin:sim", "--verify-key", team.key()];
    let host = node.run(&[&flags[..], &["--allow-faults"]].concat());
    let commands: [(&[&str], _); 2] = [
        (&["swap", "--driver", SIM], guest()),
        (&["policy", "load"], builtin("rules").unwrap().bytes.into()),
    ];
    for (command, module) in commands {
        let give = |source: &str| host.command(&[command, &[source]].concat());
        let file = node.write(&format!("{}.wasm", command[0]), &module);
        let piped = || {
            let mut piped = give("-");
            piped.stdin(File::open(&file).unwrap());
            piped
        };
        let pinned = push(&registry, &module, &format!("{}:1", command[0]));
        for mut unsigned in [give(&file), give(&pinned), piped()] {
            assert_says(&fail(&mut unsigned), "it is not signed");
        }

        team.sign(V3, &pinned);
        team.sign_file(V2, &file, "--output-signature", "sig");
        succeed(&mut give(&pinned));
        succeed(&mut give(&file));
        succeed(piped().args(["--signature", &format!("{file}.sig")]));
        fs::write(&file, altered(&module)).unwrap();
        assert_says(&fail(&mut give(&file)), "for other content");
    }
    assert_eq!(
        host.json(&["status"])["drivers"][0]["digest"],
        Digest::of(guest()).as_str()
    );
    host.cli(&["policy", "clear"]);
    host.cli(&["fault", "add", "prepare", "--error", "on purpose"]);
    drop(host);

    let with_policy = [&flags[..], &["--policy", "policy.wasm"]].concat();
    assert_says(&node.run_fails(&with_policy), "for other content");
}

#[test]
fn an_unsigned_entry_stops_no_other_driver_and_loads_once_it_is_signed() {
    let (node, team) = (Node::start(), Signer::new());
    let module = node.write("gpu.wasm", guest());
    let drivers = [
        json!({"module": "builtin:sim", "name": BYSTANDER}),
        entry(&module),
    ];
    node.configure(&drivers);
    let host = node.spawn_configured(&["--verify-key", team.key()]);
    node.wait_registered(BYSTANDER);
    host.wait_for_log("it is not signed");
    team.sign_file(V3, &module, "--bundle", "sigstore.json");
    node.configure(&drivers);
    node.wait_registered(SUBJECT);
    wait_until("its signature is stored", || {
        stored(&node, "signatures.json").exists()
    });
}
