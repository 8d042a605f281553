//! Installs programs into the cache folder. Nothing is installed system-wide.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::CommandExt;
use crate::folders;

/// The first `program` on `PATH`.
pub fn on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
}

/// Installs conda-forge's `packages` as `name`, once, and gives the prefix.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    install_once(name, &packages.join(" "), |prefix| {
        let installer = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(on_path);
        let installer = installer.context("none of micromamba, mamba and conda is on PATH")?;
        let mut create = Command::new(installer);
        create.args([
            "create",
            "--quiet",
            "--yes",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        create.arg(prefix).args(packages).read().map(drop)
    })
}

/// Runs `install` on an absent folder, unless an install of the same `contents` has finished.
pub fn install_once(
    name: &str,
    contents: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let prefix = folders::cache().join(name);
    let receipt = prefix.join(".installed");
    let _lock = folders::lock(&folders::cache().join(format!("{name}.lock")))?;
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == contents) {
        return Ok(prefix);
    }
    eprintln!("installing {contents} into {}", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    install(&prefix).with_context(|| format!("cannot install {contents}"))?;
    fs::write(receipt, contents)?;
    Ok(prefix)
}
