//! Compiled code on disk.
//!
//! An entry is machine code that runs unchecked. So it is used only if nobody else could have
//! written it, and if its checksum shows that it is whole and was made for this module and engine.

use std::fs::{self, File, Metadata, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ring::digest::{self, SHA256};
use rustix::fs::{Mode, OFlags};
use wasmtime::Engine;
use wasmtime::component::Component;

use super::compiler::MachineCode;
use crate::guest::cache_folder::CacheFolder;
use crate::model::Digest;
use crate::os::folder::{Folder, absent_as_none};

const CHECKSUM_BYTES: usize = 32;

/// A folder of entries, each a checksum followed by the code. Its methods block.
#[derive(Clone)]
pub struct CodeCache {
    folder: CacheFolder,
    engine: Engine,
}

impl CodeCache {
    pub fn new(folder: PathBuf, engine: &Engine) -> Self {
        Self {
            folder: CacheFolder::new(Folder::public(folder)),
            engine: engine.clone(),
        }
    }

    /// The module's code. An entry that cannot be read or trusted is logged, and counts as a miss.
    pub fn read(&self, digest: &Digest) -> Option<Component> {
        let name = self.entry_name(digest);
        self.read_trusted(&name).unwrap_or_else(|error| {
            let path = self.folder.path().join(name);
            tracing::warn!(
                "ignoring the compiled code in {}: {error:#}",
                path.display()
            );
            None
        })
    }

    pub fn write(&self, digest: &Digest, code: &MachineCode) -> Result<PathBuf> {
        let name = self.entry_name(digest);
        let entry = [checksum(&name, code.bytes()).as_ref(), code.bytes()].concat();
        let path = self.folder.write(&name, &entry)?;
        // Whatever the umask is, a host that runs as another user must be able to read it.
        absent_as_none(fs::set_permissions(&path, Permissions::from_mode(0o644)))
            .with_context(|| format!("cannot set the mode of {}", path.display()))?;
        Ok(path)
    }

    pub fn prune(&self) -> Result<()> {
        self.folder.prune()
    }

    fn entry_name(&self, digest: &Digest) -> String {
        let mut engine = DefaultHasher::new();
        self.engine
            .precompile_compatibility_hash()
            .hash(&mut engine);
        format!("{digest}-{:016x}.cwasm", engine.finish())
    }

    fn read_trusted(&self, name: &str) -> Result<Option<Component>> {
        let open = || {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
            let folder =
                rustix::fs::open(self.folder.path(), flags | OFlags::DIRECTORY, Mode::empty())?;
            let file = rustix::fs::openat(&folder, name, flags | OFlags::NOFOLLOW, Mode::empty())?;
            io::Result::Ok((File::from(folder), File::from(file)))
        };
        let Some((folder, mut file)) = absent_as_none(open())? else {
            return Ok(None);
        };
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
        MachineCode::verified(Bytes::from(code))
            .load(&self.engine)
            .map(Some)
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
