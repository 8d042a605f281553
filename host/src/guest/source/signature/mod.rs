//! Checks cosign's signatures against public keys, with no network.
//!
//! A module carries its signatures wherever it goes, as cosign wrote them. So a cached or stored
//! copy is judged by today's keys, and never by a note that it once passed.

mod formats;
mod keys;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

pub use formats::{SIGN_PREDICATE, Signature};
pub use keys::Keys;

use super::{Module, ModuleRef, builtin};
use crate::model::document::read_limited;
use crate::os::sync::blocking;

/// Each may cost a hash of the whole module.
pub const MAX_SIGNATURES: usize = 64;
/// A bundle with a transparency log's proof takes about 10 KiB.
pub const MAX_SIGNATURE_BYTES: usize = 64 << 10;
/// What may follow a module's file name, in the name of its signature.
const FILE_ENDINGS: [&str; 3] = ["sig", "sigstore.json", "bundle"];

/// The signatures that came with a module. None of them has been checked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Signatures {
    /// A signature in a registry covers the manifest, which in turn names the module.
    pub manifest: Option<String>,
    pub list: Vec<Signature>,
}

/// A signature that is valid.
#[derive(Debug, Serialize)]
pub struct Verified {
    /// The file that holds the signer's key.
    pub key: String,
    pub format: &'static str,
}

impl Signatures {
    /// What `cosign sign-blob` wrote beside a module's file. It blocks.
    pub fn beside(module: &Path) -> Result<Self> {
        let mut list = Vec::new();
        for ending in FILE_ENDINGS {
            match read_detached(&module.with_added_extension(ending)) {
                Err(error) if is_absent(&error) => {}
                read => list.push(read?),
            }
        }
        Ok(Self {
            manifest: None,
            list,
        })
    }

    /// The signature in the file that `--signature` names, or else those beside a module's file.
    pub async fn for_command(module: &ModuleRef, named: Option<PathBuf>) -> Result<Self> {
        let module = module.clone();
        blocking(move || match (module, named) {
            (ModuleRef::Path(_) | ModuleRef::Stdin, Some(file)) => Ok(Self {
                manifest: None,
                list: vec![read_detached(&file)?],
            }),
            (other, Some(_)) => {
                bail!("--signature is for a file or standard input, not for {other}")
            }
            (ModuleRef::Path(module), None) => Self::beside(&module),
            (_, None) => Ok(Self::default()),
        })
        .await
    }
}

fn read_detached(file: &Path) -> Result<Signature> {
    let bytes = read_limited(file, MAX_SIGNATURE_BYTES)?;
    ensure!(
        bytes.len() <= MAX_SIGNATURE_BYTES,
        "{} is larger than 64 KiB, and so is no signature",
        file.display()
    );
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(Signature::detached(text.trim()))
}

fn is_absent(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<std::io::Error>())
        .is_some_and(|error| error.kind() == ErrorKind::NotFound)
}

impl Keys {
    /// Finds a signature that one of these keys made for these bytes. It blocks.
    pub fn signer(&self, module: &[u8], signatures: &Signatures) -> Result<Verified> {
        let Signatures { manifest, list } = signatures;
        ensure!(
            list.len() <= MAX_SIGNATURES,
            "it has more than {MAX_SIGNATURES} signatures"
        );
        let mut causes = Vec::new();
        for signature in list {
            match signature.verify(self, module, manifest.as_deref()) {
                Ok(verified) => return Ok(verified),
                Err(error) => causes.push(format!("{error:#}")),
            }
        }
        causes.sort();
        causes.dedup();
        Err(match manifest {
            _ if !causes.is_empty() => anyhow!("no signature is valid: {}", causes.join("; ")),
            Some(_) => anyhow!("it is not signed; sign it with `cosign sign --key`"),
            None => anyhow!(
                "it is not signed; sign a file with `cosign sign-blob --key KEY --bundle FILE.bundle FILE`"
            ),
        })
    }

    /// Like [`Self::signer`], with an error that names the module. It blocks.
    pub fn verify(&self, module: &Module) -> Result<Verified> {
        (self.signer(&module.bytes, &module.signatures))
            .map_err(|error| anyhow!("{} is refused: {error:#}", module.origin))
    }

    /// Gives the module back if it may run. A bundled guest is a part of this binary, and needs no
    /// signature.
    pub async fn admit(&self, module: Module) -> Result<Module> {
        if self.is_empty() || module.bundled {
            return Ok(module);
        }
        let keys = self.clone();
        blocking(move || keys.verify(&module).map(|_| module)).await
    }

    /// Gives a stored module its [`refusal`](Module::refusal), if it deserves one. It blocks.
    pub fn judge_stored(&self, module: Module) -> Module {
        let is_bundled = || {
            let name = module.origin.strip_prefix("builtin:");
            name.is_some_and(|name| builtin(name).is_ok_and(|own| own.digest == module.digest))
        };
        if self.is_empty() || is_bundled() {
            return module;
        }
        Module {
            refusal: self.verify(&module).err().map(|error| error.to_string()),
            ..module
        }
    }
}
