//! Chooses between the registry and the cache.

use anyhow::{Result, bail};
use oci_client::Reference;

use super::artifact::{Artifact, module_layer};
use super::cache::CacheEntry;
use super::registry::{Access, Registry, explain_missing, is_outage};
use super::signatures;
use crate::guest::source::Fetcher;
use crate::guest::source::signature::{Keys, Signatures};
use crate::model::text::quoted;
use crate::os::sync::blocking;

type Pulled = (Artifact, Signatures);

/// With keys, only a module that they accept enters the cache or is taken from it.
pub async fn with_cache(reference: Reference, fetcher: Fetcher) -> Result<Pulled> {
    let cache = (fetcher.cache_dir.as_deref()).map(|dir| CacheEntry::new(dir, &reference));
    let (keys, max_size) = (fetcher.keys.clone(), fetcher.limits.module_size);
    let mut cached = match cache.clone() {
        Some(cache) => blocking(move || read(&cache, &keys, max_size))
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
    match (
        download(&reference, &fetcher, cached.as_ref()).await,
        cached,
    ) {
        (Ok(None), Some(cached)) => Ok(cached),
        (Ok(None), None) => bail!("the cached module is gone"),
        (Ok(Some(pulled)), _) => {
            blocking(move || {
                if let Some(Err(error)) = cache.map(|cache| write(&cache, &fetcher.keys, &pulled)) {
                    tracing::warn!("cannot cache oci://{reference}: {error:#}");
                }
                Ok(pulled)
            })
            .await
        }
        (Err(error), Some(cached)) if is_outage(&error) => {
            let cause = quoted(&format!("{error:#}"));
            tracing::warn!("using the cached oci://{reference}: the registry is down: {cause}");
            Ok(cached)
        }
        (Err(error), _) => Err(error),
    }
}

/// `None` if the registry has just what is cached.
async fn download(
    reference: &Reference,
    fetcher: &Fetcher,
    cached: Option<&Pulled>,
) -> Result<Option<Pulled>> {
    let manifest = |registry: Registry| async move { registry.manifest(reference).await };
    let opened = Registry::open(reference, &fetcher.registry, Access::Pull, manifest).await;
    let (registry, manifest) = opened.map_err(|error| explain_missing(error, reference))?;
    let layer = module_layer(&manifest, fetcher.limits.module_size)?;
    let signatures = match fetcher.keys.is_empty() {
        true => Signatures::default(),
        false => signatures::fetch(&registry, reference, &manifest).await?,
    };
    let module = match cached.filter(|(old, _)| old.manifest == manifest) {
        Some((_, old)) if *old == signatures => return Ok(None),
        Some((old, _)) => old.module.clone(),
        None => registry.blob(&layer).await?,
    };
    Ok(Some((Artifact { manifest, module }, signatures)))
}

fn read(cache: &CacheEntry, keys: &Keys, max_size: usize) -> Result<Option<Pulled>> {
    let Some(artifact) = cache.read(max_size)? else {
        return Ok(None);
    };
    if keys.is_empty() {
        return Ok(Some((artifact, Signatures::default())));
    }
    let signatures = Signatures {
        manifest: Some(String::from_utf8(artifact.manifest.clone())?),
        ..cache.read_signatures()?
    };
    keys.signer(&artifact.module, &signatures)?;
    Ok(Some((artifact, signatures)))
}

fn write(cache: &CacheEntry, keys: &Keys, (artifact, signatures): &Pulled) -> Result<()> {
    if !keys.is_empty() {
        if keys.signer(&artifact.module, signatures).is_err() {
            return Ok(());
        }
        cache.write_signatures(signatures)?;
    }
    cache.write(artifact)
}
