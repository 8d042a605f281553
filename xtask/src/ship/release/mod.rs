//! `cargo xtask release`.

mod bill;
mod chart;
mod publish;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::{repository, target};
use wasdra_harness::guests::bundled;

use super::architecture::Architecture;
use super::builder::Builder;
use super::image::{self, CaRoots};
use publish::{Destination, Publisher};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CHECKSUMS: &str = "SHA256SUMS";

#[derive(clap::Args)]
pub struct Options {
    /// The folder for the files, which must be empty or absent [default: target/wasdra-VERSION]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    ca_roots: CaRoots,
}

/// The files of a release, which all lie in one folder.
struct Release {
    folder: PathBuf,
}

impl Release {
    fn image() -> String {
        format!("wasdra-{VERSION}-image.tar")
    }

    fn chart() -> String {
        format!("wasdra-{VERSION}.tgz")
    }

    fn bill() -> String {
        format!("wasdra-{VERSION}.cdx.json")
    }

    fn binary(architecture: Architecture) -> String {
        format!("wasdra-{VERSION}-linux-{}", architecture.name())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn write_checksums(&self) -> Result<()> {
        let mut sum = Command::new("sha256sum");
        sum.current_dir(&self.folder);
        sum.args(Architecture::ALL.map(Self::binary));
        sum.args([Self::image(), Self::chart(), Self::bill()]);
        Ok(fs::write(self.path(CHECKSUMS), sum.read()?)?)
    }
}

pub fn run(options: &Options) -> Result<()> {
    // The builds take long, so everything else that can fail comes first.
    Architecture::native()?;
    ensure!(
        !repository().join("tests/released").join(VERSION).exists(),
        "{VERSION} is released already: raise the version in Cargo.toml and deploy/chart/Chart.yaml"
    );
    let folder =
        (options.into.clone()).unwrap_or_else(|| target().join(format!("wasdra-{VERSION}")));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        fs::read_dir(&folder)?.next().is_none(),
        "{} is not empty: delete it, or name another folder with --into",
        folder.display()
    );
    let release = Release {
        folder: folder.canonicalize()?,
    };
    crate::guests::check(&bundled()?)?;
    for architecture in Architecture::ALL {
        architecture.prepare()?;
    }
    let publisher = Publisher::new(&options.destination)?;
    // Not in the release's folder: buildah refuses a long path for its state.
    let scratch = tempfile::tempdir()?;
    let builder = Builder::buildah(scratch.path())?;

    let image_repository = publisher.as_ref().map(Publisher::image_repository);
    chart::package(image_repository.as_deref(), scratch.path(), &release.folder)?;
    fs::write(release.path(&Release::bill()), bill::render()?)?;

    let index = format!("localhost/wasdra:{VERSION}");
    for architecture in Architecture::ALL {
        let context = scratch.path().join(architecture.name());
        image::gather(architecture, &options.ca_roots, false, &context)?;
        let binary = release.path(&Release::binary(architecture));
        fs::copy(context.join("wasdra"), &binary)?;
        try_binary(architecture, &binary, &context)?;

        let alone = context.with_extension("tar");
        builder.build_into_index(
            &image::containerfile(),
            &context,
            architecture,
            &index,
            &alone,
        )?;
        image::check_size(&alone)?;
    }
    builder.save_index(&index, &release.path(&Release::image()), VERSION)?;
    release.write_checksums()?;
    eprintln!("wrote the release to {}", release.folder.display());

    match publisher {
        Some(publisher) => publisher.publish(&release),
        None => {
            eprintln!("nothing was pushed or signed, since --registry was not given");
            Ok(())
        }
    }
}

/// Runs `demo` with the image's precompiled guests, and `check` with a guest that it must compile.
fn try_binary(architecture: Architecture, binary: &Path, context: &Path) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let wasdra = || -> Result<Command> {
        let mut command = architecture.command(binary)?;
        command.env("WASDRA_CACHE_DIR", cache.path());
        Ok(command)
    };
    let precompiled = context.join("precompiled");
    (wasdra()?
        .env("WASDRA_PRECOMPILED_DIR", precompiled)
        .arg("demo"))
    .read()?;
    (wasdra()?.args(["check", "builtin:sim", "--max-compile-time=30m"])).read()?;
    eprintln!(
        "the {} binary passed `demo` and `check`",
        architecture.name()
    );
    Ok(())
}
