//! `wasdra new`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output;
use crate::model::text::one_line;
use crate::os::sync::blocking;
use crate::tools::new::{GuestKind, Project, create_project};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start the Rust project of a driver or a fault policy
    New {
        /// The folder to make. Its last part names the project
        name: PathBuf,
        /// Start a fault policy instead of a driver
        #[arg(long)]
        policy: bool,
    },
}

pub async fn run(
    Command::New {
        name: folder,
        policy,
    }: Command,
) -> Result<ExitCode> {
    let kind = if policy {
        GuestKind::Policy
    } else {
        GuestKind::Driver
    };
    let shown = one_line(&folder.to_string_lossy());
    let Project { name, module } = blocking(move || create_project(&folder, kind)).await?;
    output::print(format!(
        "Created the {} {name} in the folder {shown}. Go there, edit src/lib.rs, and run:

  rustup target add wasm32-unknown-unknown
  cargo test
  cargo build --release --target wasm32-unknown-unknown
  wasdra check {module}",
        kind.in_words()
    ))?;
    Ok(ExitCode::SUCCESS)
}
