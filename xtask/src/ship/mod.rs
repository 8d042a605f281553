//! Tasks that package the project.

mod architecture;
mod builder;
mod image;
mod install;
pub mod manifest;
mod release;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build the container image into target/wasdra-image.tar
    Image(image::Options),
    /// Build what a release ships, for amd64 and arm64, and push and sign it
    Release(release::Options),
    /// Render the Helm chart into deploy/wasdra.yaml
    Manifest {
        /// Write nothing, and fail if the file is stale
        #[arg(long)]
        check: bool,
    },
    /// Check that `cargo install` works from a git URL and from the packaged crate
    CheckInstall,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Image(options) => image::build(&options),
        Command::Release(options) => release::run(&options),
        Command::Manifest { check: true } => manifest::check(),
        Command::Manifest { check: false } => manifest::write(),
        Command::CheckInstall => install::check(),
    }
}
