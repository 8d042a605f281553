//! Finds a compiler that has the WASM target, and installs one if there is none.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::CommandExt;
use crate::packages;

pub const TARGET: &str = "wasm32-unknown-unknown";

/// For guests that use WASI. Those whose names end in `-wasip2` are built for it.
pub const WASI_TARGET: &str = "wasm32-wasip2";

/// The oldest release for which conda-forge has the target and which builds the SDK.
const CONDA_RUST: &str = "1.96.0";

/// The `rustc` to build guests with.
pub fn wasm_rustc() -> Result<PathBuf> {
    rustc_for(TARGET)
}

/// The usual `rustc` if rustup can give it the target, else conda-forge's.
pub fn rustc_for(target: &str) -> Result<PathBuf> {
    let usual = PathBuf::from(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    if has_target(&usual, target) {
        return Ok(usual);
    }
    let _lock = crate::folders::lock(&crate::folders::cache().join("rustup.lock"))?;
    let rustup = Command::new("rustup")
        .args(["target", "add", target])
        .read();
    if has_target(&usual, target) {
        return Ok(usual);
    }
    let compiler = format!("rust={CONDA_RUST}");
    let library = format!("rust-std-{target}={CONDA_RUST}");
    let prefix = packages::conda(
        &format!("rust-{CONDA_RUST}-{target}"),
        &[&compiler, &library],
    );
    let prefix = prefix.with_context(|| match rustup {
        Ok(_) => format!(
            "no {target} target: rustup does not manage {}",
            usual.display()
        ),
        Err(error) => format!("no {target} target: {error:#}"),
    })?;
    Ok(prefix.join("bin/rustc"))
}

fn has_target(rustc: &Path, target: &str) -> bool {
    let folder = Command::new(rustc)
        .args(["--print", "target-libdir", "--target", target])
        .read();
    folder.is_ok_and(|folder| Path::new(folder.trim()).is_dir())
}
