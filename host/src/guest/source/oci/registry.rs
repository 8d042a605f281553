//! A session with one repository of a registry.

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use http::HeaderValue;
use http::header::{ACCEPT, CONTENT_LENGTH};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_MEDIA_TYPE, ImageIndexEntry, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

pub use oci_client::RegistryOperation as Access;

use super::artifact::{Layer, digest};
use super::transport::{Transport, has_untrusted_certificate, is_loopback};
use super::{RegistryArgs, challenge, credentials};
use crate::model::text::quoted;
use crate::os::sync::blocking;

const MAX_MANIFEST_BYTES: usize = 4 << 20;
const MANIFEST_TYPES: &[&str] = &[
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
];

/// One repository, as one login reaches it.
#[derive(Clone)]
pub struct Registry {
    client: Client,
    transport: Transport,
    reference: Reference,
    auth: RegistryAuth,
    access: Access,
}

impl Registry {
    /// Tries `first` with each login that matches, as the kubelet does, and keeps the session in
    /// which it succeeds. If none does, the error is that of the most specific login.
    pub async fn open<T, F: Future<Output = Result<T>>>(
        reference: &Reference,
        args: &RegistryArgs,
        access: Access,
        first: impl Fn(Self) -> F,
    ) -> Result<(Self, T)> {
        let host = reference.registry();
        let mut logins = credentials::find(args.registry_config.as_deref(), reference)
            .await?
            .into_iter();
        let mut transport = Transport::to(host, args).await?;
        let (mut login, mut refusal) = (logins.next(), None);
        loop {
            let registry = Self {
                client: transport.oci_client(access).await?,
                transport: transport.clone(),
                reference: reference.clone(),
                auth: (login.as_ref()).map_or(RegistryAuth::Anonymous, |login| login.auth.clone()),
                access,
            };
            let attempt = async {
                (registry.client.auth(reference, &registry.auth, access)).await?;
                first(registry.clone()).await
            };
            let error = match attempt.await {
                Ok(result) => return Ok((registry, result)),
                Err(error) => error,
            };
            if has_untrusted_certificate(&error) {
                return Err(error.context(match args.registry_ca {
                    Some(_) => "the registry's certificate is not trusted, even with --registry-ca",
                    None => "the registry's certificate is not trusted (--registry-ca adds a CA)",
                }));
            }
            let is_unreachable = matches!(error.downcast_ref(), Some(Failure::RequestError(_)));
            if is_unreachable && !transport.is_plain && is_loopback(host) {
                transport.is_plain = true;
                continue;
            }
            if is_outage(&error) {
                return Err(error);
            }
            let key = login.as_ref().map(|login| login.key.as_str());
            let first_error = refusal.unwrap_or_else(|| with_login_hint(error, key, args));
            login = logins.next();
            if login.is_none() {
                return Err(first_error);
            }
            refusal = Some(first_error);
        }
    }

    /// The manifest, which matches the reference's digest if there is one.
    pub async fn manifest(&self, reference: &Reference) -> Result<Vec<u8>> {
        let pull = || (self.client).pull_manifest_raw(reference, &self.auth, MANIFEST_TYPES);
        let (manifest, _) = self.logging_in(pull).await?;
        ensure!(
            manifest.len() <= MAX_MANIFEST_BYTES,
            "the manifest is larger than 4 MiB"
        );
        ensure!(
            (reference.digest()).is_none_or(|pin| pin == digest(&manifest)),
            "the manifest does not match the reference's digest"
        );
        Ok(manifest.into())
    }

    /// What refers to the manifest with `subject`'s digest. The registry need not have the referrers API.
    pub async fn referrers(&self, subject: &Reference) -> Result<Vec<ImageIndexEntry>> {
        let list = || self.client.pull_referrers(subject, None);
        Ok(self.logging_in(list).await?.manifests)
    }

    /// The layer's content, which matches its digest. URLs in the manifest are never followed.
    pub async fn blob(&self, layer: &Layer) -> Result<Vec<u8>> {
        let pull = || (self.client).pull_blob_stream(&self.reference, layer.digest.as_str());
        let mut chunks = self.logging_in(pull).await?.stream;
        let mut blob = Vec::new();
        while let Some(chunk) = (chunks.try_next().await).context("cannot read the layer")? {
            ensure!(
                blob.len() + chunk.len() <= layer.size,
                "the layer is larger than the {} bytes that its manifest states",
                layer.size
            );
            blob.extend_from_slice(&chunk);
        }
        let expected = layer.digest.clone();
        blocking(move || {
            ensure!(
                digest(&blob) == expected,
                "the layer does not match its digest"
            );
            Ok(blob)
        })
        .await
    }

    /// Uploads the blobs, and then the manifest that makes them visible.
    pub async fn push(self, manifest: Bytes, blobs: [Bytes; 2]) -> Result<()> {
        for blob in blobs {
            let digest = digest(&blob);
            let push = || (self.client).push_blob(&self.reference, blob.clone(), &digest);
            self.logging_in(push).await?;
        }
        let push = || {
            let kind = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
            (self.client).push_manifest_raw(&self.reference, manifest.clone(), kind)
        };
        self.logging_in(push).await.map(drop)
    }

    /// Makes a request, and makes it once more if it met a challenge that could be answered.
    async fn logging_in<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let failure = match request().await {
            Ok(result) => return Ok(result),
            Err(failure) => failure,
        };
        let is_challenged = matches!(
            failure,
            Failure::UnauthorizedError { .. } | Failure::ServerError { code: 401, .. }
        );
        // A `registrytoken` is final: there is no login to trade for another.
        let can_answer = !matches!(self.auth, RegistryAuth::Bearer(_));
        if is_challenged && can_answer && self.answer_challenge().await? {
            return Ok(request().await?);
        }
        Err(failure.into())
    }

    /// The OCI client drops a refusal's headers, so this provokes another refusal to read them.
    async fn answer_challenge(&self) -> Result<bool> {
        let (reference, client) = (&self.reference, self.transport.login_client().await?);
        let (host, repository) = (reference.resolve_registry(), reference.repository());
        let base = format!("{}://{host}/v2/{repository}", self.transport.scheme());
        let (probe, actions) = match self.access {
            Access::Pull => {
                let name = reference.digest().or(reference.tag()).unwrap_or("latest");
                let probe = client.get(format!("{base}/manifests/{name}"));
                (probe.header(ACCEPT, MANIFEST_TYPES.join(", ")), "pull")
            }
            Access::Push => {
                let probe = client.post(format!("{base}/blobs/uploads/"));
                (probe.header(CONTENT_LENGTH, 0), "pull,push")
            }
        };
        let refusal = probe.send().await.map_err(Failure::from)?;
        let scope = format!("repository:{repository}:{actions}");
        let Some(token) = challenge::answer(&client, &refusal, &self.auth, &scope).await? else {
            return Ok(false);
        };
        (self.client.tokens.insert(reference, self.access, token)).await;
        Ok(true)
    }
}

/// Whether the registry could not answer, as opposed to answering no.
pub fn is_outage(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Failure::RequestError(_)) => true,
        Some(Failure::ServerError { code, .. }) => *code >= 500 || *code == 429,
        Some(Failure::RegistryError { envelope, .. }) => {
            (envelope.errors.iter()).any(|error| error.code == OciErrorCode::Toomanyrequests)
        }
        _ => false,
    }
}

/// Whether the registry answered that it has no such manifest.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    use OciErrorCode::{ManifestUnknown, NameUnknown, NotFound};
    match error.downcast_ref() {
        Some(Failure::ServerError { code, .. }) => *code == 404,
        Some(Failure::RegistryError { envelope, .. }) => (envelope.errors.iter())
            .any(|error| matches!(error.code, ManifestUnknown | NameUnknown | NotFound)),
        _ => false,
    }
}

/// Says what the registry lacks, if `error` is its answer that it has no manifest for `reference`.
pub fn explain_missing(error: anyhow::Error, reference: &Reference) -> anyhow::Error {
    if !is_not_found(&error) {
        return error;
    }
    let repository = reference.repository();
    let lacks_repository = match error.downcast_ref() {
        Some(Failure::RegistryError { envelope, .. }) => {
            (envelope.errors.iter()).any(|error| error.code == OciErrorCode::NameUnknown)
        }
        _ => false,
    };
    match reference.digest() {
        _ if lacks_repository => anyhow!("the registry has no repository {repository}"),
        Some(_) => anyhow!("the registry has nothing with this digest in {repository}"),
        None => anyhow!(
            "the registry has no tag {} in {repository}; check the name, or publish it with `wasdra push`",
            quoted(reference.tag().unwrap_or("latest"))
        ),
    }
}

/// Rewords the OCI client's account of a refusal, which may hold a whole web page. The result
/// is only text, so this must come after [`is_outage`] and [`is_not_found`].
pub fn explain_refusal(error: anyhow::Error) -> anyhow::Error {
    let causes = error
        .chain()
        .map(|cause| match cause.downcast_ref::<Failure>() {
            Some(Failure::ServerError { code, message, .. }) => match message.trim() {
                body if body.is_empty() || body.starts_with('<') => {
                    format!("the registry answered with HTTP status {code}")
                }
                body => format!(
                    "the registry answered with HTTP status {code}: {}",
                    quoted(body)
                ),
            },
            Some(Failure::RegistryError { envelope, .. }) => {
                let said: Vec<_> = (envelope.errors.iter())
                    .map(|error| quoted(&error.message))
                    .collect();
                format!("the registry answered {}", said.join(" and "))
            }
            _ => cause.to_string(),
        });
    let causes: Vec<String> = causes.collect();
    anyhow::Error::msg(causes.join(": "))
}

/// `key` names the login that was tried.
fn with_login_hint(error: anyhow::Error, key: Option<&str>, args: &RegistryArgs) -> anyhow::Error {
    let is_refusal = match error.downcast_ref() {
        Some(Failure::UnauthorizedError { .. } | Failure::AuthenticationFailure(_)) => true,
        Some(Failure::ServerError { code, .. }) => matches!(code, 401 | 403),
        Some(Failure::RegistryError { envelope, .. }) => {
            (envelope.errors.iter()).any(|error| error.code == OciErrorCode::Denied)
        }
        _ => false,
    };
    match key {
        _ if !is_refusal => error,
        Some(key) => error.context(format!(
            "access is refused to the login for {}",
            quoted(key)
        )),
        None if args.registry_config.is_some() => error.context(
            "access is refused, and no login matches this repository in the --registry-config file",
        ),
        None => error.context(
            "access is refused, and no login matches this repository \
             (log in with Docker, or give --registry-config)",
        ),
    }
}
