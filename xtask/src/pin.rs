//! `cargo xtask pin`, which fills a folder of `tests/released`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::folders::{entries, repository};
use wasdra_harness::guests::{for_tests, named};

/// The files that no tool can record. A release starts with those of the one before it.
const AUTHORED: [&str; 4] = [
    "config.yaml",
    "chart/every-value.yaml",
    "sdk/driver.rs",
    "sdk/policy.rs",
];

#[derive(clap::Args)]
pub struct Options {
    /// The release's version, which names its folder
    version: String,
    /// The release's commit [default: HEAD]
    #[arg(long, requires = "binary")]
    commit: Option<String>,
    /// A build of that commit [default: one of this checkout]
    #[arg(long)]
    binary: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let released = repository().join("tests/released");
    let folder = released.join(&options.version);
    if !folder.exists() {
        let latest = latest_release(&released)?;
        for name in AUTHORED {
            write(&folder.join(name), &fs::read(latest.join(name))?)?;
        }
    }

    let commit = options.commit.as_deref().unwrap_or("HEAD");
    let bundled = git(&["ls-tree", "--name-only", &format!("{commit}:host/builtin")])?;
    let bundled = String::from_utf8(bundled)?;
    let guests = (bundled.lines().filter(|name| name.ends_with(".wasm")))
        .map(|name| ("host/builtin", "guests", name));
    let chart = ["values.schema.json", "values.yaml"].map(|name| ("deploy/chart", "chart", name));
    for (from, to, name) in guests.chain(chart) {
        let content = git(&["show", &format!("{commit}:{from}/{name}")])?;
        write(&folder.join(to).join(name), &content)?;
    }
    let misbehave = named(for_tests()?, "misbehave")?;
    misbehave.refresh()?;
    fs::copy(misbehave.module, folder.join("guests/misbehave.wasm"))?;

    let mut test = cargo();
    test.args([
        "test",
        "--package",
        "wasdra",
        "--test",
        "offline",
        "compat::",
    ]);
    if let Some(binary) = &options.binary {
        test.env("WASDRA_TEST_BINARY", std::path::absolute(binary)?);
    }
    test.env("WASDRA_PIN", &options.version).run()
}

fn latest_release(released: &Path) -> Result<PathBuf> {
    let numbers = |folder: &PathBuf| -> Vec<u64> {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name.split('.').flat_map(str::parse).collect()
    };
    let folders = entries(released)?.into_iter().filter(|path| path.is_dir());
    folders.max_by_key(numbers).context("no release is pinned")
}

/// Gives the output as bytes, since a module is not text.
fn git(arguments: &[&str]) -> Result<Vec<u8>> {
    let mut git = Command::new("git");
    let output = git.current_dir(repository()).args(arguments).output()?;
    let error = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{}` failed: {error}", git.line());
    Ok(output.stdout)
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file has a folder")?)?;
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}
