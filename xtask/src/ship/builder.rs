//! Builds images with buildah, podman or docker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use wasdra_harness::command::CommandExt;
use wasdra_harness::packages::{conda, on_path};

use super::architecture::Architecture;

/// Every image that buildah sees here was built a moment ago, so none is signed.
const ACCEPT_UNSIGNED: &str = r#"{"default": [{"type": "insecureAcceptAnything"}]}"#;

pub enum Builder {
    /// Keeps its images in a folder of ours, and so needs no set-up and leaves nothing behind.
    Buildah {
        program: PathBuf,
        storage: PathBuf,
        /// Where netavark is, if not in a system folder. buildah wants it even to copy files.
        helpers: Option<PathBuf>,
    },
    Podman,
    Docker,
}

impl Builder {
    /// The first builder that is installed, or else conda-forge's buildah.
    pub fn find(scratch: &Path) -> Result<Self> {
        // A client may be there without its engine.
        let works = |program| Command::new(program).arg("info").read().is_ok();
        match on_path("buildah") {
            None if works("podman") => Ok(Self::Podman),
            None if works("docker") => Ok(Self::Docker),
            _ => Self::buildah(scratch),
        }
    }

    /// The installed buildah, or else conda-forge's.
    pub fn buildah(scratch: &Path) -> Result<Self> {
        let (program, helpers) = match on_path("buildah") {
            Some(program) => (program, None),
            None => {
                let prefix = conda("buildah", &["buildah=1.43", "netavark=1.17"])
                    .context("found no buildah: install it")?;
                (prefix.join("bin/buildah"), Some(prefix.join("lib/podman")))
            }
        };
        let storage = scratch.join("buildah");
        fs::create_dir_all(&storage)?;
        fs::write(storage.join("policy.json"), ACCEPT_UNSIGNED)?;
        Ok(Self::Buildah {
            program,
            storage,
            helpers,
        })
    }

    /// Builds the image `name`, and writes it to `archive` in the OCI layout.
    pub fn build(&self, file: &Path, context: &Path, name: &str, archive: &Path) -> Result<()> {
        let mut build = self.command("build");
        build.args(["--tag", name, "--file"]).arg(file);
        build.arg(context).read()?;

        if archive.exists() {
            fs::remove_file(archive)?;
        }
        let archive = archive.display().to_string();
        let destination = format!("oci-archive:{archive}:{name}");
        match self {
            Self::Buildah { .. } => self.packing("push").args([name, &destination]).read(),
            Self::Podman => (self.command("save"))
                .args(["--format", "oci-archive", "--uncompressed"])
                .args(["--output", &archive, name])
                .read(),
            Self::Docker => (self.command("save"))
                .args(["--output", &archive, name])
                .read(),
        }
        .map(drop)
    }

    /// Builds one architecture's image, adds it to the image index `index`, and writes it alone to `archive`.
    pub fn build_into_index(
        &self,
        file: &Path,
        context: &Path,
        architecture: Architecture,
        index: &str,
        archive: &Path,
    ) -> Result<()> {
        let name = format!("{index}-{}", architecture.name());
        let mut build = self.command("build");
        build.arg(format!("--platform=linux/{}", architecture.name()));
        build.args(["--manifest", index, "--tag", &name, "--file"]);
        build.arg(file).arg(context).read()?;
        let destination = format!("oci-archive:{}", archive.display());
        self.packing("push")
            .args([name, destination])
            .read()
            .map(drop)
    }

    /// Writes the index and all of its images to `archive` in the OCI layout, under `tag`.
    pub fn save_index(&self, index: &str, archive: &Path, tag: &str) -> Result<()> {
        let destination = format!("oci-archive:{}:{tag}", archive.display());
        let mut push = self.packing("manifest push");
        push.args(["--all", index, &destination]).read().map(drop)
    }

    /// A buildah command that writes layers. Every node pulls them, so they are compressed hard.
    fn packing(&self, verb: &str) -> Command {
        let mut command = self.command(verb);
        command.args(["--compression-format=gzip", "--compression-level=9"]);
        command
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(match self {
            Self::Buildah { program, .. } => program,
            Self::Podman => Path::new("podman"),
            Self::Docker => Path::new("docker"),
        });
        command.args(verb.split(' '));
        if let Self::Buildah {
            storage, helpers, ..
        } = self
        {
            command.envs(
                helpers
                    .iter()
                    .map(|folder| ("CONTAINERS_HELPER_BINARY_DIR", folder)),
            );
            command.args(["--storage-driver", "vfs"]);
            for (flag, name) in [
                ("--root", "root"),
                ("--runroot", "run"),
                ("--signature-policy", "policy.json"),
            ] {
                command.arg(flag).arg(storage.join(name));
            }
        }
        command
    }
}
