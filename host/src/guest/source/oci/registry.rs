//! A connection to one repository of a registry.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::TryStreamExt;
use http::HeaderValue;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use oci_client::RegistryOperation as Access;

use super::artifact::{Artifact, Layer, digest};
use super::{RegistryArgs, credentials};
use crate::os::sync::blocking;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const PULL_SILENCE: Duration = Duration::from_secs(20);
const MAX_MANIFEST_BYTES: usize = 4 << 20;

pub struct Registry {
    client: Client,
    reference: Reference,
    login: RegistryAuth,
}

impl Registry {
    /// Connects over TLS, unless a flag says otherwise or a registry on loopback does not speak it.
    pub async fn connect(
        reference: Reference,
        args: &RegistryArgs,
        access: Access,
    ) -> Result<Self> {
        let host = reference.registry();
        let login = credentials::find(args.registry_config.as_deref(), host).await?;
        let roots = match &args.registry_ca {
            Some(file) => read_roots(file)
                .await
                .with_context(|| format!("cannot use --registry-ca {}", file.display()))?,
            None => Vec::new(),
        };
        let log_in = async |protocol| {
            let client = client(protocol, roots.clone(), access).await?;
            let token = client.auth(&reference, &login, access).await;
            token.map(|_| client).map_err(with_login_hint)
        };
        let client = if args.registry_plain_http.iter().any(|plain| plain == host) {
            log_in(ClientProtocol::Http).await?
        } else {
            match log_in(ClientProtocol::Https).await {
                Err(error)
                    if is_loopback(host)
                        && is_outage(&error)
                        && !has_untrusted_certificate(&error) =>
                {
                    log_in(ClientProtocol::Http).await?
                }
                Err(error) if has_untrusted_certificate(&error) => {
                    return Err(error.context(
                        "the registry's certificate is not trusted (--registry-ca adds a CA)",
                    ));
                }
                result => result?,
            }
        };
        Ok(Self {
            client,
            reference,
            login,
        })
    }

    /// The manifest, which matches the reference's digest if there is one.
    pub async fn manifest(&self) -> Result<Vec<u8>> {
        let accepted = [
            OCI_IMAGE_MEDIA_TYPE,
            IMAGE_MANIFEST_MEDIA_TYPE,
            OCI_IMAGE_INDEX_MEDIA_TYPE,
        ];
        let pull = (self.client).pull_manifest_raw(&self.reference, &self.login, &accepted);
        let (manifest, _) = pull.await.map_err(with_login_hint)?;
        ensure!(
            manifest.len() <= MAX_MANIFEST_BYTES,
            "the manifest is larger than 4 MiB"
        );
        ensure!(
            (self.reference.digest()).is_none_or(|pin| pin == digest(&manifest)),
            "the manifest does not match the reference's digest"
        );
        Ok(manifest.into())
    }

    /// The layer's content, which matches its digest. URLs in the manifest are never followed.
    pub async fn blob(&self, layer: &Layer) -> Result<Vec<u8>> {
        let pull = (self.client).pull_blob_stream(&self.reference, layer.digest.as_str());
        let mut chunks = pull.await.map_err(with_login_hint)?.stream;
        let mut blob = Vec::new();
        while let Some(chunk) = (chunks.try_next().await).context("cannot read the module")? {
            ensure!(
                blob.len() + chunk.len() <= layer.size,
                "the module is larger than the {} bytes that its manifest states",
                layer.size
            );
            blob.extend_from_slice(&chunk);
        }
        let expected = layer.digest.clone();
        blocking(move || {
            ensure!(
                digest(&blob) == expected,
                "the module does not match its digest"
            );
            Ok(blob)
        })
        .await
    }

    /// Uploads the blobs, and then the manifest that makes them visible.
    pub async fn push(&self, artifact: Artifact, config: Vec<u8>) -> Result<()> {
        for blob in [artifact.module, config] {
            let digest = digest(&blob);
            let push = self.client.push_blob(&self.reference, blob, &digest);
            push.await.map_err(with_login_hint)?;
        }
        let kind = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        let push = (self.client).push_manifest_raw(&self.reference, artifact.manifest, kind);
        push.await.map_err(with_login_hint)?;
        Ok(())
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

fn has_untrusted_certificate(error: &anyhow::Error) -> bool {
    error.chain().any(|mut cause| {
        // An I/O error leaves the error that it wraps out of the chain.
        while let Some(inner) = cause.downcast_ref().and_then(io::Error::get_ref) {
            cause = inner;
        }
        matches!(
            cause.downcast_ref(),
            Some(rustls::Error::InvalidCertificate(_))
        )
    })
}

fn with_login_hint(failure: Failure) -> anyhow::Error {
    let refused = matches!(
        failure,
        Failure::UnauthorizedError { .. }
            | Failure::AuthenticationFailure(_)
            | Failure::ServerError {
                code: 401 | 403,
                ..
            }
    );
    let error = anyhow::Error::new(failure);
    if refused {
        return error.context("access is refused (log in with Docker, or give --registry-config)");
    }
    error
}

async fn client(
    protocol: ClientProtocol,
    roots: Vec<Certificate>,
    access: Access,
) -> Result<Client> {
    #[allow(deprecated, reason = "the Kubernetes client uses ring too")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if a provider is installed already.
    provider.install_default().ok();
    // Building a client reads the system's roots from disk.
    let build = tokio::task::spawn_blocking(move || {
        Client::try_from(ClientConfig {
            protocol,
            extra_root_certificates: roots,
            use_monolithic_push: true,
            connect_timeout: Some(CONNECT_TIME),
            read_timeout: matches!(access, Access::Pull).then_some(PULL_SILENCE),
            user_agent: concat!("wasdra/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        })
    });
    let failure = "cannot set up TLS (install the system's CA roots, or set SSL_CERT_FILE)";
    // Not kept as a `Failure`, which would pass for an outage.
    (build.await.context(failure)?).map_err(|error| anyhow!("{failure}: {error}"))
}

async fn read_roots(file: &Path) -> Result<Vec<Certificate>> {
    let pem = credentials::read_small(file).await?;
    let roots = CertificateDer::pem_slice_iter(&pem)
        .map(|der| {
            Ok(Certificate {
                encoding: CertificateEncoding::Der,
                data: der?.to_vec(),
            })
        })
        .collect::<Result<Vec<_>>>()?;
    ensure!(!roots.is_empty(), "it holds no PEM certificate");
    Ok(roots)
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_fall_back_to_plain_http() {
        for local in ["localhost", "localhost:5000", "127.0.0.1:5000"] {
            assert!(is_loopback(local), "{local}");
        }
        for remote in [
            "localhost.example.com",
            "127.0.0.1.example.com:1",
            "192.0.2.1",
        ] {
            assert!(!is_loopback(remote), "{remote}");
        }
    }
}
