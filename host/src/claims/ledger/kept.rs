//! Kept versions: the modules and settings that prepared claims, and the last that loaded well.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::record::FORMAT;
use crate::guest::Grants;
use crate::guest::source::Module;
use crate::model::{Api, Digest};
use crate::os::folder::{Durability, Folder};

const LAST_GOOD: &str = "last-good.json";

/// All that is needed to run a guest again as it once ran.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptVersion {
    format: u32,
    pub origin: String,
    pub module: Digest,
    pub api: Api,
    pub settings: Value,
    pub grants: Grants,
}

impl KeptVersion {
    pub fn new(module: &Module, api: Api, settings: Value, grants: Grants) -> Self {
        Self {
            format: FORMAT,
            origin: module.origin.clone(),
            module: module.digest.clone(),
            api,
            settings,
            grants,
        }
    }

    /// The digest of its file.
    pub fn id(&self) -> Result<Digest> {
        Ok(Digest::of(serde_json::to_vec(self)?))
    }
}

/// The version that a config last started well.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    format: u32,
    pub version: Digest,
    /// Tells apart the configs of several hosts on one node.
    pub instance: String,
}

/// One driver's kept versions. Files are named by their digest, which reading verifies.
pub struct Kept {
    root: Folder,
    versions: Folder,
    modules: Folder,
}

impl Kept {
    pub fn new(state_dir: &Path) -> Self {
        let folder = |name| Folder::private(state_dir.join(name));
        Self {
            root: Folder::private(state_dir),
            versions: folder("versions"),
            modules: folder("modules"),
        }
    }

    /// Stores the version durably, mending a damaged copy.
    pub fn keep(&self, version: &KeptVersion, module: &Module) -> Result<()> {
        self.modules
            .write_contended(&format!("{}.wasm", module.digest), &module.bytes)?;
        self.versions.write_contended(
            &format!("{}.json", version.id()?),
            &serde_json::to_vec(version)?,
        )
    }

    pub fn load(&self, id: &Digest) -> Result<(KeptVersion, Module)> {
        let version = self.version(id)?;
        let module = Module::new(
            &version.origin,
            read_verified(&self.modules, &version.module, "wasm")?,
        );
        Ok((version, module))
    }

    pub fn set_last_good(&self, version: &Digest, instance: &str) -> Result<()> {
        let last_good = LastGood {
            format: FORMAT,
            version: version.clone(),
            instance: instance.into(),
        };
        self.root
            .write_contended(LAST_GOOD, &serde_json::to_vec(&last_good)?)
    }

    pub fn last_good(&self) -> Option<LastGood> {
        decode(&self.root.read(LAST_GOOD).ok()??).ok()
    }

    pub fn forget_last_good(&self) -> Result<()> {
        self.root.remove(LAST_GOOD, Durability::Synced)
    }

    /// Removes all but these versions and the last good one. No other host may be running.
    pub fn retain(&self, mut wanted: HashSet<Digest>) -> Result<()> {
        wanted.extend(self.last_good().map(|last| last.version));
        remove_all_but(&self.versions, &wanted)?;
        // If a version cannot be read just now, any module may be its own.
        let modules: Result<_> = wanted
            .iter()
            .map(|id| Ok(self.version(id)?.module))
            .collect();
        modules.map_or(Ok(()), |modules| remove_all_but(&self.modules, &modules))
    }

    pub fn version(&self, id: &Digest) -> Result<KeptVersion> {
        decode(&read_verified(&self.versions, id, "json")?)
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let stored: Value = serde_json::from_slice(bytes)?;
    ensure!(stored["format"] == FORMAT, "a later release wrote it");
    Ok(T::deserialize(stored)?)
}

fn read_verified(folder: &Folder, digest: &Digest, extension: &str) -> Result<Vec<u8>> {
    let name = format!("{digest}.{extension}");
    let bytes = folder
        .read(&name)
        .ok()
        .flatten()
        .filter(|bytes| Digest::of(bytes) == *digest);
    bytes.with_context(|| format!("{} is lost or damaged", folder.path().join(name).display()))
}

fn remove_all_but(folder: &Folder, wanted: &HashSet<Digest>) -> Result<()> {
    folder.remove_unfinished()?;
    for name in folder.names()? {
        let digest = name.split('.').next().and_then(|stem| stem.parse().ok());
        if digest.is_some_and(|digest| !wanted.contains(&digest)) {
            folder.remove(&name, Durability::Cached)?;
        }
    }
    Ok(())
}
