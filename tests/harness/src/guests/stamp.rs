//! Ties a built guest to what it was built from.
//!
//! Comparing with a rebuild would call a guest stale whenever the compiler differs, so a stamp
//! records the inputs and the output instead.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::TARGET;
use crate::command::{CommandExt, cargo};
use crate::folders::{entries, repository};

/// The stamp's text for a module built from `inputs`.
pub fn render(inputs: &str, module: &[u8]) -> String {
    format!(
        "inputs {inputs}\nmodule {}\n",
        hex::encode(Sha256::digest(module))
    )
}

/// A digest of the locked dependencies, the build profile, the WIT and every local source file.
pub fn inputs(package: &Path) -> Result<String> {
    let mut tree = cargo();
    tree.args([
        "tree",
        "--quiet",
        "--prefix=none",
        "--no-dedupe",
        "--target",
        TARGET,
    ]);
    // Macros' own dependencies vary with the machine that builds.
    tree.args(["--edges=normal,no-proc-macro", "--manifest-path"])
        .arg(package.join("Cargo.toml"));
    let tree = tree.read()?;

    let mut digest = Sha256::new();
    let mut local = BTreeSet::from([repository().join("wit")]);
    for line in tree.lines().collect::<BTreeSet<_>>() {
        let (name_and_version, source) = line.split_once(" (").unwrap_or((line, ""));
        add(&mut digest, name_and_version.as_bytes());
        let source = Path::new(source.strip_suffix(')').unwrap_or(source));
        if source.is_absolute() {
            local.insert(source.to_owned());
        }
    }
    let manifest = fs::read_to_string(repository().join("Cargo.toml"))?;
    let profile = manifest
        .lines()
        .skip_while(|line| *line != "[profile.guest]");
    profile
        .take_while(|line| !line.is_empty())
        .for_each(|line| add(&mut digest, line.as_bytes()));
    for folder in local {
        for file in sources(&folder)? {
            let text =
                fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            add(
                &mut digest,
                file.strip_prefix(&folder)?.as_os_str().as_encoded_bytes(),
            );
            add(&mut digest, &text);
        }
    }
    Ok(hex::encode(digest.finalize()))
}

fn add(digest: &mut Sha256, part: &[u8]) {
    digest.update((part.len() as u64).to_le_bytes());
    digest.update(part);
}

fn sources(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') || name.ends_with(".md") || name == "tests" || name == "target" {
            continue;
        }
        if path.is_dir() {
            files.extend(sources(&path)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}
