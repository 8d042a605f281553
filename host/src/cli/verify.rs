//! `wasdra verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{Format, OutputArgs, print, print_json};
use crate::cli::flags::RegistryFlags;
use crate::cli::limits::LimitArgs;
use crate::guest::source::signature::{Keys, Signatures};
use crate::guest::source::{Fetcher, ModuleRef, oci};
use crate::os::sync::blocking;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a module's cosign signature as `wasdra run --verify-key` does
    Verify {
        /// oci://REFERENCE, a path, or - for standard input
        #[arg(value_name = "REFERENCE")]
        module: ModuleRef,
        /// Public keys in PEM, any of which may have signed it. May be repeated
        #[arg(
            long,
            alias = "verify-key",
            env = "WASDRA_VERIFY_KEY",
            value_name = "FILE",
            required = true
        )]
        key: Vec<PathBuf>,
        /// What `cosign sign-blob` wrote [default: the module's path with .sig, .sigstore.json or .bundle added]
        #[arg(long, value_name = "FILE")]
        signature: Option<PathBuf>,
        #[command(flatten)]
        output: OutputArgs,
        #[command(flatten)]
        registry: RegistryFlags,
        #[command(flatten)]
        limits: LimitArgs,
    },
}

pub async fn run(command: Command) -> Result<ExitCode> {
    let Command::Verify {
        module: reference,
        key,
        signature,
        output,
        registry,
        limits,
    } = command;
    ensure!(
        !matches!(reference, ModuleRef::Builtin(_)),
        "{reference} is a part of this binary; it has no signature, and wasdra asks for none"
    );
    let named = match signature {
        Some(file) => Some(Signatures::for_command(&reference, Some(file)).await?),
        None => None,
    };
    let fetcher = Fetcher {
        limits: limits.limits(),
        // The answer must be the registry's own.
        cache_dir: None,
        registry: registry.options(),
        keys: blocking(move || Keys::read(&key)).await?,
    };
    let mut module = fetcher.fetch_unverified(&reference, None).await?;
    if let Some(named) = named {
        module = module.with_signatures(named);
    }
    let (module, verified) = blocking(move || {
        let verified = fetcher.keys.verify(&module)?;
        Ok((module, verified))
    })
    .await?;

    let pinned = match (&reference, &module.signatures.manifest) {
        (ModuleRef::Oci(name), Some(manifest)) => oci::pinned(name, manifest.as_bytes())?,
        _ => module.origin.clone(),
    };
    match output.output {
        Format::Table => print(format!(
            "{pinned} is signed by {} (module sha256 {})",
            verified.key, module.digest
        ))?,
        Format::Json => print_json(&json!({
            "reference": pinned,
            "sha256": module.digest,
            "key": verified.key,
            "format": verified.format,
        }))?,
    }
    Ok(ExitCode::SUCCESS)
}
