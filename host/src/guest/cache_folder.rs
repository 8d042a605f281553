//! A folder of cache entries, which several hosts may share. Its methods block.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::os::folder::{Durability, Folder, absent_as_none};

const MAX_ENTRIES: usize = 64;

#[derive(Clone)]
pub struct CacheFolder(Folder);

impl CacheFolder {
    pub fn new(folder: Folder) -> Self {
        Self(folder)
    }

    /// The entry's content, or `None` if it is absent.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.0.read(name)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes an entry atomically, and gives its path.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        // Whatever the umask is, no other user may write here, or the entries would not be trusted.
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(self.path());
        made.with_context(|| format!("cannot make {}", self.path().display()))?;
        // The old entry may have been refused for its owner or mode, and not for its content.
        self.0.remove(name, Durability::Cached)?;
        self.0.write_contended(name, content)?;
        Ok(self.path().join(name))
    }

    /// Removes all but the newest entries.
    pub fn prune(&self) -> Result<()> {
        let prune = || {
            let mut entries = Vec::new();
            for entry in fs::read_dir(self.path())? {
                let entry = entry?;
                if let Some(found) = absent_as_none(entry.metadata())? {
                    entries.push((found.modified()?, entry.path()));
                }
            }
            entries.sort();
            for (_, path) in entries.iter().rev().skip(MAX_ENTRIES) {
                // Another host may be pruning too.
                absent_as_none(fs::remove_file(path))?;
            }
            io::Result::Ok(())
        };
        prune().with_context(|| format!("cannot prune {}", self.path().display()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn pruning_keeps_the_newest_entries() {
        let folder = tempfile::tempdir().unwrap();
        for age in 0..MAX_ENTRIES as u64 + 2 {
            let file = fs::File::create(folder.path().join(age.to_string())).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(3600 * age))
                .unwrap();
        }
        CacheFolder(Folder::private(folder.path())).prune().unwrap();
        let is_kept = |age: usize| folder.path().join(age.to_string()).exists();
        assert!((0..MAX_ENTRIES).all(is_kept));
        assert!(!is_kept(MAX_ENTRIES) && !is_kept(MAX_ENTRIES + 1));
    }
}
