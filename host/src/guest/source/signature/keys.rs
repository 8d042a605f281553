//! The public keys that an operator trusts.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use webpki::RawPublicKeyEntity;

use crate::model::document::read_limited;
use crate::model::text::one_line;

const MAX_FILE_BYTES: usize = 64 << 10;

/// cosign hashes with SHA-256, except that some of its commands take SHA-384 for a P-384 key.
/// With an Ed25519 key it signs by Ed25519ph, which ring lacks.
static ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 4] = [
    webpki::ring::ECDSA_P256_SHA256,
    webpki::ring::ECDSA_P384_SHA256,
    webpki::ring::ECDSA_P384_SHA384,
    webpki::ring::RSA_PKCS1_2048_8192_SHA256,
];

/// A set of keys, any of which may sign a module. With none, no signature is needed.
#[derive(Clone, Default)]
pub struct Keys(Arc<[Key]>);

struct Key {
    file: String,
    der: SubjectPublicKeyInfoDer<'static>,
}

impl Keys {
    /// Reads PEM files, each of which must hold at least one key. It blocks.
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut keys = Vec::new();
        for file in files {
            let bytes = read_limited(file, MAX_FILE_BYTES)?;
            let found = parse(&file.display().to_string(), &bytes);
            keys.extend(found.with_context(|| format!("cannot use the key {}", file.display()))?);
        }
        Ok(Self(keys.into()))
    }

    /// Takes PEM text that came from `origin`.
    pub fn from_pem(origin: &str, pem: &str) -> Result<Self> {
        Ok(Self(parse(origin, pem.as_bytes())?.into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The file of the key that made `signature` for `message`.
    pub(super) fn file_that_signed(&self, message: &[u8], signature: &[u8]) -> Option<&str> {
        let signed = |key: &&Key| key.attempts(message, signature).any(|tried| tried.is_ok());
        Some(&self.0.iter().find(signed)?.file)
    }
}

impl Key {
    /// An algorithm for another type of key fails before it reads the message.
    fn attempts(
        &self,
        message: &[u8],
        signature: &[u8],
    ) -> impl Iterator<Item = Result<(), webpki::Error>> {
        ALGORITHMS.iter().map(move |algorithm| {
            RawPublicKeyEntity::try_from(&self.der)?
                .verify_signature(*algorithm, message, signature)
        })
    }

    fn is_supported(&self) -> bool {
        (self.attempts(b"", b""))
            .any(|tried| tried == Err(webpki::Error::InvalidSignatureForPublicKey))
    }
}

fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Key>> {
    ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than 64 KiB");
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !text.contains("PRIVATE KEY-----"),
        "it holds a private key; give the public one, such as cosign.pub"
    );
    // A key that was pasted out of YAML is often indented.
    let lines: Vec<_> = text.split(['\n', '\r']).map(str::trim).collect();
    let pem = lines.join("\n");
    let mut keys = Vec::new();
    for der in SubjectPublicKeyInfoDer::pem_slice_iter(pem.as_bytes()) {
        let key = Key {
            file: one_line(file),
            der: der.map_err(|_| anyhow!("its PEM text is damaged or cut short"))?,
        };
        ensure!(
            key.is_supported(),
            "key {} in it is not an ECDSA P-256, ECDSA P-384 or RSA key",
            keys.len() + 1
        );
        keys.push(key);
    }
    ensure!(
        !keys.is_empty(),
        "it has no line -----BEGIN PUBLIC KEY-----; `cosign public-key` prints a key in that form"
    );
    ensure!(
        keys.len() == pem.matches("-----BEGIN").count(),
        "it holds something other than public keys, such as a certificate"
    );
    Ok(keys)
}
