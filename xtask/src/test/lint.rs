//! Checks that run no test.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::folders::{self, repository};
use wasdra_harness::guests::bundled;
use wasdra_harness::packages::{conda, on_path};

use super::report::Report;
use super::{HOST, OTHERS};
use crate::{guests, ship};

/// The fuzz targets are a workspace of their own.
const FUZZ: &[&str] = &["--manifest-path", "fuzz/Cargo.toml"];

pub fn run(report: &mut Report) {
    report.step_with(
        "rustfmt",
        || component("rustfmt", "fmt"),
        |()| formatted(&["--all"]).and(formatted(FUZZ)),
    );
    report.step_with(
        "clippy",
        || component("clippy", "clippy"),
        |()| clippy(HOST).and(clippy(OTHERS)).and(clippy(FUZZ)),
    );
    report.step("bundled guests", || guests::check(&bundled()?));
    report.step("rendered manifest", ship::manifest::check);
    report.step_with(
        "shellcheck",
        || tool("shellcheck", "0.11"),
        |shellcheck| check(&shellcheck, &[], &files(&["*.sh", ".ci/run"])?),
    );
    report.step_with(
        "ruff",
        || tool("ruff", "0.16"),
        |ruff| {
            let python = files(&["*.py"])?;
            check(&ruff, &["check", "--no-cache"], &python).and(check(
                &ruff,
                &["format", "--check", "--no-cache"],
                &python,
            ))
        },
    );
    report.step_with(
        "mypy",
        || tool("mypy", "2.3"),
        |mypy| {
            files(&["*.py"])?
                .iter()
                .try_for_each(|file| check_types(&mypy, file))
        },
    );
}

fn formatted(packages: &[&str]) -> Result<()> {
    cargo().args(["fmt", "--check"]).args(packages).run()
}

fn clippy(packages: &[&str]) -> Result<()> {
    cargo()
        .arg("clippy")
        .arg("--target-dir")
        .arg(folders::target())
        .args(packages)
        .args(["--all-targets", "--", "--deny", "warnings"])
        .run()
}

/// Makes sure that `cargo <subcommand>` exists.
fn component(name: &str, subcommand: &str) -> Result<()> {
    if cargo().args([subcommand, "--version"]).read().is_err() {
        Command::new("rustup")
            .args(["component", "add", name])
            .read()?;
    }
    Ok(())
}

/// A pinned release comes first, so that a linter's new rule cannot fail unchanged code.
fn tool(name: &str, release: &str) -> Result<PathBuf> {
    match conda(name, &[&format!("{name}={release}")]) {
        Ok(prefix) => Ok(prefix.join("bin").join(name)),
        Err(error) => on_path(name).ok_or(error),
    }
}

fn files(patterns: &[&str]) -> Result<Vec<PathBuf>> {
    let mut git = Command::new("git");
    git.current_dir(repository()).args([
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
    ]);
    let listing = git.args(patterns).read()?;
    let files = listing
        .split_terminator('\0')
        .map(|file| repository().join(file));
    Ok(files.filter(|file| file.exists()).collect())
}

fn check(linter: &Path, arguments: &[&str], files: &[PathBuf]) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    Command::new(linter).args(arguments).args(files).run()
}

/// Runs in the file's folder, so that a mypy.ini beside it applies.
fn check_types(mypy: &Path, file: &Path) -> Result<()> {
    let mut check = Command::new(mypy);
    check.current_dir(file.parent().unwrap_or(repository()));
    check
        .args(["--disallow-untyped-defs", "--cache-dir"])
        .arg(folders::target().join("mypy"));
    check.arg(file).run()
}
