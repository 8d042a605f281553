//! Finds the bytes of a module.

pub mod oci;
mod reference;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use tokio::io::AsyncReadExt;

pub use reference::ModuleRef;

use crate::model::document::{closest, read_limited};
use crate::model::text::{one_line, quoted};
use crate::model::{Digest, Limits};
use crate::os::sync::blocking;

const BUILTIN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/builtin.rs"));

/// A module that is not compiled yet.
#[derive(Clone)]
pub struct Module {
    pub bytes: Bytes,
    pub digest: Digest,
    /// Where it came from, for messages.
    pub origin: String,
    /// Whether it came out of this binary, and so is trusted with what it asks for.
    pub bundled: bool,
}

impl Module {
    /// A module that is not bundled.
    pub fn new(origin: impl Into<String>, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self {
            digest: Digest::of(&bytes),
            bytes,
            origin: one_line(&origin.into()),
            bundled: false,
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.origin, self.digest.short())
    }
}

/// The names that may follow `builtin:`.
pub fn builtin_names() -> Vec<&'static str> {
    BUILTIN.iter().map(|(name, _)| *name).collect()
}

/// The bundled guest of that name.
pub fn builtin(name: &str) -> Result<Module> {
    let (_, bytes) = BUILTIN
        .iter()
        .find(|(known, _)| *known == name)
        .ok_or_else(|| {
            anyhow!(
                "there is no bundled guest {}; choose one of: {}",
                quoted(name),
                builtin_names().join(", ")
            )
        })?;
    Ok(Module {
        bundled: true,
        ..Module::new(format!("builtin:{name}"), *bytes)
    })
}

/// Gets modules from wherever they are.
#[derive(Clone, Default)]
pub struct Fetcher {
    pub limits: Limits,
    /// Keeps modules from registries.
    pub cache_dir: Option<PathBuf>,
    pub registry: oci::RegistryArgs,
}

impl Fetcher {
    /// Gets the module, and checks it against the size limit and against `pin`.
    pub async fn fetch(&self, reference: &ModuleRef, pin: Option<&Digest>) -> Result<Module> {
        let limit = self.limits.module_size;
        let module = match reference {
            ModuleRef::Builtin(name) => builtin(name)?,
            ModuleRef::Path(path) => {
                let path = path.clone();
                blocking(move || read_file(&path, limit)).await?
            }
            ModuleRef::Oci(name) => {
                let bytes = oci::pull(
                    name,
                    &self.registry,
                    self.cache_dir.as_deref(),
                    &self.limits,
                )
                .await?;
                let origin = reference.to_string();
                // Hashing a large module takes too long for the async thread.
                blocking(move || Ok(Module::new(origin, bytes))).await?
            }
            ModuleRef::Stdin => {
                let mut bytes = Vec::new();
                let mut input = tokio::io::stdin().take((limit as u64).saturating_add(1));
                input
                    .read_to_end(&mut bytes)
                    .await
                    .context("cannot read standard input")?;
                Module::new("standard input", bytes)
            }
        };
        let Module {
            origin,
            digest,
            bytes,
            ..
        } = &module;
        ensure!(
            bytes.len() <= limit,
            "{origin} is larger than {limit} bytes; raise --max-module-size"
        );
        if let Some(pin) = pin.filter(|pin| *pin != digest) {
            bail!(
                "{origin} has the SHA-256 {digest}, but is pinned to {pin}; mend the module or its `sha256`"
            );
        }
        Ok(module)
    }
}

fn read_file(path: &Path, limit: usize) -> Result<Module> {
    let origin = path.display().to_string();
    match (read_limited(path, limit), closest(&origin, builtin_names())) {
        (Ok(bytes), _) => Ok(Module::new(origin, bytes)),
        (Err(error), Some(name)) => bail!("{error:#}; did you mean builtin:{name}?"),
        (Err(error), None) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_must_match_its_pin_and_the_size_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "12345").unwrap();
        let reference = ModuleRef::Path(file.path().into());
        let mut fetcher = Fetcher::default();
        assert!(
            fetcher
                .fetch(&reference, Some(&Digest::of("12345")))
                .await
                .is_ok()
        );
        let error = fetcher
            .fetch(&reference, Some(&Digest::of("other")))
            .await
            .unwrap_err();
        assert!(error.to_string().contains("is pinned to"), "{error}");
        fetcher.limits.module_size = 4;
        let error = fetcher.fetch(&reference, None).await.unwrap_err();
        assert!(error.to_string().contains("--max-module-size"), "{error}");
    }
}
