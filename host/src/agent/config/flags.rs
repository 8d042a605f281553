//! The flags that describe one guest.

use std::path::PathBuf;

use anyhow::Result;

use super::{DriverEntry, parse_pin};
use crate::guest::source::ModuleRef;
use crate::model::document::Document;
use crate::model::{Api, Digest, DriverName, Limits};

/// A guest's settings, from a file or from the command line.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct SettingsArgs {
    /// The guest's settings, as YAML or JSON
    #[arg(long, env = "WASDRA_SETTINGS", value_name = "FILE")]
    pub settings: Option<PathBuf>,

    /// The settings themselves, instead of a file
    #[arg(
        long,
        env = "WASDRA_SETTINGS_JSON",
        value_name = "TEXT",
        conflicts_with = "settings"
    )]
    pub settings_json: Option<String>,
}

impl SettingsArgs {
    /// The settings, if any were given.
    pub fn read(&self, limits: &Limits) -> Result<Option<Document>> {
        match (&self.settings, &self.settings_json) {
            (Some(path), _) => Document::read(path, limits).map(Some),
            (None, Some(text)) => {
                Document::parse("--settings-json", text.as_bytes(), limits).map(Some)
            }
            (None, None) => Ok(None),
        }
    }
}

/// All that a config entry says of a driver, other than its module.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct GuestArgs {
    /// The driver's name in Kubernetes [default: a bundled guest's own]
    #[arg(long, env = "WASDRA_DRIVER_NAME", value_name = "NAME")]
    pub driver_name: Option<DriverName>,

    #[command(flatten)]
    pub settings: SettingsArgs,

    /// What the guest may touch, as YAML or JSON
    #[arg(long, env = "WASDRA_GRANTS", value_name = "FILE")]
    pub grants: Option<PathBuf>,

    /// The kubelet API to offer the devices through [default: dra]
    #[arg(long, env = "WASDRA_API")]
    pub api: Option<Api>,

    /// Refuse the module unless it has this SHA-256
    #[arg(long, env = "WASDRA_SHA256", value_name = "HEX", value_parser = parse_pin)]
    pub sha256: Option<Digest>,
}

impl GuestArgs {
    /// Reads the files that the flags name.
    pub fn entry(&self, module: ModuleRef, limits: &Limits) -> Result<DriverEntry> {
        let grants = self
            .grants
            .as_ref()
            .map(|path| Document::read(path, limits)?.deserialize());
        Ok(DriverEntry {
            name: self.driver_name.clone(),
            api: self.api.unwrap_or_default(),
            sha256: self.sha256.clone(),
            settings: self.settings.read(limits)?.unwrap_or_else(Document::empty),
            grants: grants.transpose()?,
            ..DriverEntry::new(module)
        })
    }
}
