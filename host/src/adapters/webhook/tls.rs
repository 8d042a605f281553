//! The webhook's serving certificate, which may be renewed while it runs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::model::document::read_limited;
use crate::observe::problems::Problems;
use crate::os::sync::{blocking, lock};

const MAX_FILE_BYTES: usize = 1 << 20;
const POLL: Duration = Duration::from_secs(5);

/// A certificate chain and its key, as their files last held them.
pub struct Certificate {
    files: [PathBuf; 2],
    current: Mutex<TlsAcceptor>,
}

impl Certificate {
    pub async fn read(chain: PathBuf, key: PathBuf) -> Result<Self> {
        let files = [chain, key];
        let current = Mutex::new(read(files.clone()).await?);
        Ok(Self { files, current })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        lock(&self.current).clone()
    }

    /// Reads the files again and again. While they are bad, the last good pair serves.
    pub async fn keep_current(&self, problems: &Problems) {
        loop {
            tokio::time::sleep(POLL).await;
            let renewed = read(self.files.clone()).await;
            if let Some(renewed) = problems.track("CertificateInvalid", "", renewed) {
                *lock(&self.current) = renewed;
            }
        }
    }
}

async fn read([chain, key]: [PathBuf; 2]) -> Result<TlsAcceptor> {
    blocking(move || {
        acceptor(&chain, &key).with_context(|| {
            let (chain, key) = (chain.display(), key.display());
            format!("cannot use --tls-cert {chain} with --tls-key {key}")
        })
    })
    .await
}

fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&read_limited(chain, MAX_FILE_BYTES)?)
        .collect::<Result<_, _>>()
        .context("the certificate's PEM text is damaged")?;
    ensure!(!chain.is_empty(), "the first holds no PEM certificate");
    let key = PrivateKeyDer::from_pem_slice(&read_limited(key, MAX_FILE_BYTES)?)
        .ok()
        .context("the second holds no PEM private key")?;
    #[allow(deprecated, reason = "the Kubernetes client uses ring too")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}
