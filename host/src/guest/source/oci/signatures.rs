//! Finds the signatures that cosign has stored beside an artifact. It checks none of them.

use anyhow::{Context, Result, ensure};
use oci_client::Reference;
use oci_client::manifest::{ImageIndexEntry, OciDescriptor, OciImageManifest};

use super::artifact::{Layer, digest, is_sha256};
use super::registry::{Registry, is_not_found};
use crate::guest::source::signature::{
    MAX_SIGNATURE_BYTES, MAX_SIGNATURES, SIGN_PREDICATE, Signature, Signatures,
};

const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";
/// Where a registry has no referrers API, cosign lists a bundle under the type of its empty config.
const REFERRER_TYPES: [&str; 3] = [
    BUNDLE,
    "application/vnd.dev.cosign.artifact.sig",
    "application/vnd.oci.empty",
];

/// cosign 2 puts its signatures under a tag, and cosign 3 attaches them as referrers.
pub async fn fetch(
    registry: &Registry,
    artifact: &Reference,
    manifest: &[u8],
) -> Result<Signatures> {
    let subject = artifact.clone_with_digest(digest(manifest));
    let tag = Reference::with_tag(
        artifact.registry().into(),
        artifact.repository().into(),
        format!("{}.sig", digest(manifest).replace(':', "-")),
    );
    let mut list = Vec::new();
    collect(registry, &tag, &mut list).await?;

    let mut referrers = match registry.referrers(&subject).await {
        // Some registries refuse the path of an API that they lack, instead of answering 404.
        Err(error) if !list.is_empty() => {
            tracing::info!("cannot list the referrers of oci://{subject}: {error:#}");
            Vec::new()
        }
        listed => listed?,
    };
    referrers.retain(may_be_signature);
    ensure!(
        referrers.len() <= MAX_SIGNATURES,
        "it has more than {MAX_SIGNATURES} signatures"
    );
    for referrer in referrers {
        let referrer = artifact.clone_with_digest(referrer.digest);
        collect(registry, &referrer, &mut list).await?;
    }
    Ok(Signatures {
        manifest: Some(String::from_utf8(manifest.into()).context("the manifest is malformed")?),
        list,
    })
}

fn may_be_signature(referrer: &ImageIndexEntry) -> bool {
    let predicate = (referrer.annotations.as_ref()).and_then(|all| all.get(PREDICATE_ANNOTATION));
    let fits = |kind: &String| REFERRER_TYPES.iter().any(|known| kind.starts_with(known));
    is_sha256(&referrer.digest)
        && referrer.artifact_type.as_ref().is_none_or(fits)
        && predicate.is_none_or(|predicate| predicate == SIGN_PREDICATE)
}

/// Adds the signatures in the manifest at `holder`, if there is one.
async fn collect(registry: &Registry, holder: &Reference, list: &mut Vec<Signature>) -> Result<()> {
    let manifest = match registry.manifest(holder).await {
        Err(error) if is_not_found(&error) => return Ok(()),
        pulled => pulled?,
    };
    // Anything may refer to an artifact, such as an index, which has no layers.
    let manifest = serde_json::from_slice::<OciImageManifest>(&manifest);
    for layer in manifest.map_or(Vec::new(), |manifest| manifest.layers) {
        let Some(signature) = download(registry, layer).await? else {
            continue;
        };
        ensure!(
            list.len() < MAX_SIGNATURES,
            "it has more than {MAX_SIGNATURES} signatures"
        );
        list.push(signature);
    }
    Ok(())
}

async fn download(registry: &Registry, layer: OciDescriptor) -> Result<Option<Signature>> {
    let is_bundle = layer.media_type.starts_with(BUNDLE);
    let size = usize::try_from(layer.size).unwrap_or(usize::MAX);
    // A larger bundle is an attestation, such as a bill of materials.
    if size > MAX_SIGNATURE_BYTES || !(is_bundle || layer.media_type == SIMPLE_SIGNING) {
        return Ok(None);
    }
    let content = registry.blob(&Layer::new(&layer.digest, size)?).await?;
    let text = String::from_utf8_lossy(&content).into_owned();
    let annotation = (layer.annotations).and_then(|mut all| all.remove(SIGNATURE_ANNOTATION));
    Ok(Some(match is_bundle {
        true => Signature::Bundle(text),
        false => Signature::SimpleSigning {
            payload: text,
            signature: annotation.unwrap_or_default(),
        },
    }))
}
