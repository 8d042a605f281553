//! A long-running program on a node.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::command::CommandExt;
use crate::wait::{PATIENCE, poll};
use crate::{must, wait_for};

/// Killed when dropped. Its output is appended to a log.
pub struct Process {
    /// The `nsenter` that waits for the program and ends with its status.
    parent: Child,
    log: PathBuf,
}

impl Process {
    pub(super) fn spawn(command: &mut Command, log: &Path) -> Result<Process> {
        let output = File::options().create(true).append(true).open(log)?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let parent = command
            .spawn()
            .with_context(|| format!("cannot start `{}`", command.line()))?;
        Ok(Process {
            parent,
            log: log.to_owned(),
        })
    }

    /// The program's ID outside the node's namespaces, or `None` once it has ended.
    pub fn pid(&mut self) -> Option<u32> {
        let found = poll(PATIENCE, "the program starts", || {
            Ok(if self.is_running() {
                child_of(self.parent.id()).map(Some)
            } else {
                Some(None)
            })
        });
        found.ok().flatten()
    }

    pub fn signal(&mut self, signal: Signal) {
        let Some(pid) = self.pid() else { return };
        send(pid, signal);
        if signal == Signal::CONT || signal == Signal::KILL {
            // nsenter stops itself when its child stops.
            send(self.parent.id(), Signal::CONT);
        }
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.parent.try_wait(), Ok(None))
    }

    /// Waits for the program to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the program ends", || {
            must(self.parent.try_wait().map_err(Into::into))
        })
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        self.wait()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.parent.wait().ok();
    }

    /// Everything that it has printed, earlier runs included.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// Fails, with the end of the log, if the program has ended.
    pub(super) fn check(&mut self) -> Result<()> {
        match self.parent.try_wait()? {
            Some(status) => bail!(
                "{} ends with {status}:\n{}",
                self.log.display(),
                tail(&self.log())
            ),
            None => Ok(()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn send(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid.cast_signed()) {
        // It fails only if the process has just ended.
        kill_process(pid, signal).ok();
    }
}

/// The child of a process that has at most one.
pub(super) fn child_of(parent: u32) -> Option<u32> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let after_name = stat.rsplit_once(')')?.1;
        (after_name.split_whitespace().nth(1)?.parse() == Ok(parent)).then_some(pid)
    })
}

pub(super) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub(super) fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(25)..].join("\n")
}
