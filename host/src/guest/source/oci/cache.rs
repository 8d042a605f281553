//! Pulled modules on disk. Each reference has one file: the manifest's length, the manifest, and the module.
//! Its signatures have a file of the same name in another folder.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use oci_client::Reference;

use super::artifact::{Artifact, digest, module_layer};
use crate::guest::cache_folder::CacheFolder;
use crate::guest::source::signature::Signatures;
use crate::model::Digest;
use crate::os::folder::Folder;

/// The place of one reference in the cache. Its methods block.
#[derive(Clone)]
pub struct CacheEntry {
    folder: CacheFolder,
    signatures: CacheFolder,
    name: String,
    /// The manifest's digest, if the reference names one.
    pin: Option<String>,
}

impl CacheEntry {
    pub fn new(cache_dir: &Path, reference: &Reference) -> Self {
        Self {
            folder: CacheFolder::new(Folder::private(cache_dir.join("oci"))),
            signatures: CacheFolder::new(Folder::private(cache_dir.join("signatures"))),
            name: Digest::of(reference.whole()).to_string(),
            pin: reference.digest().map(str::to_owned),
        }
    }

    /// The entry, if there is one. It must pass the same checks as a pull.
    pub fn read(&self, max_size: usize) -> Result<Option<Artifact>> {
        let Some(bytes) = self.folder.read(&self.name)? else {
            return Ok(None);
        };
        let (manifest, module) = (bytes.split_first_chunk())
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_be_bytes(*length) as usize))
            .context("it is cut short")?;
        ensure!(
            module_layer(manifest, max_size)?.digest == digest(module)
                && (self.pin.as_ref()).is_none_or(|pin| *pin == digest(manifest)),
            "it does not match its digest"
        );
        // Entries in use are the last to be pruned. A read-only cache still serves.
        for folder in [&self.folder, &self.signatures] {
            let file = File::open(folder.path().join(&self.name));
            file.and_then(|file| file.set_modified(SystemTime::now()))
                .ok();
        }
        Ok(Some(Artifact {
            manifest: manifest.to_vec(),
            module: module.to_vec(),
        }))
    }

    pub fn write(&self, Artifact { manifest, module }: &Artifact) -> Result<()> {
        let length = u32::try_from(manifest.len())?.to_be_bytes();
        self.folder
            .write(&self.name, &[&length[..], manifest, module].concat())?;
        self.folder.prune()
    }

    /// The signatures that the entry came with. The caller must check them.
    pub fn read_signatures(&self) -> Result<Signatures> {
        let bytes = self.signatures.read(&self.name)?;
        let stored = bytes.as_deref().map(serde_json::from_slice).transpose();
        Ok(stored
            .context("its signatures are damaged")?
            .unwrap_or_default())
    }

    pub fn write_signatures(&self, signatures: &Signatures) -> Result<()> {
        (self.signatures).write(&self.name, &serde_json::to_vec(signatures)?)?;
        self.signatures.prune()
    }
}
