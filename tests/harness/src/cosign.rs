//! Real cosign, run so that it contacts nothing but the registry that it is given.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::CommandExt;
use crate::packages::conda;

/// A release of cosign. By default, 2 stores a signature under a `.sig` tag, and 3 as a bundle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cosign {
    V2,
    V3,
}

/// The files of a key pair with an empty password.
pub struct KeyPair {
    pub private: PathBuf,
    pub public: PathBuf,
}

impl KeyPair {
    /// The pair that cosign writes for `--output-key-prefix`.
    pub fn at(prefix: &Path) -> Self {
        Self {
            private: prefix.with_added_extension("key"),
            public: prefix.with_added_extension("pub"),
        }
    }
}

impl Cosign {
    /// The program, which is installed on first use.
    pub fn program(self) -> Result<PathBuf> {
        let version = match self {
            Self::V2 => "2.6.0",
            Self::V3 => "3.0.4",
        };
        let package = format!("cosign={version}");
        Ok(conda(&format!("cosign-{version}"), &[&package])?.join("bin/cosign"))
    }

    /// The flags that keep `sign` and `sign-blob` from the transparency log and from TUF.
    pub const OFFLINE: [&str; 2] = ["--tlog-upload=false", "--use-signing-config=false"];

    /// The program with none of the caller's variables or logins. `home` takes any file of its own.
    pub fn command(self, home: &Path) -> Result<Command> {
        let mut command = Command::new(self.program()?);
        command.env_clear().env("COSIGN_PASSWORD", "");
        command.env("HOME", home).env("DOCKER_CONFIG", home);
        Ok(command)
    }

    /// Makes `folder/name.key` and `folder/name.pub`.
    pub fn generate_key_pair(self, folder: &Path, name: &str) -> Result<KeyPair> {
        let prefix = folder.join(name);
        let mut command = self.command(folder)?;
        command.args(["generate-key-pair", "--output-key-prefix"]);
        command.arg(&prefix).read()?;
        Ok(KeyPair::at(&prefix))
    }

    /// An offline `cosign sign` or `cosign sign-blob`. The caller adds what is to be signed.
    pub fn signer(self, verb: &str, key: &KeyPair) -> Result<Command> {
        let mut command = self.command(key.private.parent().unwrap_or(Path::new(".")))?;
        command.arg(verb).args(Self::OFFLINE);
        command.arg("--key").arg(&key.private);
        Ok(command)
    }
}
