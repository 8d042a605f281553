//! Builds the repository's guests.

mod stamp;
mod toolchain;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::command::{CommandExt, cargo};
use crate::folders::{self, entries, repository};
pub use toolchain::{TARGET, wasm_rustc};
use toolchain::{WASI_TARGET, rustc_for};

/// A guest's package, and where its built module belongs.
#[derive(Debug)]
pub struct Guest {
    pub name: String,
    pub module: PathBuf,
    package: PathBuf,
}

/// The guests that the binary embeds: `plugins/*`.
pub fn bundled() -> Result<Vec<Guest>> {
    Ok(guests(
        entries(&repository().join("plugins"))?,
        &repository().join("host/builtin"),
    ))
}

/// The guests that only tests load: `tests/guests/*` and the Rust examples.
pub fn for_tests() -> Result<Vec<Guest>> {
    let mut packages = entries(&repository().join("tests/guests"))?;
    packages.extend(entries(&repository().join("examples"))?);
    Ok(guests(packages, &folders::target().join("test-guests")))
}

fn guests(packages: Vec<PathBuf>, output: &Path) -> Vec<Guest> {
    let packages = packages
        .into_iter()
        .filter(|folder| folder.join("Cargo.toml").is_file());
    let guest = |package: PathBuf| {
        let name = package
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Guest {
            module: output.join(format!("{name}.wasm")),
            name,
            package,
        }
    };
    packages.map(guest).collect()
}

/// The guest called `name`.
pub fn named(guests: Vec<Guest>, name: &str) -> Result<Guest> {
    let known = guests
        .iter()
        .map(|guest| guest.name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    let guest = guests.into_iter().find(|guest| guest.name == name);
    guest.with_context(|| format!("there is no guest `{name}`; there are {known}"))
}

/// The module of `tests/guests/NAME` or `examples/NAME`, built first if it is stale.
pub fn test_guest(name: &str) -> PathBuf {
    static FRESH: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let build = || -> Result<PathBuf> {
        let guest = named(for_tests()?, name)?;
        guest.refresh()?;
        Ok(guest.module)
    };
    let mut fresh = FRESH.lock().unwrap_or_else(PoisonError::into_inner);
    let module = fresh.entry(name.to_owned());
    module
        .or_insert_with(|| build().unwrap_or_else(|error| panic!("{error:#}")))
        .clone()
}

impl Guest {
    /// Whether the module was built from the present sources. Needs no WASM target.
    pub fn is_fresh(&self) -> Result<bool> {
        let (Ok(module), Ok(found)) = (fs::read(&self.module), fs::read_to_string(self.stamp()))
        else {
            return Ok(false);
        };
        Ok(found == stamp::render(&stamp::inputs(&self.package)?, &module))
    }

    /// Builds the module if it is stale, and says whether it did.
    pub fn refresh(&self) -> Result<bool> {
        let _lock = folders::lock(&folders::target().join("guests.lock"))?;
        if self.is_fresh()? {
            return Ok(false);
        }
        let inputs = stamp::inputs(&self.package)?;
        let module = self
            .compile()
            .with_context(|| format!("cannot build the guest {}", self.name))?;
        fs::create_dir_all(self.module.parent().context("a module has a folder")?)?;
        fs::write(&self.module, &module)?;
        fs::write(self.stamp(), stamp::render(&inputs, &module))?;
        Ok(true)
    }

    fn stamp(&self) -> PathBuf {
        self.module.with_extension("stamp")
    }

    fn compile(&self) -> Result<Vec<u8>> {
        let target = match self.name.ends_with("-wasip2") {
            true => WASI_TARGET,
            false => TARGET,
        };
        let rustc = rustc_for(target)?;
        let remapped = remapped_folders(&rustc)?;
        let flags = remapped
            .iter()
            .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
        let mut build = cargo();
        build.args(["build", "--lib", "--profile=guest", "--target", target]);
        build.args([
            "--message-format=json-render-diagnostics",
            "--manifest-path",
        ]);
        build
            .arg(self.package.join("Cargo.toml"))
            .env("RUSTC", rustc);
        build.env(
            "CARGO_ENCODED_RUSTFLAGS",
            flags.collect::<Vec<_>>().join("\x1f"),
        );
        let module = fs::read(built_module(&build.read()?).context("it is not a cdylib")?)?;

        let text = String::from_utf8_lossy(&module);
        let local = remapped.keys().map(PathBuf::as_path).chain([repository()]);
        // A folder as short as `/src` also occurs in the remapped paths.
        for folder in local.filter(|folder| folder.components().count() > 2) {
            if text.contains(&format!("{}/", folder.display())) {
                bail!("the module would hold the build path {}", folder.display());
            }
        }
        Ok(module)
    }
}

/// Folders whose names would otherwise reach panic messages. Cargo already gives the workspace's
/// own files by relative path.
fn remapped_folders(rustc: &Path) -> Result<BTreeMap<PathBuf, &'static str>> {
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    let registries = entries(&home.context("CARGO_HOME is not set")?.join("registry/src"));
    let registries = registries.unwrap_or_default().into_iter();
    let mut folders: BTreeMap<_, _> = registries.map(|folder| (folder, "/crates")).collect();
    let sysroot = Command::new(rustc).args(["--print", "sysroot"]).read()?;
    folders.insert(
        Path::new(sysroot.trim()).join("lib/rustlib/src/rust"),
        "/rust",
    );
    Ok(folders)
}

fn built_module(messages: &str) -> Option<PathBuf> {
    messages.lines().rev().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut files = message["filenames"]
            .as_array()?
            .iter()
            .filter_map(Value::as_str);
        files
            .find(|file| file.ends_with(".wasm"))
            .map(PathBuf::from)
    })
}
