//! `swap` and `policy`: the commands that hand a module to the host.

use std::path::PathBuf;

use anyhow::Result;
use bytes::Bytes;

use super::many::{finish, print_lines, print_nodes, tell};
use super::reach::Reach;
use crate::admin::{Attachment, Loaded, ModuleSource, Request, Upload, UploadLimits};
use crate::agent::config::parse_pin;
use crate::cli::output::{Format, OutputArgs, print, print_json};
use crate::guest::source::signature::Signatures;
use crate::guest::source::{Fetcher, ModuleRef};
use crate::model::document::read_limited;
use crate::model::text::one_line;
use crate::model::{Digest, DriverName};
use crate::os::sync::blocking;

/// Asking many hosts for their limits would take an exec for each. They apply their own anyway.
const LIMITS_FOR_MANY: UploadLimits = UploadLimits {
    module_size: 256 << 20,
    config_size: 64 << 20,
};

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

    /// What `cosign sign-blob` wrote, for a wasdra process with --verify-key [default: the module's path with .sig, .sigstore.json or .bundle added]
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,

    #[command(flatten)]
    output: OutputArgs,
}

pub async fn policy(reach: &Reach, command: PolicyCommand) -> Result<()> {
    match (command, reach) {
        (PolicyCommand::Load(module), _) => module.send(reach, Request::LoadPolicy).await,
        (PolicyCommand::Clear, Reach::One(host)) => host.ask(&Request::ClearPolicy).await,
        (PolicyCommand::Clear, Reach::Many(hosts)) => tell(hosts, &Request::ClearPolicy).await,
    }
}

pub async fn swap(reach: &Reach, driver: Option<DriverName>, module: ModuleArgs) -> Result<()> {
    let request = |upload| Request::Swap { driver, upload };
    module.send(reach, request).await
}

fn describe(loaded: &Loaded) -> String {
    let what = (loaded.driver.as_ref()).map_or("the policy", DriverName::as_str);
    let (module, digest) = (one_line(&loaded.module), loaded.digest.short());
    format!("{what} is now {module} ({digest})")
}

impl ModuleArgs {
    async fn send(self, reach: &Reach, request: impl FnOnce(Upload) -> Request) -> Result<()> {
        let limits = match reach {
            Reach::One(host) => host.ask(&Request::Limits).await?,
            Reach::Many(_) => LIMITS_FOR_MANY,
        };
        let settings = self.read_settings(&limits).await?;
        let (module, module_bytes) = self.read_module(&limits).await?;
        let upload = Upload {
            module,
            sha256: self.sha256,
            signatures: Signatures::for_command(&self.module, self.signature)
                .await?
                .list,
            settings: settings.as_ref().map(|(origin, text)| Attachment {
                origin: origin.clone(),
                bytes: text.len(),
            }),
        };
        let (_, settings) = settings.unwrap_or_default();
        let (request, format) = (request(upload), self.output.output);
        match reach {
            Reach::One(host) => {
                let mut replies = host.send(&request, &[&settings, &module_bytes]).await?;
                let loaded: Loaded = replies.next().await?;
                match format {
                    Format::Json => print_json(&loaded),
                    Format::Table => print(describe(&loaded)),
                }
            }
            Reach::Many(hosts) => {
                let answers = (hosts.ask_with(&request, &[settings.into(), module_bytes])).await;
                let printed = match format {
                    Format::Json => print_nodes(serde_json::json!({}), &answers),
                    Format::Table => print_lines(&answers, |loaded| vec![describe(loaded)]),
                };
                finish(printed, &answers)
            }
        }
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
