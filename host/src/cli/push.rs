//! `wasdra push`.

use std::process::ExitCode;

use anyhow::bail;

use super::output::{self, Format, OutputArgs};
use crate::cli::flags::RegistryFlags;
use crate::cli::limits::LimitArgs;
use crate::guest::source::oci;
use crate::guest::source::{Fetcher, ModuleRef};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish a module to an OCI registry, and print the reference that pins it
    Push {
        /// builtin:NAME, a path, oci://REFERENCE, or - for standard input
        module: ModuleRef,
        /// Where it goes: oci://REGISTRY/REPOSITORY:TAG
        #[arg(value_parser = parse_target)]
        target: String,
        #[command(flatten)]
        output: OutputArgs,
        #[command(flatten)]
        registry: RegistryFlags,
        #[command(flatten)]
        limits: LimitArgs,
    },
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let Command::Push {
        module,
        target,
        output,
        registry,
        limits,
    } = command;
    let limits = limits.limits();
    let file_name = file_name(&module);
    let fetcher = Fetcher {
        limits,
        cache_dir: None,
        registry: registry.options(),
        ..Fetcher::default()
    };
    let module = fetcher.fetch(&module, None).await?;
    let pinned = oci::push(&target, &fetcher.registry, &file_name, module.bytes.into()).await?;
    match output.output {
        Format::Table => output::print(pinned)?,
        Format::Json => output::print_json(&serde_json::json!({
            "reference": pinned,
            "sha256": module.digest,
        }))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Other tools take a reference without the scheme, so it may be left out here too.
fn parse_target(text: &str) -> anyhow::Result<String> {
    match text.split_once("://") {
        Some(("oci", reference)) => Ok(reference.to_owned()),
        Some(_) => bail!("write oci://REGISTRY/REPOSITORY:TAG"),
        None => Ok(text.to_owned()),
    }
}

/// The name under which other tools save the module.
fn file_name(module: &ModuleRef) -> String {
    match module {
        ModuleRef::Builtin(name) => format!("{name}.wasm"),
        ModuleRef::Path(path) if let Some(name) = path.file_name() => name.to_string_lossy().into(),
        _ => "module.wasm".to_owned(),
    }
}
