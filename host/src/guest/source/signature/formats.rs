//! The forms in which cosign writes a signature, and what each of them covers.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Keys, Verified};
use crate::guest::source::oci::artifact::{digest, module_layer};

/// The predicate of a statement that is a signature, and not some other attestation.
pub const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const SIMPLE_SIGNING_TYPE: &str = "cosign container image signature";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Signature {
    /// A signature of the module's bytes, in base64.
    Blob(String),
    /// A JSON payload that names a manifest, with its signature in base64.
    SimpleSigning { payload: String, signature: String },
    /// The JSON text of a bundle.
    Bundle(String),
}

/// Certificates and proofs of a transparency log are passed over, since only the key counts.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundle {
    dsse_envelope: Option<Envelope>,
    message_signature: Option<MessageSignature>,
    /// In the bundle of cosign 2's `sign-blob`.
    base64_signature: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: String,
    payload_type: String,
    /// A bundle's envelope has exactly one.
    signatures: [MessageSignature; 1],
}

#[derive(Deserialize)]
struct MessageSignature {
    #[serde(alias = "sig")]
    signature: String,
}

impl Signature {
    /// Takes the text of a file that `cosign sign-blob` wrote.
    pub fn detached(text: &str) -> Self {
        match text.starts_with('{') {
            true => Self::Bundle(text.into()),
            false => Self::Blob(text.into()),
        }
    }

    /// A signed payload is read only after its signature has passed.
    pub(super) fn verify(
        &self,
        keys: &Keys,
        module: &[u8],
        manifest: Option<&str>,
    ) -> Result<Verified> {
        match self {
            Self::Blob(signature) => check(keys, "blob", module, signature),
            Self::SimpleSigning { payload, signature } => {
                let verified = check(keys, "simple-signing", payload.as_bytes(), signature)?;
                let payload: Value = serde_json::from_str(payload).context("one is malformed")?;
                let critical = &payload["critical"];
                ensure!(
                    critical["type"] == SIMPLE_SIGNING_TYPE,
                    "one signs something other than an artifact"
                );
                let signed = critical["image"]["docker-manifest-digest"].as_str();
                require_module(signed.unwrap_or_default(), manifest, module).map(|()| verified)
            }
            Self::Bundle(text) => {
                let bundle: Bundle = serde_json::from_str(text)
                    .ok()
                    .context("one is not a Sigstore bundle")?;
                let of_blob = (bundle.message_signature.map(|inner| inner.signature))
                    .or(bundle.base64_signature);
                match (bundle.dsse_envelope, of_blob) {
                    (Some(envelope), _) => envelope.verify(keys, module, manifest),
                    (None, Some(signature)) => check(keys, "blob", module, &signature),
                    (None, None) => bail!("one is a bundle that holds no signature"),
                }
            }
        }
    }
}

impl Envelope {
    fn verify(&self, keys: &Keys, module: &[u8], manifest: Option<&str>) -> Result<Verified> {
        let (kind, payload) = (&self.payload_type, decode(&self.payload)?);
        // DSSE signs this "pre-authentication encoding" of the type and the payload.
        let head = format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len());
        let message = [head.as_bytes(), &payload].concat();
        let verified = check(keys, "bundle", &message, &self.signatures[0].signature)?;

        let statement: Value = serde_json::from_slice(&payload).context("one is malformed")?;
        ensure!(
            kind == STATEMENT_TYPE && statement["predicateType"] == SIGN_PREDICATE,
            "one is an attestation, which does not count as a signature"
        );
        let signed = statement["subject"][0]["digest"]["sha256"].as_str();
        let signed = format!("sha256:{}", signed.unwrap_or_default());
        require_module(&signed, manifest, module).map(|()| verified)
    }
}

fn check(keys: &Keys, format: &'static str, message: &[u8], signature: &str) -> Result<Verified> {
    let key = keys.file_that_signed(message, &decode(signature)?);
    let key = key.context("one was made with another key, or for other content")?;
    Ok(Verified {
        key: key.into(),
        format,
    })
}

/// Follows the chain from the digest that was signed, through the manifest, to the module.
fn require_module(signed: &str, manifest: Option<&str>, module: &[u8]) -> Result<()> {
    let manifest = manifest.context("one is for an artifact in a registry, and not for a file")?;
    ensure!(
        signed == digest(manifest.as_bytes())
            && module_layer(manifest.as_bytes(), usize::MAX)?.digest == digest(module),
        "one is for another module"
    );
    Ok(())
}

fn decode(text: &str) -> Result<Vec<u8>> {
    let decoded = BASE64_STANDARD.decode(text).ok();
    decoded.context("one is not in base64")
}
