//! Compiled code on disk.
//!
//! An entry is machine code that runs unchecked, so it is used only if nobody else could have
//! written it, and if its checksum shows it whole and made for this module and this engine.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytes::Bytes;
use ring::digest::{self, SHA256};
use rustix::fs::{Mode, OFlags};
use wasmtime::Engine;
use wasmtime::component::Component;

use super::compiler::Artifact;
use crate::model::Digest;

const CHECKSUM_BYTES: usize = 32;
const MAX_ENTRIES: usize = 64;

/// A folder of entries, each a checksum followed by the code.
#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    engine_hash: u64,
}

impl Cache {
    pub fn new(folder: PathBuf, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self {
            folder,
            engine_hash: hasher.finish(),
        }
    }

    /// The module's code, unless it is absent or cannot be trusted.
    pub fn load(&self, digest: &Digest, engine: &Engine) -> Option<Component> {
        let name = self.entry_name(digest);
        let error = match self.read(&name).and_then(|artifact| artifact.load(engine)) {
            Ok(component) => return Some(component),
            Err(error) => error,
        };
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind != Some(io::ErrorKind::NotFound) {
            let path = self.folder.join(name);
            tracing::warn!(
                "ignoring the compiled code in {}: {error:#}",
                path.display()
            );
        }
        None
    }

    /// Stores an entry and drops the oldest. A failure only costs the next start some time.
    pub fn keep(&self, digest: &Digest, artifact: &Artifact) {
        if let Err(error) = self.store(digest, artifact).and_then(|_| self.prune()) {
            tracing::warn!(
                "cannot keep compiled code in {}: {error}",
                self.folder.display()
            );
        }
    }

    /// Writes an entry. It is not synced: the checksum catches what a crash leaves.
    pub fn store(&self, digest: &Digest, artifact: &Artifact) -> io::Result<PathBuf> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&self.folder)?;
        let name = self.entry_name(digest);
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(checksum(&name, artifact.bytes()).as_ref())?;
        file.write_all(artifact.bytes())?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        let path = self.folder.join(name);
        file.persist(&path)?;
        Ok(path)
    }

    fn entry_name(&self, digest: &Digest) -> String {
        format!("{digest}-{:016x}.cwasm", self.engine_hash)
    }

    fn read(&self, name: &str) -> Result<Artifact> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let open_folder = rustix::fs::open(&self.folder, flags | OFlags::DIRECTORY, Mode::empty());
        let folder = File::from(open_folder.map_err(io::Error::from)?);
        let open_file = rustix::fs::openat(&folder, name, flags | OFlags::NOFOLLOW, Mode::empty());
        let mut file = File::from(open_file.map_err(io::Error::from)?);
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(
            is_ours(&folder.metadata()?),
            "another user could write to its folder"
        );
        ensure!(is_ours(&metadata), "another user could write to it");

        let mut stated = [0; CHECKSUM_BYTES];
        let mut code = Vec::new();
        file.read_exact(&mut stated)?;
        file.read_to_end(&mut code)?;
        ensure!(
            stated == checksum(name, &code).as_ref(),
            "its checksum is wrong"
        );
        Ok(Artifact::verified(Bytes::from(code)))
    }

    fn prune(&self) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?
            .filter_map(|entry| {
                let entry = entry.ok()?;
                Some((entry.metadata().ok()?.modified().ok()?, entry.path()))
            })
            .collect();
        entries.sort();
        for (_, path) in entries.iter().rev().skip(MAX_ENTRIES) {
            // Another host may be pruning too.
            fs::remove_file(path).ok();
        }
        Ok(())
    }
}

fn is_ours(metadata: &Metadata) -> bool {
    let owners = [0, rustix::process::geteuid().as_raw()];
    owners.contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
}

/// Covers the name too, so that one module's entry cannot pass for another's.
fn checksum(name: &str, code: &[u8]) -> digest::Digest {
    let mut sum = digest::Context::new(&SHA256);
    sum.update(name.as_bytes());
    sum.update(code);
    sum.finish()
}
