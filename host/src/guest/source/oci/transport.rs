//! The HTTP clients for a registry: TLS, trusted roots and time limits.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use oci_client::RegistryOperation as Access;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{RegistryArgs, credentials};
use crate::os::sync::blocking;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const PULL_SILENCE: Duration = Duration::from_secs(20);
const USER_AGENT: &str = concat!("wasdra/", env!("CARGO_PKG_VERSION"));
const NO_TLS: &str = "cannot set up TLS (install the system's CA roots, or set SSL_CERT_FILE)";

/// How one registry is reached.
#[derive(Clone)]
pub struct Transport {
    pub is_plain: bool,
    roots: Vec<Certificate>,
}

impl Transport {
    pub async fn to(host: &str, args: &RegistryArgs) -> Result<Self> {
        #[allow(deprecated, reason = "the Kubernetes client uses ring too")]
        let provider = rustls::crypto::ring::default_provider();
        // It fails only if a provider is installed already.
        provider.install_default().ok();
        let roots = match &args.registry_ca {
            Some(file) => read_roots(file)
                .await
                .with_context(|| format!("cannot use --registry-ca {}", file.display()))?,
            None => Vec::new(),
        };
        let is_plain = args.registry_plain_http.iter().any(|plain| plain == host);
        Ok(Self { is_plain, roots })
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_plain { "http" } else { "https" }
    }

    pub async fn oci_client(&self, access: Access) -> Result<oci_client::Client> {
        let Self { is_plain, roots } = self.clone();
        // Building a client reads the system's roots from disk.
        blocking(move || {
            let client = oci_client::Client::try_from(ClientConfig {
                protocol: match is_plain {
                    true => ClientProtocol::Http,
                    false => ClientProtocol::Https,
                },
                extra_root_certificates: roots,
                use_monolithic_push: true,
                connect_timeout: Some(CONNECT_TIME),
                read_timeout: matches!(access, Access::Pull).then_some(PULL_SILENCE),
                user_agent: USER_AGENT,
                ..ClientConfig::default()
            });
            // Not kept as the client's own error, which would pass for an outage.
            client.map_err(|error| anyhow!("{NO_TLS}: {error}"))
        })
        .await
    }

    /// A client that follows no redirect, so that only the registry itself says where a login goes.
    pub async fn login_client(&self) -> Result<reqwest::Client> {
        let roots = self.roots.clone();
        blocking(move || {
            let roots = roots.iter().map(reqwest::Certificate::try_from);
            reqwest::Client::builder()
                .tls_certs_merge(roots.collect::<Result<Vec<_>, _>>()?)
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIME)
                .read_timeout(PULL_SILENCE)
                .user_agent(USER_AGENT)
                .build()
                .context(NO_TLS)
        })
        .await
    }
}

pub fn has_untrusted_certificate(error: &anyhow::Error) -> bool {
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

pub fn is_loopback(registry: &str) -> bool {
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
