//! `oci://` modules and `wasdra push`, against a real registry.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use wasdra::internal::model::{Digest, Limits};
use wasdra::internal::oci::{self, RegistryArgs};
use wasdra::internal::source::builtin;

use super::registry::{LOGIN, Registry};
use crate::support::host::{Node, block_on, fail, succeed};

const FIRST: &[u8] = b"\0asm\x01\0\0\0\0\x04\x03one";
const SECOND: &[u8] = b"\0asm\x01\0\0\0\0\x04\x03two";

/// Pushes `module` as `name`, and gives the pinned reference without its scheme.
fn push(registry: &Registry, module: &[u8], name: &str) -> String {
    let file = registry.path("guest.wasm");
    fs::write(&file, module).unwrap();
    let pinned = succeed(&mut registry.push(file, name));
    pinned.trim().strip_prefix("oci://").unwrap().to_owned()
}

fn pull(registry: &Registry, reference: &str) -> Result<Vec<u8>, String> {
    pull_within(registry, reference, &Limits::default())
}

fn pull_within(registry: &Registry, reference: &str, limits: &Limits) -> Result<Vec<u8>, String> {
    let no_logins = registry.path("no-logins.json");
    fs::write(&no_logins, "{}").unwrap();
    let args = RegistryArgs {
        registry_config: Some(no_logins),
        ..RegistryArgs::default()
    };
    let cache = registry.path("cache");
    block_on(oci::pull(reference, &args, Some(&cache), limits))
        .map_err(|error| format!("{error:#}"))
}

#[track_caller]
fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "no {words:?} in: {message}");
}

#[test]
fn oras_reads_what_wasdra_pushed() {
    let registry = Registry::open();
    let pushed = succeed(registry.push("builtin:sim", "sim:1").args(["-o", "json"]));
    let pushed: Value = serde_json::from_str(&pushed).unwrap();
    let sim = builtin("sim").unwrap();
    assert_eq!(pushed["sha256"], sim.digest.as_str());

    let pinned = &pushed["reference"].as_str().unwrap()["oci://".len()..];
    registry.oras(&["pull", pinned]);
    assert_eq!(fs::read(registry.path("sim.wasm")).unwrap(), sim.bytes);

    let fetch = |what| -> Value {
        let json = registry.oras(&["manifest", what, &registry.reference("sim:1")]);
        serde_json::from_str(&json).unwrap()
    };
    let (manifest, config) = (fetch("fetch"), fetch("fetch-config"));
    assert_eq!(
        manifest["config"]["mediaType"],
        "application/vnd.wasm.config.v0+json"
    );
    assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
    assert_eq!(config["architecture"], "wasm");
    assert_eq!(
        config["layerDigests"],
        json!([manifest["layers"][0]["digest"]])
    );
}

#[test]
fn a_host_runs_what_oras_pushed_and_starts_again_while_the_registry_is_down() {
    let mut registry = Registry::open();
    fs::write(registry.path("sim.wasm"), builtin("sim").unwrap().bytes).unwrap();
    let reference = registry.reference("sim:1");
    registry.oras(&["push", &reference, "sim.wasm:application/wasm"]);

    let node = Node::start();
    let (module, driver) = (format!("oci://{reference}"), "pulled.example.com");
    let mut host = node.run(&["--module", &module, "--driver-name", driver]);
    node.wait_registered(driver);

    registry.stop();
    host.restart();
    host.wait_for_log("using the cached");
    node.wait_registered(driver);
    let claim = node.claim("after-outage", driver, &["gpu-0"]);
    assert_eq!(node.prepare(driver, &claim).unwrap().len(), 1);
}

#[test]
fn a_tag_follows_the_registry_and_a_digest_does_not() {
    let mut registry = Registry::open();
    let tag = registry.reference("guest:1");
    let first = push(&registry, FIRST, "guest:1");
    assert_eq!(push(&registry, FIRST, "guest:again"), first);
    assert_eq!(pull(&registry, &tag).unwrap(), FIRST);

    let second = push(&registry, SECOND, "guest:1");
    assert_eq!(pull(&registry, &tag).unwrap(), SECOND);
    assert_eq!(pull(&registry, &first).unwrap(), FIRST);

    registry.stop();
    assert_eq!(pull(&registry, &tag).unwrap(), SECOND);
    assert_eq!(pull(&registry, &first).unwrap(), FIRST);
    assert_says(&pull(&registry, &second).unwrap_err(), "cannot pull oci://");
}

#[test]
fn the_cache_does_not_stand_in_for_a_tag_that_was_deleted() {
    let registry = Registry::open();
    let tag = registry.reference("guest:1");
    let pinned = push(&registry, FIRST, "guest:1");
    pull(&registry, &tag).unwrap();
    registry.oras(&["manifest", "delete", "--force", &pinned]);
    assert_says(
        &pull(&registry, &tag).unwrap_err(),
        r#"the registry has no tag "1" in "#,
    );
}

#[test]
fn a_damaged_cache_entry_is_pulled_again_and_never_used() {
    let mut registry = Registry::open();
    let pinned = push(&registry, FIRST, "guest:1");
    let cache = registry.path("cache/oci");
    let damage = || {
        let entry = fs::read_dir(&cache)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        let mut bytes = fs::read(&entry).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(entry, bytes).unwrap();
    };
    pull(&registry, &pinned).unwrap();
    damage();
    assert_eq!(pull(&registry, &pinned).unwrap(), FIRST);
    damage();
    registry.stop();
    pull(&registry, &pinned).unwrap_err();
}

#[test]
fn content_that_does_not_match_its_digest_is_refused() {
    let registry = Registry::open();
    let pinned = push(&registry, FIRST, "guest:1");
    fs::write(registry.blob(FIRST), SECOND).unwrap();
    assert_says(
        &pull(&registry, &pinned).unwrap_err(),
        Digest::of(SECOND).as_str(),
    );
    fs::write(registry.blob(FIRST), [FIRST, SECOND].concat()).unwrap();
    assert_says(&pull(&registry, &pinned).unwrap_err(), "larger than");

    fs::write(registry.blob(FIRST), FIRST).unwrap();
    let manifest = registry.oras(&["manifest", "fetch", &pinned]);
    let changed = manifest.replace("guest.wasm", "other.wasm");
    fs::write(registry.blob(manifest.as_bytes()), changed).unwrap();
    assert_says(
        &pull(&registry, &pinned).unwrap_err().to_lowercase(),
        "digest",
    );
}

#[test]
fn what_is_not_a_module_of_a_fit_size_is_refused() {
    let registry = Registry::open();
    let pinned = push(&registry, FIRST, "guest:1");
    let small = Limits {
        module_size: 8,
        ..Limits::default()
    };
    assert_says(
        &pull_within(&registry, &pinned, &small).unwrap_err(),
        "--max-module-size",
    );

    let notes = registry.path("notes.txt");
    fs::write(&notes, "text").unwrap();
    assert_says(
        &fail(&mut registry.push(notes, "notes:1")),
        "not a WebAssembly module",
    );
    let reference = registry.reference("notes:1");
    registry.oras(&["push", &reference, "notes.txt"]);
    assert_says(
        &pull(&registry, &reference).unwrap_err(),
        "0 layers of type application/wasm",
    );
}

#[test]
fn a_private_registry_needs_its_ca_and_a_login() {
    let registry = Registry::private();
    let (user, password) = LOGIN;
    let push = || registry.push("builtin:sim", "sim:1");
    let push_trusting = || {
        let mut command = push();
        command.arg("--registry-ca").arg(registry.path("ca.crt"));
        command
    };
    let log_in =
        |config: Value| fs::write(registry.path("config.json"), config.to_string()).unwrap();
    assert_says(&fail(&mut push()), "--registry-ca");
    assert_says(&fail(&mut push_trusting()), "--registry-config");

    log_in(json!({"auths": {&registry.host: {"username": user, "password": "wrong"}}}));
    assert_says(&fail(&mut push_trusting()), "access is refused");

    let helper = registry.path("docker-credential-test");
    let answer = json!({"Username": user, "Secret": password});
    // Written by another process: a thread that forks meanwhile would keep it busy.
    let script = format!("#!/bin/sh\nread -r host\necho '{answer}'\n");
    fs::write(registry.path("script"), script).unwrap();
    succeed(
        std::process::Command::new("cp")
            .arg(registry.path("script"))
            .arg(&helper),
    );
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)).unwrap();
    log_in(json!({"credHelpers": {&registry.host: "test"}}));
    succeed(push_trusting().env("PATH", registry.path("")));

    log_in(json!({"auths": {&registry.host: {"auth": "YXV0aG9yOmxldG1laW4="}}}));
    let args = RegistryArgs {
        registry_config: Some(registry.path("config.json")),
        registry_ca: Some(registry.path("ca.crt")),
        ..RegistryArgs::default()
    };
    let reference = registry.reference("sim:1");
    let pulled = block_on(oci::pull(&reference, &args, None, &Limits::default()));
    assert_eq!(pulled.unwrap(), builtin("sim").unwrap().bytes);
}
