//! The architectures that wasdra ships for: how to link for each, and how to run the result here.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::folders::{lock, target};
use wasdra_harness::packages::on_path;

/// Runs its arguments with QEMU as the interpreter of one architecture's programs. The binary starts
/// itself again to compile a guest, so it is not enough to start it through QEMU once.
const EMULATE: &str = r#"mount -t binfmt_misc none /proc/sys/fs/binfmt_misc &&
printf %s "$0" >/proc/sys/fs/binfmt_misc/register && exec "$@""#;

#[derive(Clone, Copy, PartialEq)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    /// The architecture of this machine.
    pub fn native() -> Result<Self> {
        ensure!(
            cfg!(target_os = "linux"),
            "the image holds a Linux binary: build it on Linux"
        );
        let native = Self::ALL.into_iter().find(|each| each.is_native());
        native.context("images are built on x86-64 and arm64 machines")
    }

    /// The name that Kubernetes and registries use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The name that compilers and QEMU use.
    fn cpu(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.cpu())
    }

    fn is_native(self) -> bool {
        self.cpu() == std::env::consts::ARCH
    }

    fn cross_compiler(self) -> String {
        format!("{}-linux-gnu-gcc", self.cpu())
    }

    /// Fails at once, and not after a long build, if this machine cannot link or emulate it.
    pub fn prepare(self) -> Result<()> {
        if self.is_native() {
            return Ok(());
        }
        let compiler = self.cross_compiler();
        ensure!(
            on_path(&compiler).is_some(),
            "found no {compiler}: on Debian, install crossbuild-essential-{}",
            self.name()
        );
        self.binfmt_rule()?;
        let add = ["target", "add", &self.rust_target()];
        Command::new("rustup").args(add).read().map(drop)
    }

    /// Builds the static binary into `binary`.
    ///
    /// The flags reach only the last crate, so a debug build's dependencies are reused.
    /// The output does not replace cargo's own binary, which a running test may be using.
    pub fn link(self, debug: bool, binary: &Path) -> Result<()> {
        let profile = if debug { "dev" } else { "image" };
        let linked = target().join(format!("wasdra-static-{}-{profile}", self.name()));
        let _turn = lock(&linked.with_extension("lock"))?;
        let mut build = cargo();
        build.args(["rustc", "--locked", "--bin", "wasdra", "--profile", profile]);
        if !self.is_native() {
            let triple = self.rust_target();
            let linker = format!("target.{triple}.linker='{}'", self.cross_compiler());
            build.args(["--target", &triple, "--config", &linker]);
        }
        build.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
        build
            .arg(format!("--emit=link={}", linked.display()))
            .run()?;
        fs::copy(&linked, binary).with_context(|| format!("cannot copy {}", linked.display()))?;
        Ok(())
    }

    /// A command that runs `binary`, under QEMU's user mode if this machine cannot run it as it is.
    pub fn command(self, binary: &Path) -> Result<Command> {
        if self.is_native() || Command::new(binary).arg("--version").read().is_ok() {
            return Ok(Command::new(binary));
        }
        // Since Linux 6.7 a user namespace can have interpreters of its own.
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--mount", "sh", "-c", EMULATE]);
        unshare.arg(self.binfmt_rule()?).arg(binary);
        Ok(unshare)
    }

    /// Matches ELF files by the machine number at offset 18 of their header.
    fn binfmt_rule(self) -> Result<String> {
        let name = format!("qemu-{}-static", self.cpu());
        let Some(qemu) = on_path(&name) else {
            bail!("found no {name}: on Debian, install qemu-user-static");
        };
        let machine = match self {
            Self::Amd64 => r"\x3e\x00",
            Self::Arm64 => r"\xb7\x00",
        };
        Ok(format!(":{name}:M:18:{machine}::{}:F", qemu.display()))
    }
}
