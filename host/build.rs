//! Generates the gRPC code, and the table of bundled guests.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);

    // Two of the kubelet's packages are both named `v1`, so each file gets a folder of its own.
    for (stem, file) in files(&root.join("proto"), "proto")? {
        fs::create_dir_all(out.join(&stem))?;
        tonic_prost_build::configure()
            .out_dir(out.join(&stem))
            .build_transport(false)
            .btree_map(".")
            // The journal shows requests and answers as JSON.
            .message_attribute(".", "#[derive(serde::Serialize)]")
            .message_attribute(".", r#"#[serde(rename_all = "camelCase")]"#)
            .compile_fds(protox::compile([file], [root.join("proto")])?)?;
    }

    let entries: String = files(&root.join("host/builtin"), "wasm")?
        .iter()
        .map(|(name, file)| format!("({name:?}, include_bytes!({file:?})),"))
        .collect();
    fs::write(out.join("builtin.rs"), format!("&[{entries}]"))?;
    Ok(())
}

/// The files in `folder` with this extension, by stem.
fn files(folder: &Path, extension: &str) -> Result<Vec<(String, PathBuf)>> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let (Some(stem), true) = (
            path.file_stem(),
            path.extension() == Some(extension.as_ref()),
        ) {
            found.push((stem.to_string_lossy().into_owned(), path));
        }
    }
    found.sort();
    Ok(found)
}
