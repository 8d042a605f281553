//! Generates the SDK's bindings from the WIT.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use wasdra_harness::folders::{entries, repository};
use wit_bindgen_core::wit_parser::Resolve;
use wit_bindgen_core::{Files, WorldGenerator};
use wit_bindgen_rust::{Opts, WithOption};

/// A file, the items of its world, and the interfaces of `wasdra:guest` that another file defines.
type Part = (
    &'static str,
    &'static [&'static str],
    &'static [&'static str],
);

/// Each part is a world of its own, so that a guest imports only what it calls.
const PARTS: &[Part] = &[
    (
        "common",
        &["import guest/log", "export guest/identity"],
        &[],
    ),
    (
        "driver",
        &[
            "import guest/node",
            "import guest/ledger",
            "export guest/devices",
        ],
        &["types"],
    ),
    ("policy", &["export guest/faults"], &["types"]),
    ("cdi", &["include cdi/cdi"], &[]),
    ("cluster", &["include cluster/imports"], &[]),
    ("cpus", &["include cpus/imports"], &[]),
    ("files", &["import files/files"], &["node"]),
    ("helper", &["include helper/imports"], &[]),
    ("links", &["include links/imports"], &[]),
    ("more_edits", &["include edits/edits"], &[]),
    ("pci", &["import pci/pci"], &["node"]),
    ("resume", &["import resume/resume"], &[]),
    ("scene", &["include scene/imports"], &[]),
    (
        "setup",
        &["import setup/holders", "export setup/setup"],
        &["types", "device-types"],
    ),
    ("validate", &["export validate/parameters"], &[]),
    ("wait", &["import wait/wait"], &["node"]),
];

/// Writes the files that are stale.
pub fn write() -> Result<()> {
    for (path, code) in stale()? {
        fs::write(&path, code).with_context(|| format!("cannot write {}", path.display()))?;
        println!("generated {}", path.display());
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(
        stale()?.is_empty(),
        "the SDK's bindings are stale. Run `cargo xtask guests` and commit guest-sdk"
    );
    Ok(())
}

fn stale() -> Result<Vec<(PathBuf, String)>> {
    let mut wit = Resolve::default();
    wit.push_path(repository().join("wit"))?;
    for path in entries(&repository().join("wit/optional"))? {
        if path.extension().is_some_and(|extension| extension == "wit") {
            wit.push_path(path)?;
        }
    }
    let mut stale = Vec::new();
    for part in PARTS {
        let path = repository().join(format!("guest-sdk/src/wasm/generated/{}.rs", part.0));
        let code = generate(wit.clone(), part).with_context(|| format!("the part {}", part.0))?;
        if !fs::read_to_string(&path).is_ok_and(|kept| kept == code) {
            stale.push((path, code));
        }
    }
    Ok(stale)
}

fn generate(mut wit: Resolve, (name, items, shared): &Part) -> Result<String> {
    let name = name.replace('_', "-");
    let items: String = (items.iter())
        .map(|item| format!("{}@1.0.0;", item.replace(' ', " wasdra:")))
        .collect();
    let world = format!("package wasdra:sdk-{name}; world {name}-part {{ {items} }}");
    let package = wit.push_str(&name, &world)?;
    let world = wit.select_world(&[package], None)?;
    let defined_elsewhere = |interface: &&str| {
        let module = format!("crate::wasm::wit::{}", interface.replace('-', "_"));
        (
            format!("wasdra:guest/{interface}@1.0.0"),
            WithOption::Path(module),
        )
    };
    let options = Opts {
        format: true,
        generate_all: true,
        pub_export_macro: items.contains("export "),
        with: shared.iter().map(defined_elsewhere).collect(),
        ..Opts::default()
    };
    let mut files = Files::default();
    options.build().generate(&mut wit, world, &mut files)?;
    let (_, code) = files.iter().next().context("nothing was generated")?;
    Ok(str::from_utf8(code)?.to_owned())
}
