//! Somebody who signs modules with real cosign.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use wasdra_harness::cosign::{Cosign, KeyPair};

use crate::ship::registry::Registry;
use crate::support::host::succeed;

pub struct Signer {
    pub keys: KeyPair,
    _folder: TempDir,
}

impl Signer {
    /// With the kind of key that cosign makes itself.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            keys: Cosign::V3.generate_key_pair(folder.path(), "team").unwrap(),
            _folder: folder,
        }
    }

    /// With a key that `openssl genpkey` makes from `options`.
    pub fn importing(options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut openssl = Command::new("openssl");
        openssl.args(["genpkey", "-out", "made.pem"]);
        succeed(openssl.args(options.split(' ')).current_dir(&folder));
        let mut import = Cosign::V3.command(folder.path()).unwrap();
        import.args([
            "import-key-pair",
            "--key",
            "made.pem",
            "--output-key-prefix",
            "team",
        ]);
        succeed(import.current_dir(&folder));
        Self {
            keys: KeyPair::at(&folder.path().join("team")),
            _folder: folder,
        }
    }

    /// The public key's file.
    pub fn key(&self) -> &str {
        self.keys.public.to_str().unwrap()
    }

    /// `cosign VERB`, for the artifact at an `oci://` reference.
    pub fn run(&self, cosign: Cosign, verb: &str, reference: &str, flags: &[&str]) {
        let mut command = cosign.signer(verb, &self.keys).unwrap();
        // cosign 2 asks for this before it uses referrers.
        command.env("COSIGN_EXPERIMENTAL", "1").args(flags);
        succeed(command.arg(reference.strip_prefix("oci://").unwrap()));
    }

    pub fn sign(&self, cosign: Cosign, reference: &str) {
        self.run(cosign, "sign", reference, &[]);
    }

    /// `cosign sign-blob`, which writes to the file's name with `ending` added.
    pub fn sign_file(&self, cosign: Cosign, file: impl AsRef<Path>, flag: &str, ending: &str) {
        let (file, mut command) = (
            file.as_ref(),
            cosign.signer("sign-blob", &self.keys).unwrap(),
        );
        succeed(
            command
                .arg(flag)
                .arg(file.with_added_extension(ending))
                .arg(file),
        );
    }
}

/// Pushes `module` as `name`, and gives the `oci://` reference that pins it.
pub fn push(registry: &Registry, module: &[u8], name: &str) -> String {
    let file = registry.path("guest.wasm");
    fs::write(&file, module).unwrap();
    succeed(&mut registry.push(file, name)).trim().to_owned()
}

/// The module with an empty custom section added, which changes its digest and nothing else.
pub fn altered(module: &[u8]) -> Vec<u8> {
    [module, b"\0\x02\x01x"].concat()
}
