//! `wasdra demo`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use super::output;
use crate::tools::demo;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Watch a driver register, prepare a claim and survive a fault. Needs no cluster and no root
    Demo,
}

pub async fn run(Command::Demo: Command) -> Result<ExitCode> {
    // If a signal ended the process directly, the demo's temporary folder would be left behind.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        shown = demo::run(|line| output::print(line)) => shown.map(|()| ExitCode::SUCCESS),
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("interrupted"),
    }
}
