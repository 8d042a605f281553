//! Which modules load, and which compiled code is trusted.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use wasdra::internal::guest::{Compiled, Sandbox, SandboxOptions, World};
use wasdra::internal::model::Limits;
use wasdra::internal::source::Module;

use super::cage::{Cage, assert_says, module};
use crate::support::host::{block_on, succeed, wasdra};

fn load(module: &Module, options: SandboxOptions) -> Result<Compiled> {
    block_on(Sandbox::new(options).unwrap().load(module))
}

fn compiling() -> SandboxOptions {
    SandboxOptions {
        compiler: Some(env!("CARGO_BIN_EXE_wasdra").into()),
        ..SandboxOptions::default()
    }
}

/// Loads a module only if `folder` holds trusted code for it.
fn precompiled_only(folder: &Path) -> SandboxOptions {
    SandboxOptions {
        compiler: Some(folder.join("no-such-compiler")),
        precompiled_dir: Some(folder.into()),
        ..SandboxOptions::default()
    }
}

#[track_caller]
fn assert_refused(module: &Module, options: SandboxOptions, reason: &str) {
    assert_says(format!("{:#}", load(module, options).unwrap_err()), reason);
}

#[test]
fn what_is_no_guest_is_refused_in_plain_words() {
    let whole = module("misbehave-policy").bytes;
    for (bytes, reason) in [
        (&b""[..], "cannot load m.wasm: it is not WebAssembly"),
        (b"\x7fELF\x02\x01\x01\0", "it is not WebAssembly"),
        (b"\0asm\x01\0\0\0", "it is not a wasdra guest"),
        (b"\0asm\x0d\0\x01\0", "it is not a wasdra guest"),
        (b"\0asm\x0d\0\x01\0\xff", "it is not valid WebAssembly"),
        (&whole[..whole.len() / 2], "it is damaged"),
    ] {
        assert_refused(&Module::new("m.wasm", bytes.to_vec()), compiling(), reason);
    }
}

#[test]
fn a_guest_of_the_wrong_world_is_named_as_such() {
    let cage = Cage::new();
    assert_says(
        cage.policy("misbehave").err().unwrap(),
        "is a driver, not a fault policy",
    );
    assert_eq!(cage.load("misbehave-policy").world(), World::Policy);
}

#[test]
fn a_guest_that_asks_for_a_malformed_grant_is_refused() {
    let cage = Cage::new();
    let error = cage.describe(
        &cage.load("misbehave"),
        r#"{"grants": {"read": ["/sys/../etc"]}}"#,
    );
    assert_says(
        error.unwrap_err(),
        "read: \"/sys/../etc\" is not a valid path",
    );
}

#[test]
fn size_and_compile_time_are_limited() {
    let with = |limits| SandboxOptions {
        limits,
        ..compiling()
    };
    let small = Limits {
        module_size: 1024,
        ..Limits::default()
    };
    assert_refused(&module("misbehave"), with(small), "--max-module-size");
    let hasty = Limits {
        compile_time: Duration::from_millis(1),
        ..Limits::default()
    };
    assert_refused(
        &module("misbehave"),
        with(hasty),
        "did not compile within 1ms; raise --max-compile-time",
    );
}

#[test]
fn compiled_code_is_used_only_if_it_is_whole_and_nobody_else_could_have_written_it() {
    let temp = tempfile::tempdir().unwrap();
    let folder = temp.path().join("compiled");
    let guest = module("misbehave-policy");
    succeed(
        wasdra()
            .args(["precompile", "--into"])
            .arg(&folder)
            .arg(wasdra_harness::test_guest("misbehave-policy")),
    );
    let entry = fs::read_dir(&folder)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let good = fs::read(&entry).unwrap();
    let is_used = |module: &Module| load(module, precompiled_only(&folder)).is_ok();
    assert!(is_used(&guest));

    for (path, mode, mended) in [(&entry, 0o664, 0o644), (&folder, 0o777, 0o755)] {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        assert!(!is_used(&guest), "{}", path.display());
        fs::set_permissions(path, Permissions::from_mode(mended)).unwrap();
    }
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&entry, Some(12345), None).unwrap();
        assert!(!is_used(&guest));
        std::os::unix::fs::chown(&entry, Some(0), None).unwrap();
    }

    let other = module("misbehave");
    let others_entry = entry
        .to_str()
        .unwrap()
        .replace(guest.digest.as_str(), other.digest.as_str());
    fs::copy(&entry, others_entry).unwrap();
    assert!(!is_used(&other), "one module's code passed for another's");

    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for damaged in [&[][..], &good[..good.len() - 1], &flipped] {
        fs::write(&entry, damaged).unwrap();
        assert!(!is_used(&guest));
    }

    let cached = SandboxOptions {
        cache_dir: Some(temp.path().into()),
        ..compiling()
    };
    assert_eq!(load(&guest, cached).unwrap().world(), World::Policy);
    assert!(is_used(&guest), "the damaged entry was not replaced");
}
