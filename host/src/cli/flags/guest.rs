//! The flags that describe one guest.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;

use crate::agent::config::{DriverEntry, parse_pin};
use crate::guest::source::ModuleRef;
use crate::model::document::{Document, read_limited};
use crate::model::{Api, Digest, DriverName, Limits};
use crate::os::sync::blocking;

/// All that a config entry says of a driver, other than its module.
#[derive(clap::Args)]
pub struct GuestFlags {
    /// The driver's name in Kubernetes [default: the name that the guest suggests; `run`, `publish` and `fleet` take it only from a bundled guest]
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

    /// What the guest may touch, as YAML or JSON
    #[arg(long, env = "WASDRA_GRANTS", value_name = "FILE")]
    grants: Option<PathBuf>,

    /// Run a guest that asks for more than --grants, and deny it the rest
    #[arg(long, env = "WASDRA_PARTIAL_GRANTS", value_parser = BoolishValueParser::new())]
    partial_grants: bool,

    /// Give containers a file that describes their devices
    #[arg(long, env = "WASDRA_DEVICE_METADATA", value_parser = BoolishValueParser::new())]
    device_metadata: bool,

    /// The kubelet API to offer the devices through [default: dra]
    #[arg(long, env = "WASDRA_API")]
    api: Option<Api>,

    /// Refuse the module unless it has this SHA-256
    #[arg(long, env = "WASDRA_SHA256", value_name = "HEX", value_parser = parse_pin)]
    sha256: Option<Digest>,
}

impl GuestFlags {
    pub fn has_settings(&self) -> bool {
        self.settings.is_some() || self.settings_json.is_some()
    }

    /// Refuses the flags with which `wasdra publish` would have nothing to do, and warns of idle ones.
    pub fn check_publishable(&self) -> Result<()> {
        ensure!(
            self.api != Some(Api::DevicePlugin),
            "the device plugin API has no slices to publish; leave out --api, or use `wasdra run` on each node"
        );
        if self.device_metadata {
            tracing::warn!(
                "--device-metadata has no effect here; give it to `wasdra run` on each node"
            );
        }
        Ok(())
    }

    /// Reads the files that the flags name.
    pub async fn entry(&self, module: ModuleRef, limits: Limits) -> Result<DriverEntry> {
        let grants = match self.grants.clone() {
            Some(path) => {
                Some(blocking(move || Document::read(&path, &limits)?.deserialize()).await?)
            }
            None => None,
        };
        Ok(DriverEntry {
            name: self.driver_name.clone(),
            api: self.api.unwrap_or_default(),
            sha256: self.sha256.clone(),
            settings: read_settings(
                self.settings.clone(),
                "--settings-json",
                self.settings_json.clone(),
                limits,
            )
            .await?,
            grants,
            partial_grants: self.partial_grants,
            device_metadata: self.device_metadata,
            ..DriverEntry::new(module)
        })
    }
}

/// Reads settings from a file, or else from the `text` that was given to `text_flag`.
pub async fn read_settings(
    file: Option<PathBuf>,
    text_flag: &'static str,
    text: Option<String>,
    limits: Limits,
) -> Result<Document> {
    blocking(move || match (file, text) {
        (Some(path), _) => {
            let bytes = read_limited(&path, limits.config_size)?;
            Document::parse_settings(&path.display().to_string(), &bytes, &limits)
        }
        (None, Some(text)) => Document::parse_settings(text_flag, text.as_bytes(), &limits),
        (None, None) => Ok(Document::empty()),
    })
    .await
}
