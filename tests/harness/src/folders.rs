//! Where the harness finds and keeps things.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
    harness
        .ancestors()
        .nth(2)
        .expect("the harness lives in tests/harness")
}

/// `target/` in the checkout.
pub fn target() -> PathBuf {
    repository().join("target")
}

/// Installed programs, shared by all checkouts of this user.
pub fn cache() -> PathBuf {
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    base.unwrap_or_else(target).join("wasdra")
}

/// Waits for the only hold on `path`, which lasts until the file is dropped or the process ends.
pub fn lock(path: &Path) -> Result<File> {
    let file = lock_file(path)?;
    file.lock()
        .with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

pub(crate) fn lock_file(path: &Path) -> Result<File> {
    let folder = path.parent().unwrap_or(path);
    let file = fs::create_dir_all(folder).and_then(|()| File::create(path));
    file.with_context(|| format!("cannot create {}", path.display()))
}

/// What `folder` holds, sorted.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut paths = listing
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// The `WASDRA_CACHE_DIR` of all hosts under test, so that each guest is compiled once.
pub fn compiled_guests() -> PathBuf {
    target().join("test-cache")
}
