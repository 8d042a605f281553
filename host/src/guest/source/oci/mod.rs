//! Modules in OCI registries, in the CNCF layout for WebAssembly artifacts.

pub(super) mod artifact;
mod cache;
mod challenge;
mod credentials;
mod keyring;
mod pull;
mod registry;
mod signatures;
mod transport;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use oci_client::Reference;

use tokio_util::task::AbortOnDropHandle;

use self::artifact::Artifact;
use self::registry::{Access, Registry, explain_refusal};
use super::Fetcher;
use super::signature::Signatures;
use crate::model::Limits;
use crate::model::text::quoted;
use crate::os::progress;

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
    let fetcher = Fetcher {
        limits: *limits,
        cache_dir: cache_dir.map(Path::to_owned),
        registry: args.clone(),
        ..Fetcher::default()
    };
    Ok(pull_signed(reference, &fetcher).await?.0)
}

/// Like [`pull`], with the module's signatures if the fetcher has keys. The caller must check them.
pub async fn pull_signed(reference: &str, fetcher: &Fetcher) -> Result<(Vec<u8>, Signatures)> {
    let reference = parse(reference)?;
    let failure = format!("cannot pull oci://{reference}");
    let pulled = in_own_task(pull::with_cache(reference, fetcher.clone())).await;
    let (artifact, signatures) = pulled.map_err(explain_refusal).context(failure)?;
    Ok((artifact.module, signatures))
}

/// The reference that names this manifest, in the repository of `reference`.
pub fn pinned(reference: &str, manifest: &[u8]) -> Result<String> {
    let pinned = parse(reference)?.clone_with_digest(artifact::digest(manifest));
    Ok(format!("oci://{pinned}"))
}

/// Publishes `module` and gives the reference that pins it by digest.
pub async fn push(
    reference: &str,
    args: &RegistryArgs,
    file_name: &str,
    module: Vec<u8>,
) -> Result<String> {
    let (name, reference) = (reference, parse(reference)?);
    let failure = format!("cannot push to oci://{reference}");
    ensure!(
        reference.digest().is_none(),
        "{failure}: name a tag, since the digest follows from the content"
    );
    let (artifact, config) = Artifact::pack(file_name, module)?;
    let pinned = pinned(name, &artifact.manifest)?;
    let args = args.clone();
    let manifest = Bytes::from(artifact.manifest);
    let blobs = [artifact.module, config].map(Bytes::from);
    let push = async move {
        let push = |registry: Registry| registry.push(manifest.clone(), blobs.clone());
        Registry::open(&reference, &args, Access::Push, push).await
    };
    let pushed = progress::shown(format!("pushing to oci://{name}"), in_own_task(push)).await;
    pushed.map_err(explain_refusal).context(failure)?;
    Ok(pinned)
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
            "{} is not a valid reference ({cause}): write oci://REGISTRY/REPOSITORY:TAG or \
             oci://REGISTRY/REPOSITORY@sha256:DIGEST",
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
