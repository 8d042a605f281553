//! `wasdra new`: a guest's project from `host/scaffold/`.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::model::DriverName;
use crate::model::text::one_line;

/// Pairs each path in the project with the content of a file in `host/scaffold/`.
macro_rules! embed {
    ($to:literal from $from:literal: $($file:literal),+) => {
        &[$((concat!($to, $file), embed!($from, $file))),+]
    };
    ($($path:literal),+) => {
        include_str!(concat!("../../scaffold/", $($path),+))
    };
}

/// Paths in the project, each with its content.
type Files = &'static [(&'static str, &'static str)];

const PROJECT: Files = &[
    ("Cargo.toml", embed!("project.toml")),
    ("README.md", embed!("project.md")),
    (".gitignore", "/target\n"),
    ("wasdra-sdk/Cargo.toml", embed!("sdk.toml")),
];
const DRIVER: Files = embed!("src/" from "driver/": "lib.rs", "tests.rs");
const POLICY: Files = embed!("src/" from "policy/": "lib.rs", "tests.rs");
/// The SDK's sources and the WIT, which the build script lists.
const SDK: Files = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));

/// Names that Rust or the project's dependencies already use.
const RESERVED_NAMES: [&str; 10] = [
    "alloc",
    "core",
    "crate",
    "proc-macro",
    "self",
    "serde",
    "std",
    "super",
    "test",
    "wasdra-sdk",
];

/// What a new project builds.
#[derive(Clone, Copy)]
pub enum GuestKind {
    Driver,
    Policy,
}

impl GuestKind {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Driver => "device driver",
            Self::Policy => "fault policy",
        }
    }
}

/// A project that has been written.
pub struct Project {
    pub name: String,
    /// Where cargo will put the built guest, relative to the project.
    pub module: String,
}

/// Writes a project into `folder`, which must be empty or not exist yet.
pub fn create_project(folder: &Path, kind: GuestKind) -> Result<Project> {
    let (name, driver_name) = names(folder)?;
    let sources = match kind {
        GuestKind::Driver => DRIVER,
        GuestKind::Policy => POLICY,
    };
    let module = format!(
        "target/wasm32-unknown-unknown/release/{}.wasm",
        name.replace('-', "_")
    );
    let blanks = [
        ("{{name}}", name),
        ("{{kind}}", kind.in_words()),
        ("{{module}}", &module),
        ("{{driver_name}}", &driver_name.to_string()),
        ("{{version}}", env!("CARGO_PKG_VERSION")),
        ("{{rust_version}}", env!("CARGO_PKG_RUST_VERSION")),
    ];

    let shown = one_line(&folder.to_string_lossy());
    let is_free = is_free(folder).with_context(|| format!("cannot write {shown}"))?;
    ensure!(
        is_free,
        "{shown} already exists: choose another name, or an empty folder"
    );
    for (path, template) in [PROJECT, sources].concat() {
        let fill = |text: String, (blank, value): &(&str, &str)| text.replace(blank, value);
        write(
            &folder.join(path),
            &blanks.iter().fold(template.into(), fill),
        )?;
    }
    for (path, content) in SDK {
        write(&folder.join(path), content)?;
    }

    Ok(Project {
        name: name.into(),
        module,
    })
}

/// Whether there is nothing at `path`, or an empty folder.
fn is_free(path: &Path) -> std::io::Result<bool> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
        Ok(_) => Ok(path.is_dir() && fs::read_dir(path)?.next().is_none()),
    }
}

/// The project's name, and the driver name made of it.
fn names(folder: &Path) -> Result<(&str, DriverName)> {
    let name = folder.file_name().unwrap_or(folder.as_os_str());
    let text = name.to_str().unwrap_or_default();
    let hyphenated = text.replace('_', "-");
    ensure!(
        !RESERVED_NAMES.contains(&hyphenated.as_str()),
        "{name:?} is the name of something that the project uses: choose another"
    );
    let driver_name = format!("{hyphenated}.example.com").parse().ok();
    let driver_name = driver_name
        .filter(|_| text.starts_with(|c: char| c.is_ascii_lowercase()) && !text.contains('.'))
        .with_context(|| {
            format!(
                "{name:?} cannot name a project: start with a letter, and use at most 51 \
                 lower-case letters, digits and inner '-' or '_'"
            )
        })?;
    Ok((text, driver_name))
}

fn write(path: &Path, content: &str) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}
