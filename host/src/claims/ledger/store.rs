//! Stores the modules and settings that prepared claims, and those that last loaded well.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::record::FORMAT;
use crate::devices::{LoadedGuest, VersionFile};
use crate::guest::source::Module;
use crate::model::{Digest, DriverLimits};
use crate::os::folder::{Durability, Folder};

const LAST_GOOD: &str = "last-good.json";

/// The version that a config last started well.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    format: u32,
    pub version: Digest,
    /// Tells apart the configs of several hosts on one node.
    pub instance: String,
    #[serde(default, skip_serializing_if = "DriverLimits::is_empty")]
    pub limits: DriverLimits,
}

impl LastGood {
    pub fn new(guest: &LoadedGuest, instance: String) -> Self {
        Self {
            format: FORMAT,
            version: guest.id().clone(),
            instance,
            limits: guest.limits,
        }
    }
}

/// One driver's kept versions. Files are named by their digest, which reading verifies. All its
/// methods block.
pub struct ModuleStore {
    root: Folder,
    versions: Folder,
    modules: Folder,
    /// Whether other nodes keep their versions in the same folders, so that none may be removed.
    is_shared: bool,
}

impl ModuleStore {
    pub fn new(state_dir: &Path) -> Self {
        let folder = |name| Folder::private(state_dir.join(name));
        Self {
            root: Folder::private(state_dir),
            versions: folder("versions"),
            modules: folder("modules"),
            is_shared: false,
        }
    }

    /// A store whose versions and modules lie in `shared`, with those of a fleet's other nodes.
    pub fn sharing(state_dir: &Path, shared: &Path) -> Self {
        Self {
            root: Folder::private(state_dir),
            is_shared: true,
            ..Self::new(shared)
        }
    }

    pub fn folders(&self) -> [PathBuf; 2] {
        [self.versions.path().into(), self.modules.path().into()]
    }

    /// Stores the guest's version durably, and mends a damaged copy.
    pub fn keep(&self, guest: &LoadedGuest) -> Result<()> {
        self.modules
            .write_contended(&module_name(&guest.module.digest), &guest.module.bytes)?;
        if !guest.module.signatures.list.is_empty() {
            let signatures = serde_json::to_vec(&guest.module.signatures)?;
            (self.modules).write_contended(&signatures_name(&guest.module.digest), &signatures)?;
        }
        self.versions
            .write_contended(&version_name(guest.id()), &guest.version.bytes)
    }

    /// Whether the guest's files are there. It does not read them.
    pub fn has(&self, guest: &LoadedGuest) -> Result<bool> {
        let module = self.modules.path().join(module_name(&guest.module.digest));
        let signatures = (self.modules.path()).join(signatures_name(&guest.module.digest));
        Ok(module.try_exists()?
            && (guest.module.signatures.list.is_empty() || signatures.try_exists()?)
            && self
                .versions
                .path()
                .join(version_name(guest.id()))
                .try_exists()?)
    }

    pub fn version(&self, id: &Digest) -> Result<VersionFile> {
        let bytes = read_verified(&self.versions, &version_name(id), id)?;
        Ok(VersionFile {
            id: id.clone(),
            bytes,
        })
    }

    pub fn load(&self, id: &Digest) -> Result<(VersionFile, Module)> {
        let file = self.version(id)?;
        let version = file.decode()?;
        let bytes = read_verified(
            &self.modules,
            &module_name(&version.module),
            &version.module,
        )?;
        let signatures = (self.modules.read(&signatures_name(&version.module)))
            .with_context(|| format!("cannot read the signatures of {}", version.origin))?;
        // With a damaged file the module counts as unsigned, and can still unprepare its claims.
        let signatures = signatures.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let module = Module::new(version.origin, bytes);
        Ok((file, module.with_signatures(signatures.unwrap_or_default())))
    }

    pub fn last_good(&self) -> Result<Option<LastGood>> {
        let read = || {
            let bytes = match self.root.read(LAST_GOOD) {
                // Other plugins keep sockets beside the drivers' folders.
                Err(error) if error.kind() == ErrorKind::NotADirectory => None,
                read => read?,
            };
            let last_good: Option<LastGood> =
                bytes.as_deref().map(serde_json::from_slice).transpose()?;
            ensure!(
                last_good.iter().all(|last| last.format == FORMAT),
                "a later release wrote it"
            );
            Ok(last_good)
        };
        read()
            .with_context(|| format!("cannot read {}", self.root.path().join(LAST_GOOD).display()))
    }

    pub fn set_last_good(&self, last_good: Option<&LastGood>) -> Result<()> {
        match last_good {
            Some(last_good) => self
                .root
                .write_contended(LAST_GOOD, &serde_json::to_vec(last_good)?),
            None => self.root.remove(LAST_GOOD, Durability::Synced),
        }
    }

    /// Removes all but these versions and the last good one. No other host may be running.
    pub fn retain(&self, mut wanted: HashSet<Digest>) -> Result<()> {
        if self.is_shared {
            return Ok(());
        }
        wanted.extend(self.last_good()?.map(|last| last.version));
        remove_all_but(&self.versions, &wanted)?;
        // If a version cannot be read just now, any module may be its own.
        let modules: Result<_> = wanted
            .iter()
            .map(|id| Ok(self.version(id)?.decode()?.module))
            .collect();
        modules.map_or(Ok(()), |modules| remove_all_but(&self.modules, &modules))
    }
}

fn version_name(id: &Digest) -> String {
    format!("{id}.json")
}

fn module_name(digest: &Digest) -> String {
    format!("{digest}.wasm")
}

fn signatures_name(module: &Digest) -> String {
    format!("{module}.signatures.json")
}

fn read_verified(folder: &Folder, name: &str, digest: &Digest) -> Result<Vec<u8>> {
    let path = folder.path().join(name);
    let bytes = folder
        .read(name)
        .with_context(|| format!("cannot read {}", path.display()))?;
    (bytes.filter(|bytes| Digest::of(bytes) == *digest))
        .with_context(|| format!("{} is lost or damaged", path.display()))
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
