//! The reference registry on a loopback port of its own, and oras.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use wasdra::internal::model::Digest;
use wasdra_harness::packages::{conda, on_path};
use wasdra_harness::registry::Registry as Server;

use crate::support::host::{succeed, wasdra};

pub const LOGIN: (&str, &str) = ("author", "letmein");
/// [`LOGIN`] as bcrypt.
const HTPASSWD: &str = "author:$2y$04$abcdefghijklmnopqrstuuPT0cs.zGMMB9aUG3xKmxLeI//6s0m5C";

/// Makes `tls.crt` and `tls.key` for 127.0.0.1, from a new CA in `ca.crt`.
pub fn make_certificates(folder: &Path) {
    let certificate = |args: &str| {
        let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let args = common.split(' ').chain(args.split_whitespace());
        succeed(Command::new("openssl").current_dir(folder).args(args));
    };
    certificate("-subj /CN=ca -keyout ca.key -out ca.crt");
    certificate(
        "-subj /CN=server -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    );
}

pub struct Registry(Server);

impl Registry {
    /// Without TLS or logins.
    pub fn open() -> Self {
        Self(Server::start().unwrap())
    }

    /// With a certificate from the CA in `ca.crt`, and open only to [`LOGIN`].
    pub fn private() -> Self {
        let folder = tempfile::tempdir().unwrap();
        make_certificates(folder.path());
        fs::write(folder.path().join("htpasswd"), HTPASSWD).unwrap();
        let settings = [
            ("REGISTRY_HTTP_TLS_CERTIFICATE", "tls.crt"),
            ("REGISTRY_HTTP_TLS_KEY", "tls.key"),
            ("REGISTRY_AUTH_HTPASSWD_REALM", "test"),
            ("REGISTRY_AUTH_HTPASSWD_PATH", "htpasswd"),
        ];
        Self(Server::start_in(folder, &settings).unwrap())
    }

    /// Where the registry stores `content`.
    pub fn blob(&self, content: &[u8]) -> PathBuf {
        let digest = Digest::of(content).to_string();
        let blobs = self.path("storage/docker/registry/v2/blobs/sha256");
        blobs.join(&digest[..2]).join(digest).join("data")
    }

    /// `wasdra push`, which takes Docker's config from this registry's folder.
    pub fn push(&self, module: impl AsRef<Path>, name: &str) -> Command {
        let mut command = wasdra();
        command.env("DOCKER_CONFIG", self.path(""));
        command.arg("push").arg(module.as_ref());
        command.arg(format!("oci://{}", self.reference(name)));
        command
    }

    pub fn oras(&self, args: &[&str]) -> String {
        let program =
            on_path("oras").unwrap_or_else(|| conda("oras", &["oras"]).unwrap().join("bin/oras"));
        let mut command = Command::new(program);
        command.current_dir(self.path(""));
        command.env("DOCKER_CONFIG", self.path(""));
        succeed(command.args(args).arg("--plain-http"))
    }
}

impl Deref for Registry {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl DerefMut for Registry {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.0
    }
}
