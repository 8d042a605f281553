//! Finds the bytes of a module.

pub mod oci;
mod reference;
pub mod signature;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use tokio::io::AsyncReadExt;

pub use reference::ModuleRef;

use self::signature::{Keys, Signatures};
use crate::model::document::{closest, read_limited};
use crate::model::text::{one_line, quoted};
use crate::model::{Digest, Limits};
use crate::os::progress;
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
    /// Gathered only where there are keys to check them with.
    pub signatures: Arc<Signatures>,
    /// Why today's keys refuse this stored module. It then runs only so that its claims can be
    /// unprepared: it offers no device, and neither prepares nor sets anything up.
    pub refusal: Option<String>,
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
            signatures: Arc::default(),
            refusal: None,
        }
    }

    pub fn with_signatures(self, signatures: Signatures) -> Self {
        Self {
            signatures: signatures.into(),
            ..self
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
    pub keys: Keys,
}

impl Fetcher {
    /// Gets the module, and checks it against the size limit, `pin` and the keys.
    pub async fn fetch(&self, reference: &ModuleRef, pin: Option<&Digest>) -> Result<Module> {
        let module = self.fetch_unverified(reference, pin).await?;
        self.keys.admit(module).await
    }

    /// Like [`Self::fetch`], but the caller must check the signatures that come with the module.
    pub async fn fetch_unverified(
        &self,
        reference: &ModuleRef,
        pin: Option<&Digest>,
    ) -> Result<Module> {
        let limit = self.limits.module_size;
        let module = match reference {
            ModuleRef::Builtin(name) => builtin(name)?,
            ModuleRef::Path(path) => {
                let (path, has_keys) = (path.clone(), !self.keys.is_empty());
                blocking(move || match (read_file(&path, limit)?, has_keys) {
                    (module, true) => Ok(module.with_signatures(Signatures::beside(&path)?)),
                    (module, false) => Ok(module),
                })
                .await?
            }
            ModuleRef::Oci(name) => {
                let (origin, pull) = (reference.to_string(), oci::pull_signed(name, self));
                let (bytes, signatures) =
                    progress::shown(format!("pulling {origin}"), pull).await?;
                // Hashing a large module takes too long for the async thread.
                blocking(move || Ok(Module::new(origin, bytes).with_signatures(signatures))).await?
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
