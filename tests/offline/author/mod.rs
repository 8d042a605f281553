//! `wasdra check`, `inspect` and `capture`.

mod capture;
mod check;
mod inspect;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::host::wasdra;

fn guest(name: &str) -> String {
    wasdra_harness::test_guest(name).display().to_string()
}

/// A made-up node with these files.
fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    root
}

/// `wasdra VERB MODULE` with these settings on a made-up node, and time to spare for a busy machine.
fn author(verb: &str, module: &str, settings: &Value, root: &Path) -> Command {
    let mut command = wasdra();
    command
        .args([verb, module, "--settings-json", &settings.to_string()])
        .args([
            "--max-call-time",
            "2m",
            "--max-policy-time",
            "2m",
            "--host-root",
        ])
        .arg(root);
    command
}
