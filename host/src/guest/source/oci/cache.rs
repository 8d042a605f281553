//! Pulled modules on disk: for each reference one file, of a length, the manifest and the module.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oci_client::Reference;

use super::artifact::{Artifact, digest, module_layer};
use crate::model::Digest;

const MAX_ENTRIES: usize = 64;

/// The place of one reference in the cache. Its methods block.
#[derive(Clone)]
pub struct Cache {
    dir: PathBuf,
    file: PathBuf,
    pin: Option<String>,
}

impl Cache {
    pub fn new(cache_dir: &Path, reference: &Reference) -> Self {
        let dir = cache_dir.join("oci");
        Self {
            file: dir.join(Digest::of(reference.whole()).as_str()),
            pin: reference.digest().map(str::to_owned),
            dir,
        }
    }

    /// The entry, if it passes the same checks as a pull.
    pub fn read(&self, max_size: usize) -> Option<Artifact> {
        let bytes = fs::read(&self.file).ok()?;
        let (length, rest) = bytes.split_first_chunk()?;
        let (manifest, module) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        let intact = module_layer(manifest, max_size).ok()?.digest == digest(module)
            && (self.pin.as_ref()).is_none_or(|pin| *pin == digest(manifest));
        if !intact {
            return None;
        }
        // Entries in use are the last to be pruned.
        let now = std::time::SystemTime::now();
        let file = fs::File::open(&self.file);
        file.and_then(|file| file.set_modified(now)).ok();
        Some(Artifact {
            manifest: manifest.to_vec(),
            module: module.to_vec(),
        })
    }

    pub fn write(&self, artifact: &Artifact) -> Result<()> {
        let write = || {
            fs::create_dir_all(&self.dir)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
            file.write_all(&u32::try_from(artifact.manifest.len())?.to_be_bytes())?;
            file.write_all(&artifact.manifest)?;
            file.write_all(&artifact.module)?;
            file.as_file().sync_all()?;
            file.persist(&self.file)?;
            self.prune()
        };
        write().with_context(|| format!("cannot write to {}", self.dir.display()))
    }

    fn prune(&self) -> Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.dir)?
            .flatten()
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        entries.sort();
        for (_, path) in entries.iter().rev().skip(MAX_ENTRIES) {
            // Another host may be pruning too.
            fs::remove_file(path).ok();
        }
        Ok(())
    }
}
