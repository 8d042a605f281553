//! Finds a compiler that has the WASM target, and installs one if there is none.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::CommandExt;
use crate::packages;

pub const TARGET: &str = "wasm32-unknown-unknown";

/// The oldest release for which conda-forge has the target and which builds the SDK.
const CONDA_RUST: &str = "1.96.0";

/// The `rustc` to build guests with: the usual one if rustup can give it the target, else conda-forge's.
pub fn wasm_rustc() -> Result<PathBuf> {
    let usual = PathBuf::from(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    if has_target(&usual) {
        return Ok(usual);
    }
    let _lock = crate::folders::lock(&crate::folders::cache().join("rustup.lock"))?;
    let rustup = Command::new("rustup")
        .args(["target", "add", TARGET])
        .read();
    if has_target(&usual) {
        return Ok(usual);
    }
    let compiler = format!("rust={CONDA_RUST}");
    let library = format!("rust-std-{TARGET}={CONDA_RUST}");
    let prefix = packages::conda(&format!("rust-{CONDA_RUST}"), &[&compiler, &library]);
    let prefix = prefix.with_context(|| match rustup {
        Ok(_) => format!(
            "no {TARGET} target: rustup does not manage {}",
            usual.display()
        ),
        Err(error) => format!("no {TARGET} target: {error:#}"),
    })?;
    Ok(prefix.join("bin/rustc"))
}

fn has_target(rustc: &Path) -> bool {
    let folder = Command::new(rustc)
        .args(["--print", "target-libdir", "--target", TARGET])
        .read();
    folder.is_ok_and(|folder| Path::new(folder.trim()).is_dir())
}
