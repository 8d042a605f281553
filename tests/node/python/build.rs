//! Builds `examples/python` as its README does, under `target/python`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use wasdra::internal::model::Digest;
use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::{self, repository};

/// The module, after it has passed `wasdra check`. That leaves it compiled in the tests' cache.
pub fn checked_module() -> Result<PathBuf> {
    let module = module()?;
    let mut check = Command::new(env!("CARGO_BIN_EXE_wasdra"));
    check
        .arg("check")
        .arg(&module)
        .env("WASDRA_CACHE_DIR", folders::compiled_guests())
        // The compiler in a debug build is many times slower than a release's.
        .env("WASDRA_MAX_COMPILE_TIME", "30m")
        .run()?;
    Ok(module)
}

/// No two builds are alike, so a rebuild costs a compilation too. Only new sources cause one.
fn module() -> Result<PathBuf> {
    let example = repository().join("examples/python");
    let work = folders::target().join("python");
    let _lock = folders::lock(&work.join("lock"))?;

    let mut sources = folders::entries(&repository().join("wit"))?;
    sources.retain(|path| path.is_file());
    sources.extend(["ports.py", "requirements.txt"].map(|name| example.join(name)));
    let texts: Result<Vec<_>, _> = sources.iter().map(fs::read).collect();
    let digest = Digest::of(texts?.concat()).to_string();

    let (module, stamp) = (work.join("ports.wasm"), work.join("ports.stamp"));
    if !fs::read_to_string(&stamp).is_ok_and(|built| built == digest) {
        componentize(&example, &work.join("venv"), &module)?;
        fs::write(stamp, digest)?;
    }
    Ok(module)
}

fn componentize(example: &Path, venv: &Path, module: &Path) -> Result<()> {
    Command::new("python3")
        .args(["-m", "venv"])
        .arg(venv)
        .read()?;
    Command::new(venv.join("bin/pip"))
        .args(["install", "--requirement", "requirements.txt"])
        .current_dir(example)
        .read()?;
    Command::new(venv.join("bin/componentize-py"))
        .args([
            "-d",
            "../../wit",
            "-w",
            "driver",
            "componentize",
            "ports",
            "-o",
        ])
        .arg(module)
        .current_dir(example)
        .read()?;
    Ok(())
}
