//! A version of a driver: a module with its settings and grants. `docs/ledger.md` has its format.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::agent::config::DriverEntry;
use crate::guest::Grants;
use crate::guest::source::Module;
use crate::model::{Api, Digest};

const FORMAT: u32 = 1;

/// With the module's bytes, this is all that is needed to run a guest again as it once ran.
#[derive(Serialize, Deserialize)]
pub struct Version {
    format: u32,
    pub origin: String,
    pub module: Digest,
    pub api: Api,
    pub settings: Box<RawValue>,
    pub grants: Grants,
    #[serde(
        default,
        rename = "deviceMetadata",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub device_metadata: bool,
}

/// A [`Version`] as it is stored. Records name it by `id`, the digest of these bytes.
pub struct VersionFile {
    pub id: Digest,
    pub bytes: Vec<u8>,
}

impl VersionFile {
    pub fn encode(module: &Module, entry: &DriverEntry, grants: &Grants) -> Result<Self> {
        let bytes = serde_json::to_vec(&Version {
            format: FORMAT,
            origin: module.origin.clone(),
            module: module.digest.clone(),
            api: entry.api,
            settings: RawValue::from_string(entry.settings.json())?,
            grants: grants.clone(),
            device_metadata: entry.device_metadata,
        })?;
        Ok(Self {
            id: Digest::of(&bytes),
            bytes,
        })
    }

    pub fn decode(&self) -> Result<Version> {
        let version: Version = serde_json::from_slice(&self.bytes)?;
        ensure!(version.format == FORMAT, "a later release wrote it");
        Ok(version)
    }
}
