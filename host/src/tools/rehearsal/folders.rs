//! A rehearsal's files.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

/// A private temporary folder, short enough for sockets with the longest driver name in them.
///
/// A socket's path holds about a hundred bytes, and `TMPDIR` can take most of them. So it
/// serves only where `/tmp` cannot be written.
pub fn short_tempdir() -> Result<TempDir> {
    let make_in = |parent: &Path| {
        let mut builder = tempfile::Builder::new();
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        builder.prefix("").rand_bytes(6).tempdir_in(parent)
    };
    let named = std::env::temp_dir();
    make_in(Path::new("/tmp"))
        .or_else(|_| make_in(&named))
        .with_context(|| {
            format!(
                "cannot make a temporary folder in /tmp or {}",
                named.display()
            )
        })
}

/// The spec files that a container runtime would read from `cdi_dir`, by name.
pub fn cdi_files(cdi_dir: &Path) -> Result<BTreeMap<String, Value>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(cdi_dir).into_iter().flatten() {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if !name.ends_with(".json") {
            continue;
        }
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let spec = serde_json::from_slice(&text).with_context(|| format!("{name} is not JSON"))?;
        files.insert(name.into_owned(), spec);
    }
    Ok(files)
}
