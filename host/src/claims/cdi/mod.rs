//! CDI spec files: one for each claim, derived from its record.

mod metadata;
mod spec;

use std::path::Path;

use anyhow::{Context, Result};

pub use metadata::MetadataFiles;
pub use spec::{Spec, require_same_vendor_ids};

use crate::model::{ClaimUid, DriverName};
use crate::os::folder::{Durability, Folder};

/// One driver's files in the CDI folder. Its methods block.
#[derive(Clone)]
pub struct CdiFiles {
    folder: Folder,
    driver: DriverName,
}

impl CdiFiles {
    pub fn new(path: &Path, driver: &DriverName) -> Self {
        Self {
            folder: Folder::public(path),
            driver: driver.clone(),
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.folder.check_writable().with_context(|| {
            format!(
                "cannot write in the CDI folder {} (--cdi-dir)",
                self.path().display()
            )
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Makes the claim's file hold `spec`. It is not synced, since the ledger can restore it.
    pub fn write(&self, uid: &ClaimUid, spec: &Spec) -> Result<()> {
        match spec.to_json() {
            content if self.content_is(uid, content.as_deref()) => Ok(()),
            Some(content) => {
                self.folder
                    .write(&self.file_name(uid), content.as_bytes(), Durability::Cached)
            }
            None => self.remove(uid),
        }
    }

    /// Whether [`Self::write`] would change nothing.
    pub fn holds(&self, uid: &ClaimUid, spec: &Spec) -> bool {
        self.content_is(uid, spec.to_json().as_deref())
    }

    pub fn remove(&self, uid: &ClaimUid) -> Result<()> {
        self.folder.remove(&self.file_name(uid), Durability::Cached)
    }

    pub fn exists(&self, uid: &ClaimUid) -> Result<bool> {
        Ok(self.path().join(self.file_name(uid)).try_exists()?)
    }

    /// The claims that have a file.
    pub fn claims(&self) -> Result<Vec<ClaimUid>> {
        Ok(self
            .folder
            .names()?
            .iter()
            .filter_map(|name| self.claim_of(name.as_ref()))
            .collect())
    }

    /// The claim whose file this is, if it is one of this driver's.
    pub fn claim_of(&self, file: &Path) -> Option<ClaimUid> {
        let name = file.file_name()?.to_str()?;
        name.strip_prefix(&self.prefix())?
            .strip_suffix(".json")?
            .parse()
            .ok()
    }

    /// The names of the claim's devices, if its file tells all of them.
    pub fn device_names(&self, uid: &ClaimUid) -> Option<Vec<String>> {
        spec::device_names(uid, &self.folder.read(&self.file_name(uid)).ok()??)
    }

    fn content_is(&self, uid: &ClaimUid, content: Option<&str>) -> bool {
        self.folder
            .read(&self.file_name(uid))
            .is_ok_and(|found| found.as_deref() == content.map(str::as_bytes))
    }

    fn prefix(&self) -> String {
        format!("{}_", spec::kind(&self.driver).replace('/', "-"))
    }

    fn file_name(&self, uid: &ClaimUid) -> String {
        format!("{}{uid}.json", self.prefix())
    }
}
