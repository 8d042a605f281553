//! The flags that `validate` and `webhook` share.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::{KeyFlags, RegistryFlags, read_settings};
use crate::agent::config::{Config, DriverEntry, parse_pin};
use crate::cli::author::user_cache;
use crate::cli::compile::compiler_program;
use crate::cli::limits::LimitArgs;
use crate::guest::source::{Fetcher, ModuleRef};
use crate::guest::{Sandbox, SandboxOptions};
use crate::model::{Digest, DriverName};
use crate::os::sync::blocking;

/// The command itself adds an argument called `module`.
#[derive(clap::Args)]
pub struct ValidatorFlags {
    /// The driver that parameters name [default: the guest's own; for `webhook`, only a bundled guest's]
    #[arg(long, env = "WASDRA_DRIVER_NAME", value_name = "NAME")]
    pub driver_name: Option<DriverName>,

    /// The guest's settings, as YAML or JSON
    #[arg(long, env = "WASDRA_SETTINGS", value_name = "FILE")]
    settings: Option<PathBuf>,

    /// The settings themselves, instead of a file
    #[arg(
        long,
        env = "WASDRA_SETTINGS_JSON",
        value_name = "TEXT",
        conflicts_with = "settings"
    )]
    settings_json: Option<String>,

    /// Refuse the module unless it has this SHA-256
    #[arg(long, env = "WASDRA_SHA256", value_name = "HEX", value_parser = parse_pin)]
    sha256: Option<Digest>,

    /// A config file of `wasdra run`, instead of one module
    #[arg(long, env = "WASDRA_CONFIG", value_name = "FILE",
          conflicts_with_all = ["module", "driver_name", "settings", "settings_json", "sha256"])]
    pub config: Option<PathBuf>,

    /// Where compiled and pulled modules are kept [default: ~/.cache/wasdra]
    #[arg(long, env = "WASDRA_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,

    /// A folder that `wasdra precompile` filled
    #[arg(long, env = "WASDRA_PRECOMPILED_DIR", value_name = "DIR")]
    precompiled_dir: Option<PathBuf>,

    #[command(flatten)]
    keys: KeyFlags,

    #[command(flatten)]
    registry: RegistryFlags,

    #[command(flatten)]
    pub limits: LimitArgs,
}

impl ValidatorFlags {
    pub async fn read_config(&self, module: Option<ModuleRef>) -> Result<Config> {
        let limits = self.limits.limits();
        let module = match (self.config.clone(), module) {
            (Some(path), _) => return blocking(move || Config::read(&path, &limits)).await,
            (None, Some(module)) => module,
            (None, None) => bail!("no driver is named; give a module or --config FILE"),
        };
        let (file, text) = (self.settings.clone(), self.settings_json.clone());
        let entry = DriverEntry {
            name: self.driver_name.clone(),
            sha256: self.sha256.clone(),
            settings: read_settings(file, "--settings-json", text, limits).await?,
            ..DriverEntry::new(module)
        };
        Ok(Config {
            drivers: vec![entry],
            policy: None,
        })
    }

    /// What gets the modules, and what runs them.
    pub async fn runtime(&self) -> Result<(Fetcher, Arc<Sandbox>)> {
        let fetcher = Fetcher {
            limits: self.limits.limits(),
            cache_dir: self.cache_dir.clone().or_else(user_cache),
            registry: self.registry.options(),
            keys: self.keys.read().await?,
        };
        let options = SandboxOptions {
            cache_dir: fetcher.cache_dir.clone(),
            precompiled_dir: self.precompiled_dir.clone(),
            compiler: compiler_program(),
            may_reach_helpers: false,
            limits: fetcher.limits,
            ..SandboxOptions::default()
        };
        Ok((fetcher, blocking(move || Sandbox::new(options)).await?))
    }
}
