//! A copy of the last valid config file, which stands in for the file while that is missing.
//!
//! A rollback deletes the ConfigMap of pods that still wait for their replacement, and the kubelet
//! then empties their volume. With the copy, a container that restarts meanwhile comes back.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

use super::Config;
use crate::model::Limits;
use crate::model::document::read_limited;
use crate::os::folder::Folder;

/// The default keeps no copy. All its methods block.
#[derive(Clone, Default)]
pub struct ConfigCopy {
    path: Option<PathBuf>,
    is_in_use: Arc<AtomicBool>,
}

impl ConfigCopy {
    pub fn at(path: Option<PathBuf>) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    /// Like [`Config::read`], with the copy.
    pub fn read_config(&self, file: &Path, limits: &Limits) -> Result<Config> {
        self.parse(file, &self.read(file, limits)?, limits)
    }

    /// The content of `file`, or of the copy if there is no such file.
    pub(super) fn read(&self, file: &Path, limits: &Limits) -> Result<Vec<u8>> {
        let read = read_limited(file, limits.config_size);
        let cause = read.as_ref().err().and_then(|error| error.downcast_ref());
        let is_missing = cause.map(io::Error::kind) == Some(ErrorKind::NotFound);
        let copy = (self.path.as_deref()).filter(|copy| is_missing && copy.exists());
        let was_in_use = self.is_in_use.swap(copy.is_some(), Ordering::Relaxed);
        let Some(copy) = copy else { return read };
        if !was_in_use {
            tracing::warn!("{} is missing, so its copy stays in force", file.display());
        }
        read_limited(copy, limits.config_size)
    }

    /// Parses what [`Self::read`] gave, and copies it if it is valid.
    pub(super) fn parse(&self, file: &Path, bytes: &[u8], limits: &Limits) -> Result<Config> {
        let config = Config::parse(file, bytes, limits)?;
        // A full disk must not keep a good config from running.
        if let Some(Err(error)) = self.path.as_deref().map(|copy| write(copy, bytes)) {
            tracing::warn!("cannot copy the config: {error:#}");
        }
        Ok(config)
    }
}

fn write(copy: &Path, bytes: &[u8]) -> Result<()> {
    let copy = std::path::absolute(copy)?;
    let name = copy.file_name().and_then(|name| name.to_str());
    let (folder, name) = (copy.parent().zip(name)).context("--config-copy must name a file")?;
    Folder::private(folder).write_contended(name, bytes)
}
