//! `wasdra new`, the tutorial that starts with it, and the simulator's manual.

mod readme;
mod simulating;
mod tutorial;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::folders::{self, repository};
use wasdra_harness::guests::wasm_rustc;

const BINARY: &str = env!("CARGO_BIN_EXE_wasdra");

/// Runs an author's commands in `folder`, and gives what they printed.
///
/// After each step, the folder that it ended in gets the repository's lock file, so that no new
/// release of a dependency can fail the test.
pub fn shell(folder: &Path, steps: &[String]) -> String {
    let pin = "\n[ -f Cargo.lock ] || cp \"$PINNED_LOCK\" Cargo.lock\n";
    let cargo = cargo();
    let programs = [Path::new(BINARY), Path::new(cargo.get_program())];
    let first = programs.iter().filter_map(|program| program.parent());
    let usual = std::env::var_os("PATH").unwrap();
    let path = first
        .map(Path::to_owned)
        .chain(std::env::split_paths(&usual));

    let empty_node = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    for (removed, _) in cargo.get_envs() {
        bash.env_remove(removed);
    }
    bash.args(["-euxo", "pipefail", "-c", &steps.join(pin)])
        .current_dir(folder)
        .env("PATH", std::env::join_paths(path).unwrap())
        .env("PINNED_LOCK", repository().join("Cargo.lock"))
        .env("RUSTC", wasm_rustc().unwrap())
        .env("RUSTFLAGS", "-Dwarnings")
        .env("WASDRA_CACHE_DIR", folders::compiled_guests())
        .env("WASDRA_HOST_ROOT", empty_node.path())
        .env("WASDRA_MAX_POLICY_TIME", "10s")
        .env("CARGO_BUILD_BUILD_DIR", folders::target().join("scaffold"))
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("CARGO_TARGET_DIR");
    // Projects share a build folder, in which their copies of the SDK look like one crate.
    let _lock = folders::lock(&folders::target().join("scaffold.lock")).unwrap();
    bash.read().unwrap_or_else(|error| panic!("{error:#}"))
}

fn new(folder: &Path, name: &str) -> anyhow::Result<String> {
    let mut wasdra = Command::new(BINARY);
    wasdra.args(["new", name]).current_dir(folder).read()
}

/// The files below `folder`, by relative path.
fn tree(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut files = BTreeMap::new();
    for path in folders::entries(folder).unwrap() {
        let name = PathBuf::from(path.file_name().unwrap());
        if path.is_dir() {
            let below = tree(&path).into_iter();
            files.extend(below.map(|(path, text)| (name.join(path), text)));
        } else {
            files.insert(name, fs::read_to_string(&path).unwrap());
        }
    }
    files
}

#[test]
fn a_new_policy_passes_the_commands_in_its_readme() {
    let folder = tempfile::tempdir().unwrap();
    let commands = "eval \"$(grep -E '^(cargo|wasdra) ' README.md)\"";
    let steps = ["wasdra new my-policy --policy; cd my-policy", commands];

    let printed = shell(folder.path(), &steps.map(String::from));

    assert!(printed.contains("test result: ok. 1 passed"), "{printed}");
    let readme = fs::read_to_string(folder.path().join("my-policy/README.md")).unwrap();
    assert!(readme.contains("\nwasdra check target/"), "{readme}");
}

#[test]
fn a_new_project_holds_the_whole_sdk_with_its_dependencies() {
    let folder = tempfile::tempdir().unwrap();
    new(folder.path(), "deep/down/my_driver").unwrap();

    let copy = folder.path().join("deep/down/my_driver/wasdra-sdk");
    let original = repository().join("guest-sdk");
    for part in ["src", "wit"] {
        let (copied, wanted) = (tree(&copy.join(part)), tree(&original.join(part)));
        let mend = "embed every kind of file in host/build.rs";
        assert!(copied.keys().eq(wanted.keys()), "{part}: {mend}");
        assert!(copied == wanted, "{part} differs");
    }
    let dependencies = |sdk: &Path| {
        let manifest = fs::read_to_string(sdk.join("Cargo.toml")).unwrap();
        let (_, rest) = manifest.split_once("[dependencies]").unwrap();
        rest.split("[lints]").next().unwrap().trim().to_owned()
    };
    assert_eq!(dependencies(&copy), dependencies(&original));
}

#[test]
fn a_bad_name_or_a_used_folder_is_refused_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("used")).unwrap();
    fs::write(folder.path().join("used/README.md"), "mine").unwrap();
    fs::write(folder.path().join("file"), "mine").unwrap();
    let before = tree(folder.path());

    let too_long = "a".repeat(52);
    let cases = [
        ("My Driver", "cannot name a project"),
        ("3d", "cannot name a project"),
        ("a.b", "cannot name a project"),
        ("a-", "cannot name a project"),
        ("..", "cannot name a project"),
        (&too_long, "at most 51"),
        ("wasdra_sdk", "choose another"),
        ("used", "used already exists"),
        ("file", "file already exists"),
        ("file/below", "cannot write file/below"),
    ];
    for (name, expected) in cases {
        let error = new(folder.path(), name).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(tree(folder.path()), before);
}
