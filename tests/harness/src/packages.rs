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

/// Unpacks Debian 13's packages, without their dependencies, as `name`, and gives the prefix.
/// apt works from a private state folder, so the system's lists and packages stay as they are.
pub fn debian(name: &str, packages: &[&str]) -> Result<PathBuf> {
    unpack_debian(name, packages, &["download"])
}

/// Like [`debian`], with all that the packages depend on, down to the C library.
pub fn debian_with_dependencies(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let install = [
        "--download-only",
        "--no-install-recommends",
        // apt then takes no package to be installed already.
        "-oDir::State::status=/dev/null",
        "-oDebug::NoLocking=true",
        "install",
    ];
    unpack_debian(name, packages, &install)
}

/// The words that run a program of [`debian_with_dependencies`] with Debian 13's C library, which may
/// be newer than this machine's.
pub fn with_own_libraries(prefix: &Path, program: &str) -> [PathBuf; 4] {
    let libraries = prefix.join("usr/lib/x86_64-linux-gnu");
    [
        libraries.join("ld-linux-x86-64.so.2"),
        "--library-path".into(),
        libraries,
        prefix.join(program),
    ]
}

/// `download` is the apt command that fetches the packages.
fn unpack_debian(name: &str, packages: &[&str], download: &[&str]) -> Result<PathBuf> {
    install_once(name, &packages.join(" "), |prefix| {
        let state = tempfile::tempdir()?;
        let state = state.path();
        let downloads = state.join("archives");
        for folder in [state.join("lists/partial"), downloads.join("partial")] {
            fs::create_dir_all(folder)?;
        }
        let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
        fs::write(
            state.join("sources.list"),
            format!(
                "deb [signed-by={keyring}] {} trixie main\n",
                debian_mirror()?
            ),
        )?;
        let apt = || {
            let mut apt = Command::new("apt-get");
            apt.current_dir(&downloads).args([
                "-qq",
                "-oAPT::Sandbox::User=root",
                "-oAcquire::Retries=3",
            ]);
            apt.arg("-oDir::Etc::SourceParts=-");
            for (option, path) in [
                ("Etc::SourceList", "sources.list"),
                ("State::Lists", "lists"),
                ("Cache", "."),
                ("Cache::Archives", "archives"),
            ] {
                apt.arg(format!("-oDir::{option}={}", state.join(path).display()));
            }
            apt
        };
        apt().arg("update").read()?;
        apt()
            .args(download)
            .args(packages.iter().map(|name| format!("{name}/trixie")))
            .read()?;
        let mut files = folders::entries(&downloads)?;
        files.retain(|file| file.extension().is_some_and(|end| end == "deb"));
        for package in files {
            Command::new("dpkg")
                .arg("--extract")
                .arg(package)
                .arg(prefix)
                .read()?;
        }
        Ok(())
    })
}

/// The mirror that this machine already uses.
fn debian_mirror() -> Result<String> {
    let mut sources = Command::new("apt-get");
    let sources = sources
        .args([
            "indextargets",
            "--no-release-info",
            "--format",
            "$(RELEASE) $(COMPONENT) $(REPO_URI)",
        ])
        .read()?;
    let mirror = sources.lines().find_map(|line| {
        line.strip_prefix("bookworm main ")
            .or_else(|| line.strip_prefix("trixie main "))
    });
    mirror
        .map(str::to_owned)
        .context("apt has no source for Debian 12 or 13")
}
