//! The reference registry on a loopback port of its own, and oras.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use serde_json::json;
use tempfile::TempDir;
use wasdra::internal::model::Digest;
use wasdra_harness::packages::{conda, debian, on_path};

use crate::support::host::{succeed, wait_for, wasdra};

pub const LOGIN: (&str, &str) = ("author", "letmein");
/// [`LOGIN`] as bcrypt.
const HTPASSWD: &str = "author:$2y$04$abcdefghijklmnopqrstuuPT0cs.zGMMB9aUG3xKmxLeI//6s0m5C";

pub struct Registry {
    /// `127.0.0.1:PORT`.
    pub host: String,
    folder: TempDir,
    process: Child,
}

impl Registry {
    /// Without TLS or logins.
    pub fn open() -> Self {
        Self::start(tempfile::tempdir().unwrap(), &[])
    }

    /// With a certificate from the CA in `ca.crt`, and open only to [`LOGIN`].
    pub fn private() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certificate = |args: &str| {
            let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
            let args = common.split(' ').chain(args.split_whitespace());
            succeed(Command::new("openssl").current_dir(&folder).args(args));
        };
        certificate("-subj /CN=ca -keyout ca.key -out ca.crt");
        certificate(
            "-subj /CN=registry -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
        );
        fs::write(folder.path().join("htpasswd"), HTPASSWD).unwrap();
        let settings = [
            ("REGISTRY_HTTP_TLS_CERTIFICATE", "tls.crt"),
            ("REGISTRY_HTTP_TLS_KEY", "tls.key"),
            ("REGISTRY_AUTH_HTPASSWD_REALM", "test"),
            ("REGISTRY_AUTH_HTPASSWD_PATH", "htpasswd"),
        ];
        Self::start(folder, &settings)
    }

    fn start(folder: TempDir, settings: &[(&str, &str)]) -> Self {
        let program = on_path("docker-registry").unwrap_or_else(|| {
            let prefix = debian("registry", &["docker-registry"]).unwrap();
            prefix.join("usr/bin/docker-registry")
        });
        let config = json!({
            "version": "0.1",
            "http": {"addr": "127.0.0.1:0"},
            "storage": {
                "filesystem": {"rootdirectory": folder.path().join("storage")},
                "delete": {"enabled": true},
            },
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let log = folder.path().join("log");
        let process = Command::new(program)
            .current_dir(&folder)
            .args(["serve", "config.yml"])
            .envs(settings.iter().copied())
            .stdout(File::create(folder.path().join("requests")).unwrap())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let mut registry = Self {
            host: String::new(),
            folder,
            process,
        };
        registry.host = wait_for("the registry's port", || {
            let log = fs::read_to_string(&log).unwrap();
            let (_, rest) = log.split_once("listening on ")?;
            Some(rest.split_once(['"', ','])?.0.to_owned())
        });
        registry
    }

    /// `HOST/name`.
    pub fn reference(&self, name: &str) -> String {
        format!("{}/{name}", self.host)
    }

    /// A place for a test's files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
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
        command.env("DOCKER_CONFIG", self.folder.path());
        command.arg("push").arg(module.as_ref());
        command.arg(format!("oci://{}", self.reference(name)));
        command
    }

    pub fn oras(&self, args: &[&str]) -> String {
        let program =
            on_path("oras").unwrap_or_else(|| conda("oras", &["oras"]).unwrap().join("bin/oras"));
        let mut command = Command::new(program);
        command.current_dir(&self.folder);
        command.env("DOCKER_CONFIG", self.folder.path());
        succeed(command.args(args).arg("--plain-http"))
    }

    pub fn stop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop();
    }
}
