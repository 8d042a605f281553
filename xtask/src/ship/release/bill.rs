//! The bill of materials, in CycloneDX's JSON form.
//!
//! It comes from `cargo tree` and not from Cargo.lock, which also lists the crates that only tests,
//! build scripts and other operating systems use.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::guests::{TARGET, bundled};

use super::VERSION;
use crate::ship::architecture::Architecture;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Crate {
    name: String,
    version: String,
    license: String,
}

/// Lists every crate whose code is in a shipped binary, its bundled guests included.
pub fn render() -> Result<String> {
    let mut crates = BTreeSet::new();
    for architecture in Architecture::ALL {
        crates.extend(linked_into("wasdra", &architecture.rust_target())?);
    }
    for guest in bundled()? {
        crates.extend(linked_into(&format!("wasdra-{}", guest.name), TARGET)?);
    }
    let libraries = crates.iter().filter(|each| each.name != "wasdra");
    let bill = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {
            "component": {
                "type": "application",
                "name": "wasdra",
                "version": VERSION,
                "licenses": [{"expression": env!("CARGO_PKG_LICENSE")}],
            },
        },
        "components": libraries.map(Crate::component).chain(toolchain()?).collect::<Vec<_>>(),
    });
    Ok(serde_json::to_string_pretty(&bill)? + "\n")
}

fn linked_into(package: &str, target: &str) -> Result<Vec<Crate>> {
    let mut tree = cargo();
    tree.args(["tree", "--locked", "--package", package, "--target", target]);
    tree.args([
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--format={l}|{p}",
    ]);
    let parse = |line: &str| {
        let (license, package) = line.split_once('|')?;
        let mut words = package.split(' ');
        Some(Crate {
            name: words.next()?.to_owned(),
            version: words.next()?.strip_prefix('v')?.to_owned(),
            // Older crates write a slash for SPDX's OR.
            license: license
                .split('/')
                .map(str::trim)
                .collect::<Vec<_>>()
                .join(" OR "),
        })
    };
    (tree.read()?.lines())
        .map(|line| parse(line).with_context(|| format!("cannot read `{line}` from cargo tree")))
        .collect()
}

/// The libraries that the toolchain links in. The C library is that of the build machine.
fn toolchain() -> Result<[Value; 2]> {
    let version = |program: &str, argument: &str| -> Result<String> {
        let text = std::process::Command::new(program).arg(argument).read()?;
        let word = text.split_whitespace().nth(1);
        Ok(word
            .with_context(|| format!("{program} names no version"))?
            .to_owned())
    };
    let library = |name: &str, version: String, license: &str| json!({"type": "library", "name": name, "version": version, "licenses": [{"expression": license}]});
    Ok([
        library(
            "rust-std",
            version("rustc", "--version")?,
            "MIT OR Apache-2.0",
        ),
        library(
            "glibc",
            version("getconf", "GNU_LIBC_VERSION")?,
            "LGPL-2.1-or-later",
        ),
    ])
}

impl Crate {
    fn component(&self) -> Value {
        let mut component = json!({
            "type": "library",
            "name": self.name,
            "version": self.version,
            "purl": format!("pkg:cargo/{}@{}", self.name, self.version.replace('+', "%2B")),
        });
        if !self.license.is_empty() {
            component["licenses"] = json!([{"expression": self.license}]);
        }
        component
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bill_lists_what_ships_and_nothing_else() {
        let bill: Value = serde_json::from_str(&render().unwrap()).unwrap();
        let components = bill["components"].as_array().unwrap();
        let named = |name: &str| components.iter().find(|each| each["name"] == name);

        let wasmtime = named("wasmtime").unwrap();
        let version = wasmtime["version"].as_str().unwrap();
        assert_eq!(wasmtime["purl"], format!("pkg:cargo/wasmtime@{version}"));
        assert_eq!(
            wasmtime["licenses"][0]["expression"],
            "Apache-2.0 WITH LLVM-exception"
        );
        for shipped in ["wasdra-sim", "wit-bindgen", "glibc"] {
            assert!(named(shipped).is_some(), "{shipped}");
        }
        for not_shipped in ["wasdra-harness", "protox", "serde_derive", "windows-sys"] {
            assert!(named(not_shipped).is_none(), "{not_shipped}");
        }
    }
}
