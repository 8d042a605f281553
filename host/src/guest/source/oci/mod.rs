//! Modules in OCI registries, in the CNCF layout for WebAssembly artifacts.

mod artifact;
mod cache;
mod challenge;
mod credentials;
mod keyring;
mod registry;
mod transport;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use oci_client::Reference;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use self::artifact::Artifact;
use self::cache::CacheEntry;
use self::registry::{Access, Registry};
use crate::model::Limits;
use crate::model::text::quoted;
use crate::os::sync::blocking;

/// The longest that a whole pull or push may take.
const TRANSFER_TIME: Duration = Duration::from_secs(600);

/// How to reach registries.
#[derive(Debug, Clone, Default)]
pub struct RegistryArgs {
    /// Docker-style credentials. The default is config.json in $DOCKER_CONFIG or ~/.docker.
    pub registry_config: Option<PathBuf>,
    /// PEM certificates to trust beside the system's.
    pub registry_ca: Option<PathBuf>,
    /// A registry to reach without TLS; one on loopback needs no flag. May be repeated.
    pub registry_plain_http: Vec<String>,
}

/// The module at `reference` (what follows `oci://`), verified against its manifest.
///
/// A cached digest needs no registry. A tag is looked up each time, and the cached module
/// stands in while the registry is down. Dropping the future ends the pull.
pub async fn pull(
    reference: &str,
    args: &RegistryArgs,
    cache_dir: Option<&Path>,
    limits: &Limits,
) -> Result<Vec<u8>> {
    let reference = parse(reference)?;
    let cache = cache_dir.map(|dir| CacheEntry::new(dir, &reference));
    let failure = format!("cannot pull oci://{reference}");
    let pull = pull_with_cache(cache, reference, args.clone(), limits.module_size);
    Ok(in_own_task(pull).await.context(failure)?.module)
}

/// Publishes `module` and gives the reference that pins it by digest.
pub async fn push(
    reference: &str,
    args: &RegistryArgs,
    file_name: &str,
    module: Vec<u8>,
) -> Result<String> {
    let reference = parse(reference)?;
    let failure = format!("cannot push to oci://{reference}");
    ensure!(
        reference.digest().is_none(),
        "{failure}: name a tag, since the digest follows from the content"
    );
    let (artifact, config) = Artifact::pack(file_name, module)?;
    let pinned = format!(
        "oci://{}",
        reference.clone_with_digest(artifact::digest(&artifact.manifest))
    );
    let args = args.clone();
    let manifest = Bytes::from(artifact.manifest);
    let blobs = [artifact.module, config].map(Bytes::from);
    let push = async move {
        let push = |registry: Registry| registry.push(manifest.clone(), blobs.clone());
        Registry::open(&reference, &args, Access::Push, push).await
    };
    in_own_task(push).await.context(failure)?;
    Ok(pinned)
}

async fn pull_with_cache(
    cache: Option<CacheEntry>,
    reference: Reference,
    args: RegistryArgs,
    max_size: usize,
) -> Result<Artifact> {
    let mut cached = match cache.clone() {
        Some(cache) => blocking(move || cache.read(max_size))
            .await
            .unwrap_or_else(|error| {
                tracing::warn!("ignoring the cached oci://{reference}: {error:#}");
                None
            }),
        None => None,
    };
    if let Some(pinned) = cached.take_if(|_| reference.digest().is_some()) {
        return Ok(pinned);
    }
    let newer = async {
        let wanted = &reference;
        let manifest = |registry: Registry| async move { registry.manifest(wanted).await };
        let (registry, manifest) = Registry::open(wanted, &args, Access::Pull, manifest).await?;
        if cached.as_ref().is_some_and(|old| old.manifest == manifest) {
            return Ok(None);
        }
        let layer = artifact::module_layer(&manifest, max_size)?;
        let module = registry.blob(&layer).await?;
        anyhow::Ok(Some(Artifact { manifest, module }))
    };
    match newer.await {
        Ok(Some(artifact)) => Ok(spawn_blocking(move || {
            if let Some(Err(error)) = cache.map(|cache| cache.write(&artifact)) {
                tracing::warn!("cannot cache oci://{reference}: {error:#}");
            }
            artifact
        })
        .await?),
        Ok(None) => cached.context("the cached module is gone"),
        Err(error) => match cached {
            Some(cached) if registry::is_outage(&error) => {
                let cause = quoted(&format!("{error:#}"));
                tracing::warn!("using the cached oci://{reference}: the registry is down: {cause}");
                Ok(cached)
            }
            _ => Err(error),
        },
    }
}

/// Runs a transfer in a task of its own, since the client panics on some malformed headers.
async fn in_own_task<T: Send + 'static>(
    transfer: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let task = AbortOnDropHandle::new(tokio::spawn(transfer));
    tokio::time::timeout(TRANSFER_TIME, task)
        .await
        .map_err(|_| anyhow!("not done after {} seconds", TRANSFER_TIME.as_secs()))?
        .context("the registry's answer is malformed")?
}

fn parse(text: &str) -> Result<Reference> {
    let invalid = |cause: &dyn std::fmt::Display| {
        anyhow!(
            "{} is not a valid reference ({cause}): write oci://HOST/REPOSITORY:TAG or \
             oci://HOST/REPOSITORY@sha256:DIGEST",
            quoted(&format!("oci://{text}"))
        )
    };
    let reference: Reference = text.parse().map_err(|error| invalid(&error))?;
    // A module is code: a forgotten host must not send the pull to a public default.
    if !text.starts_with(&format!("{}/", reference.resolve_registry()))
        && !text.starts_with(&format!("{}/", reference.registry()))
    {
        return Err(invalid(&"it names no registry"));
    }
    if (reference.digest()).is_some_and(|digest| !digest.starts_with("sha256:")) {
        return Err(invalid(&"only SHA-256 digests are supported"));
    }
    Ok(reference)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_names_its_registry() {
        for good in ["example.com/a/b:1", "localhost:5000/a", "docker.io/a/b"] {
            assert!(parse(good).is_ok(), "{good}");
        }
        for bad in ["", "a:1", "a/b", "example.com/A", "example.com/a@sha256:0"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
