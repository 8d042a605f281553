//! `cargo xtask check-install`: what a user without this checkout gets.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::folders::repository;

/// A folder outside the checkout.
struct Outside {
    folder: tempfile::TempDir,
    /// The checkout's, so that the dependencies are not built again.
    build_dir: PathBuf,
}

impl Outside {
    fn new() -> Result<Self> {
        let metadata = (cargo().args(["metadata", "--no-deps", "--format-version=1"])).read()?;
        let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
        let build_dir = metadata["build_directory"].as_str();
        Ok(Self {
            folder: tempfile::tempdir()?,
            build_dir: build_dir.context("cargo names no build folder")?.into(),
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn cargo(&self) -> Command {
        let mut command = cargo();
        command
            .current_dir(self.folder.path())
            .env("CARGO_TARGET_DIR", self.path("target"))
            .env("CARGO_BUILD_BUILD_DIR", &self.build_dir);
        command
    }

    /// Packages a crate of the checkout, and gives the folder that it unpacks to.
    fn unpack(&self, package: &str) -> Result<PathBuf> {
        self.cargo()
            .current_dir(repository())
            .args([
                "package",
                "--no-verify",
                "--allow-dirty",
                "--package",
                package,
            ])
            .run()?;
        let name = format!("{package}-{}", env!("CARGO_PKG_VERSION"));
        Command::new("tar")
            .current_dir(self.folder.path())
            .args(["-xzf", &format!("target/package/{name}.crate")])
            .run()?;
        Ok(self.path(&name))
    }

    fn install_and_demo(&self, root: &str, source: &[&str]) -> Result<()> {
        let mut install = self.cargo();
        install.args(["install", "--locked", "--debug", "--root", root]);
        install.args(source).run()?;
        let binary = self.path(root).join("bin/wasdra");
        Command::new(binary)
            .current_dir(self.folder.path())
            .arg("demo")
            .run()
    }
}

pub fn check() -> Result<()> {
    let outside = Outside::new()?;

    let sdk = outside.unpack("wasdra-sdk")?;
    (outside.cargo().current_dir(sdk).arg("check").run())
        .context("the packaged SDK does not build")?;

    let packaged = outside.unpack("wasdra")?;
    (outside.install_and_demo("from-crate", &["--path", text(&packaged)?]))
        .context("the packaged crate gives no working binary")?;

    let url = format!("file://{}", text(repository())?);
    (outside.install_and_demo("from-git", &["--git", &url, "wasdra"]))
        .context("the last commit gives no working binary")?;

    eprintln!("the SDK packages, and both installed binaries ran the demo");
    Ok(())
}

fn text(path: &Path) -> Result<&str> {
    (path.to_str()).with_context(|| format!("{} is not UTF-8", path.display()))
}
