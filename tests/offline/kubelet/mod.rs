//! The host's side of the kubelet's DRA protocols, against the rehearsal kubelet.

mod claims;
mod demo;
mod health;
mod registration;
mod sockets;

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::support::host::{Host, Node};

/// Runs `builtin:sim` with further flags.
pub fn sim(node: &Node, flags: &[&str]) -> Host {
    node.run(&[&["--module", "builtin:sim"], flags].concat())
}

/// The sockets, and links to them, that hosts have under the kubelet's folder, relative to it.
pub fn host_sockets(node: &Node) -> Vec<String> {
    fn below(folder: &Path, found: &mut Vec<PathBuf>) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => below(&entry.path(), found),
                Ok(kind) if kind.is_socket() || kind.is_symlink() => found.push(entry.path()),
                _ => {}
            }
        }
    }
    let mut found = Vec::new();
    below(&node.kubelet_dir(), &mut found);
    found.retain(|path| !path.ends_with("kubelet.sock"));
    let relative = |path: &PathBuf| {
        path.strip_prefix(node.kubelet_dir())
            .unwrap()
            .display()
            .to_string()
    };
    let mut names: Vec<_> = found.iter().map(relative).collect();
    names.sort();
    names
}

/// Waits until the host's only driver is registered, or is not, and gives its state.
#[track_caller]
pub fn wait_registration(host: &Host, registered: bool) -> serde_json::Value {
    crate::support::host::wait_for("the registration in `status`", || {
        let state = host.json(&["status"])["drivers"][0]["registration"].take();
        (state["registered"] == registered && state["error"].is_null() == registered)
            .then_some(state)
    })
}
