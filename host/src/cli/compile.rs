//! Commands that compile modules.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output;
use crate::cli::flags::RegistryFlags;
use crate::cli::limits::LimitArgs;
use crate::guest::source::{self, Fetcher, ModuleRef};
use crate::guest::{self, Sandbox, SandboxOptions};
use crate::model::text::one_line;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Compile modules ahead of time, for `run --precompiled-dir`
    Precompile(Box<PrecompileArgs>),
    /// Compile standard input to standard output, as wasdra's child process
    #[command(name = guest::COMPILE_COMMAND, hide = true)]
    CompileModule {
        /// In bytes
        max_memory: Option<u64>,
    },
}

#[derive(clap::Args)]
pub struct PrecompileArgs {
    /// The modules; all bundled ones if none is given
    #[arg(value_name = "MODULE")]
    modules: Vec<ModuleRef>,
    /// The folder to write to
    #[arg(long, env = "WASDRA_PRECOMPILED_DIR", value_name = "DIR")]
    into: PathBuf,
    #[command(flatten)]
    registry: RegistryFlags,
    #[command(flatten)]
    limits: LimitArgs,
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Precompile(args) => precompile(*args).await.map(|()| ExitCode::SUCCESS),
        Command::CompileModule { max_memory } => guest::run_compiler_process(max_memory),
    }
}

/// This binary, which compiles modules as a child process.
pub(super) fn compiler_program() -> Option<PathBuf> {
    let warn = |error: &std::io::Error| {
        tracing::warn!(
            "cannot find the wasdra binary ({error}), so modules compile in this process, \
             where --max-compile-memory does not hold and a compile cannot be stopped"
        )
    };
    std::env::current_exe().inspect_err(warn).ok()
}

async fn precompile(args: PrecompileArgs) -> Result<()> {
    let PrecompileArgs {
        modules: mut references,
        into,
        registry,
        limits,
    } = args;
    let limits = limits.limits();
    if references.is_empty() {
        references.extend(
            source::builtin_names()
                .into_iter()
                .map(|name| ModuleRef::Builtin(name.to_string())),
        );
    }
    let sandbox = Sandbox::new(SandboxOptions {
        compiler: compiler_program(),
        limits,
        ..SandboxOptions::default()
    })?;
    let fetcher = Fetcher {
        limits,
        cache_dir: None,
        registry: registry.options(),
        ..Fetcher::default()
    };
    for reference in &references {
        let module = fetcher.fetch(reference, None).await?;
        let path = sandbox.precompile(&module, &into).await?;
        output::print(one_line(&format!("{}: {}", module.origin, path.display())))?;
    }
    Ok(())
}
