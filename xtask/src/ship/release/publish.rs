//! Pushes a release to a registry, and signs it there.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use wasdra_harness::command::CommandExt;
use wasdra_harness::cosign::Cosign;
use wasdra_harness::packages::conda;

use super::{CHECKSUMS, Release, VERSION};
use crate::ship::architecture::Architecture;
use crate::ship::manifest::helm;

const CHECKSUMS_SIGNATURE: &str = "SHA256SUMS.sigstore.json";
const FILES_TYPE: &str = "application/vnd.wasdra.release.v1";

#[derive(clap::Args)]
pub struct Destination {
    /// Push to the repositories under this prefix, such as registry.example.com/team
    #[arg(long, value_name = "PREFIX", requires = "key")]
    registry: Option<String>,
    /// The private key to sign with, as `cosign sign --key` takes it. COSIGN_PASSWORD unlocks a file
    #[arg(long, requires = "registry")]
    key: Option<String>,
    /// Reach the registry without TLS
    #[arg(long, requires = "registry")]
    plain_http: bool,
}

pub struct Publisher {
    prefix: String,
    key: String,
    plain_http: bool,
    cosign: PathBuf,
    oras: PathBuf,
}

impl Publisher {
    /// Installs the tools and tries the key, if there is a registry to push to.
    pub fn new(destination: &Destination) -> Result<Option<Self>> {
        let (Some(prefix), Some(key)) = (&destination.registry, &destination.key) else {
            return Ok(None);
        };
        ensure!(
            !prefix.contains("://"),
            "--registry takes no scheme: write it like registry.example.com/team"
        );
        let publisher = Self {
            prefix: prefix.trim_end_matches('/').to_owned(),
            key: key.clone(),
            plain_http: destination.plain_http,
            cosign: Cosign::V3.program()?,
            oras: conda("oras", &["oras=1.2"])?.join("bin/oras"),
        };
        let mut public_key = Command::new(&publisher.cosign);
        public_key.args(["public-key", "--key", key]);
        (public_key.stdout(Stdio::null()).run()).context("cosign cannot use --key")?;
        Ok(Some(publisher))
    }

    pub fn image_repository(&self) -> String {
        format!("{}/wasdra", self.prefix)
    }

    /// The chart goes last, so that nobody can install it before its image is there.
    pub fn publish(&self, release: &Release) -> Result<()> {
        self.push_files(release)?;
        self.push_image(release)?;
        self.push_chart(release)
    }

    fn push_files(&self, release: &Release) -> Result<()> {
        let mut sign = self.signer("sign-blob");
        sign.arg("--bundle").arg(release.path(CHECKSUMS_SIGNATURE));
        sign.arg(release.path(CHECKSUMS)).run()?;

        let repository = format!("{}/wasdra-files", self.prefix);
        let mut push = Command::new(&self.oras);
        push.arg("push")
            .args(self.plain_http.then_some("--plain-http"));
        push.current_dir(&release.folder);
        push.args(["--artifact-type", FILES_TYPE, &tagged(&repository)]);
        push.args(Architecture::ALL.map(Release::binary));
        push.args([&Release::bill(), CHECKSUMS, CHECKSUMS_SIGNATURE]);
        self.sign(&repository, &push.read()?)
    }

    fn push_image(&self, release: &Release) -> Result<()> {
        let repository = self.image_repository();
        let mut copy = Command::new(&self.oras);
        copy.current_dir(&release.folder);
        copy.args(["copy", "--from-oci-layout"]);
        copy.args(self.plain_http.then_some("--to-plain-http"));
        copy.args([tagged(&Release::image()), tagged(&repository)]);
        self.sign(&repository, &copy.read()?)
    }

    fn push_chart(&self, release: &Release) -> Result<()> {
        let mut push = Command::new(helm()?);
        push.arg("push").arg(release.path(&Release::chart()));
        push.arg(format!("oci://{}/charts", self.prefix));
        push.args(self.plain_http.then_some("--plain-http"));
        // Helm's versions differ in which stream gets the digest.
        let output = push.output().context("cannot start helm")?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "`{}` failed: {said}", push.line());
        self.sign(&format!("{}/charts/wasdra", self.prefix), &said)
    }

    /// Signs the digest that a push reported. A tag could have been moved since then.
    fn sign(&self, repository: &str, push_output: &str) -> Result<()> {
        let digest = (push_output.lines().rev()).find_map(|line| line.strip_prefix("Digest: "));
        let digest = digest.with_context(|| format!("the push to {repository} named no digest"))?;
        let mut sign = self.signer("sign");
        sign.args(self.plain_http.then_some("--allow-http-registry"));
        sign.arg("--recursive");
        sign.arg(format!("{repository}@{digest}")).run()?;
        eprintln!("pushed and signed {}@{digest}", tagged(repository));
        Ok(())
    }

    fn signer(&self, verb: &str) -> Command {
        let mut cosign = Command::new(&self.cosign);
        cosign.args([verb, "--key", &self.key]);
        cosign.args(Cosign::OFFLINE).stdout(Stdio::null());
        cosign
    }
}

fn tagged(name: &str) -> String {
    format!("{name}:{VERSION}")
}
