//! `cargo xtask image`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::{repository, target};

use super::architecture::Architecture;
use super::builder::Builder;

const NAME: &str = "localhost/wasdra:dev";
const EXTENDED_NAME: &str = "localhost/wasdra:extended";
const MAX_COMPRESSED_BYTES: usize = 18_000_000;
/// Where Debian, Fedora, SUSE and Alpine keep their CA roots.
const CA_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(clap::Args)]
pub struct Options {
    /// The folder for the archives [default: target]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Also build DIR/Containerfile, which may start from the image, into wasdra-extended-image.tar
    #[arg(long, value_name = "DIR")]
    extend: Option<PathBuf>,
    #[command(flatten)]
    ca_roots: CaRoots,
    /// Skip optimisation and the size limit, which saves the release build's minutes
    #[arg(long)]
    debug: bool,
}

#[derive(clap::Args)]
pub struct CaRoots {
    /// The CA roots for the image, as PEM [default: this machine's]
    #[arg(long, value_name = "FILE")]
    ca_roots: Option<PathBuf>,
}

impl CaRoots {
    fn file(&self) -> Result<&Path> {
        (self.ca_roots.as_deref())
            .or_else(|| CA_BUNDLES.iter().map(Path::new).find(|file| file.exists()))
            .context("found no CA roots on this machine: name a PEM file with --ca-roots")
    }
}

pub fn build(options: &Options) -> Result<()> {
    let architecture = Architecture::native()?;
    let into = options.into.clone().unwrap_or_else(target);
    fs::create_dir_all(&into)?;
    // Not under `into`: buildah refuses a long path for its state.
    let scratch = tempfile::tempdir()?;
    let builder = Builder::find(scratch.path())?;

    let context = scratch.path().join("context");
    gather(architecture, &options.ca_roots, options.debug, &context)?;
    let archive = into.join("wasdra-image.tar");
    builder.build(&containerfile(), &context, NAME, &archive)?;
    eprintln!("wrote {NAME} to {}", archive.display());
    if !options.debug {
        check_size(&archive)?;
    }

    if let Some(folder) = &options.extend {
        let archive = into.join("wasdra-extended-image.tar");
        builder.build(
            &folder.join("Containerfile"),
            folder,
            EXTENDED_NAME,
            &archive,
        )?;
        eprintln!("wrote {EXTENDED_NAME} to {}", archive.display());
    }
    Ok(())
}

pub fn containerfile() -> PathBuf {
    repository().join("deploy/Containerfile")
}

/// Puts what deploy/Containerfile copies into `context`. The binary is `context/wasdra`.
pub fn gather(
    architecture: Architecture,
    roots: &CaRoots,
    debug: bool,
    context: &Path,
) -> Result<()> {
    fs::create_dir(context)?;
    let roots = roots.file()?;
    fs::copy(roots, context.join("ca-certificates.crt"))
        .with_context(|| format!("cannot copy {}", roots.display()))?;
    fs::copy(repository().join("LICENSE"), context.join("LICENSE"))?;

    let binary = context.join("wasdra");
    architecture.link(debug, &binary)?;
    let mut precompile = architecture.command(&binary)?;
    // An emulated compiler is many times slower than the default limit expects.
    precompile.args(["precompile", "--max-compile-time=30m", "--into"]);
    precompile.arg(context.join("precompiled")).read()?;
    // Whatever the umask: the publisher is not root, and code that others can write is not loaded.
    Command::new("chmod")
        .args(["-R", "a+rX,go-w"])
        .arg(context)
        .run()
}

pub fn check_size(archive: &Path) -> Result<()> {
    // The archives of Docker and Podman hold uncompressed layers.
    let packed = Command::new("gzip").arg("--stdout").arg(archive).output();
    let packed = packed.context("cannot start gzip")?;
    ensure!(packed.status.success(), "gzip ended with {}", packed.status);
    let size = packed.stdout.len();
    eprintln!("compressed size: {:.1} MB", size as f64 / 1e6);
    ensure!(
        size <= MAX_COMPRESSED_BYTES,
        "the image packs to {size} bytes, and the limit is {MAX_COMPRESSED_BYTES}"
    );
    Ok(())
}
