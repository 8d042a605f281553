//! `swap` and `policy`: the commands that hand a module to the host.

use std::path::PathBuf;

use anyhow::Result;
use bytes::Bytes;

use crate::admin::{AdminClient, Attachment, Loaded, ModuleSource, Request, Upload, UploadLimits};
use crate::agent::config::parse_pin;
use crate::cli::output::{Format, OutputArgs, print, print_json};
use crate::guest::source::{Fetcher, ModuleRef};
use crate::model::document::read_limited;
use crate::model::text::one_line;
use crate::model::{Digest, DriverName};
use crate::os::sync::blocking;

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Replace the policy with this module
    Load(ModuleArgs),
    /// Remove the policy, and with it all faults
    Clear,
}

// These flags read no WASDRA_* variables. Under `kubectl exec` those describe the host's own driver.
#[derive(clap::Args)]
pub struct ModuleArgs {
    /// builtin:NAME, a path, oci://REFERENCE, or - for standard input
    module: ModuleRef,

    /// The guest's settings, as YAML or JSON [default: a driver keeps those it has]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,

    /// The settings themselves, instead of a file
    #[arg(long, value_name = "TEXT", conflicts_with = "settings")]
    settings_json: Option<String>,

    /// Refuse the module unless it has this SHA-256
    #[arg(long, value_name = "HEX", value_parser = parse_pin)]
    sha256: Option<Digest>,

    #[command(flatten)]
    output: OutputArgs,
}

pub async fn policy(host: &AdminClient, command: PolicyCommand) -> Result<()> {
    match command {
        PolicyCommand::Load(module) => module.send(host, Request::LoadPolicy).await,
        PolicyCommand::Clear => host.ask(&Request::ClearPolicy).await,
    }
}

pub async fn swap(
    host: &AdminClient,
    driver: Option<DriverName>,
    module: ModuleArgs,
) -> Result<()> {
    let request = |upload| Request::Swap { driver, upload };
    module.send(host, request).await
}

impl ModuleArgs {
    async fn send(self, host: &AdminClient, request: impl FnOnce(Upload) -> Request) -> Result<()> {
        let limits: UploadLimits = host.ask(&Request::Limits).await?;
        let settings = self.read_settings(&limits).await?;
        let (module, module_bytes) = self.read_module(&limits).await?;
        let upload = Upload {
            module,
            sha256: self.sha256,
            settings: settings.as_ref().map(|(origin, text)| Attachment {
                origin: origin.clone(),
                bytes: text.len(),
            }),
        };
        let (_, settings) = settings.unwrap_or_default();
        let mut replies = (host.send(&request(upload), &[&settings, &module_bytes])).await?;
        let loaded: Loaded = replies.next().await?;
        if self.output.output == Format::Json {
            return print_json(&loaded);
        }
        let what = (loaded.driver.as_ref()).map_or("the policy", DriverName::as_str);
        let (module, digest) = (one_line(&loaded.module), loaded.digest.short());
        print(format_args!("{what} is now {module} ({digest})"))
    }

    /// Gives the settings' origin and text. The host parses them, so that its errors can name a line.
    async fn read_settings(&self, limits: &UploadLimits) -> Result<Option<(String, Vec<u8>)>> {
        Ok(match (&self.settings, &self.settings_json) {
            (Some(path), _) => {
                let (file, limit) = (path.clone(), limits.config_size);
                let text = blocking(move || read_limited(&file, limit)).await?;
                Some((path.display().to_string(), text))
            }
            (None, Some(text)) => Some(("--settings-json".into(), text.clone().into())),
            (None, None) => None,
        })
    }

    async fn read_module(&self, limits: &UploadLimits) -> Result<(ModuleSource, Bytes)> {
        Ok(match &self.module {
            ModuleRef::Builtin(name) => (ModuleSource::Builtin(name.clone()), Bytes::new()),
            ModuleRef::Oci(name) => (ModuleSource::Oci(name.clone()), Bytes::new()),
            ModuleRef::Path(_) | ModuleRef::Stdin => {
                let mut fetcher = Fetcher::default();
                fetcher.limits.module_size = limits.module_size;
                let module = fetcher.fetch(&self.module, None).await?;
                let attachment = Attachment {
                    origin: module.origin,
                    bytes: module.bytes.len(),
                };
                (ModuleSource::Attached(attachment), module.bytes)
            }
        })
    }
}
