//! Commands that try a guest without a cluster.

mod check;
mod cluster;
mod inspect;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::{self, OutputArgs};
use crate::cli::flags::{GuestFlags, KeyFlags, RegistryFlags};
use crate::cli::limits::LimitArgs;
use crate::guest::source::{Fetcher, ModuleRef};
use crate::guest::{Sandbox, SandboxOptions};
use crate::model::text::one_line;
use crate::tools::check::{Subject, capture, counted};

/// Where a host on this node would keep its own files, which no guest may reach.
const HOST_FOLDERS: [&str; 5] = [
    "/var/lib/kubelet",
    "/etc/cdi",
    "/var/run/cdi",
    "/var/run/secrets",
    "/run/wasdra",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Test a driver or a policy in wasdra's real runtime, or a whole config, with no cluster
    Check {
        #[command(flatten)]
        options: check::CheckFlags,
        #[command(flatten)]
        output: OutputArgs,
        #[command(flatten)]
        subject: SubjectArgs,
    },
    /// Show what a module is and asks for, and with settings its devices
    Inspect {
        #[command(flatten)]
        options: inspect::InspectArgs,
        #[command(flatten)]
        subject: SubjectArgs,
    },
    /// Save the parts of this node that a driver reads, for --host-root elsewhere
    Capture {
        #[command(flatten)]
        claim: check::ClaimConfigFlag,
        #[command(flatten)]
        subject: SubjectArgs,
        /// A new or empty folder
        #[arg(value_name = "DIR", help_heading = None)]
        folder: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct SubjectArgs {
    /// builtin:NAME, a path, oci://REFERENCE, or - for standard input
    // Only `check --config` goes without, since clap requires no argument that conflicts with a given one.
    #[arg(required = true)]
    module: Option<ModuleRef>,
    #[command(flatten)]
    guest: GuestFlags,
    /// The folder that the guest sees as the node's /
    #[arg(
        long,
        env = "WASDRA_HOST_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    host_root: PathBuf,
    /// Where compiled and pulled modules are kept [default: ~/.cache/wasdra]
    #[arg(long, env = "WASDRA_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// A folder that `wasdra precompile` filled
    #[arg(long, env = "WASDRA_PRECOMPILED_DIR", value_name = "DIR")]
    precompiled_dir: Option<PathBuf>,
    #[command(flatten)]
    cluster: cluster::ClusterFlags,
    #[command(flatten)]
    keys: KeyFlags,
    #[command(flatten)]
    registry: RegistryFlags,
    #[command(flatten)]
    limits: LimitArgs,
}

impl SubjectArgs {
    async fn fetch(self) -> Result<Subject> {
        let module = self.module.clone().context("name a module")?;
        let entry = self.guest.entry(module, self.limits.limits()).await?;
        let (mut options, fetcher) = self.surroundings().await?;
        // Without --grants a guest gets what it asks for, and could name any socket.
        options.may_reach_helpers = entry.grants.is_some();
        Ok(Subject {
            sandbox: Sandbox::new(options.clone())?,
            options,
            module: fetcher.fetch(&entry.module, entry.sha256.as_ref()).await?,
            entry,
        })
    }

    /// What the flags say of where guests run, and of how to get them.
    async fn surroundings(self) -> Result<(SandboxOptions, Fetcher)> {
        let limits = self.limits.limits();
        let cache_dir = self.cache_dir.or_else(user_cache);
        let fetcher = Fetcher {
            limits,
            cache_dir: cache_dir.clone(),
            registry: self.registry.options(),
            keys: self.keys.read().await?,
        };
        let options = SandboxOptions {
            host_root: self.host_root,
            cache_dir,
            precompiled_dir: self.precompiled_dir,
            compiler: crate::cli::compile::compiler_program(),
            protected: HOST_FOLDERS.map(PathBuf::from).into(),
            may_reach_helpers: false,
            facts: self.cluster.facts(),
            link_mover: None,
            limits,
        };
        Ok((options, fetcher))
    }
}

pub(super) fn user_cache() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Some(
        named
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
            .join("wasdra"),
    )
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Check {
            options,
            output,
            subject,
        } => {
            return check::run(subject, options, output.output).await;
        }
        Command::Inspect { options, subject } => {
            let has_settings = subject.guest.has_settings();
            let kubernetes = subject.cluster.kubernetes();
            inspect::run(&subject.fetch().await?, has_settings, kubernetes, options).await?;
        }
        Command::Capture {
            claim,
            subject,
            folder,
        } => {
            let (subject, config) = (subject.fetch().await?, claim.claim_config.as_ref());
            let captured = capture(&subject, &folder, config, check::show_progress).await;
            check::end_progress();
            let captured = captured?;
            let folder = one_line(&folder.display().to_string());
            ensure!(
                captured.is_faithful,
                "{folder} is written, but the driver finds other devices or labels there than on the node; \
                 `wasdra check` shows whether its discovery is stable"
            );
            output::print(format!(
                "captured {}; use them with --host-root {folder}",
                counted(captured.devices, "device")
            ))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
