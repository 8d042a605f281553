//! Runs programs, with errors that say what was run.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The cargo that started this process.
pub fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(crate::folders::repository());
    // Cargo sets these to describe this process. Build scripts that watch them would run again,
    // and so rebuild half of the host.
    let describes_us = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];
    for (name, _) in std::env::vars_os() {
        if describes_us
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

pub trait CommandExt {
    /// Runs to a successful end, with the output on the terminal.
    fn run(&mut self) -> Result<()>;
    /// Runs to a successful end, and gives the standard output.
    fn read(&mut self) -> Result<String>;
    /// The program and its arguments, for messages.
    fn line(&self) -> String;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self
            .status()
            .with_context(|| format!("cannot start `{}`", self.line()))?;
        ensure!(status.success(), "`{}` ended with {status}", self.line());
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot start `{}`", self.line()))?;
        ensure!(
            output.status.success(),
            "`{}` ended with {}\n{}",
            self.line(),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn line(&self) -> String {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        words
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ")
    }
}
