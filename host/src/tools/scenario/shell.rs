//! Runs a step's command.

use std::ffi::OsString;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::os::sync::blocking;

const SHOWN_BYTES: u64 = 2000;

/// Where a scenario's commands run.
pub struct Shell {
    pub folder: PathBuf,
    pub variables: Vec<(&'static str, OsString)>,
}

/// Ends all that the command started, unless the command ended by itself.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(leader) = self
            .0
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

impl Shell {
    /// A failure comes with the end of what the script printed.
    pub async fn run(&self, script: &str, nodes: &[String], within: Duration) -> Result<()> {
        let mut output = blocking(|| Ok(tempfile::tempfile()?)).await?;
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.folder);
        command.envs(self.variables.iter().cloned());
        command.env("SCENARIO_NODES", nodes.join(" "));
        command.stdin(Stdio::null()).process_group(0);
        command
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        let mut running = Running(command.spawn().context("cannot start sh")?);
        let failure = match timeout(within, running.0.wait()).await {
            Ok(status) => match status? {
                status if status.success() => return Ok(()),
                status => format!("ended with {status}"),
            },
            Err(_) => format!("did not end in {}", humantime::format_duration(within)),
        };
        drop(running);
        let printed = blocking(move || {
            let start = output.metadata()?.len().saturating_sub(SHOWN_BYTES);
            output.seek(SeekFrom::Start(start))?;
            let mut printed = Vec::new();
            output.take(SHOWN_BYTES).read_to_end(&mut printed)?;
            Ok(printed)
        });
        bail!(
            "the command {failure}\n{}",
            String::from_utf8_lossy(printed.await?.trim_ascii())
        )
    }
}
