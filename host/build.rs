//! Generates the gRPC code, and the tables of bundled guests and of the SDK's files.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);

    // Two of the kubelet's packages are both named `v1`, so each file gets a folder of its own.
    for (stem, file) in files(&root.join("proto"), Some("proto"))? {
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

    let entries: String = files(&root.join("host/builtin"), Some("wasm"))?
        .iter()
        .map(|(name, file)| format!("({name:?}, include_bytes!({file:?})),"))
        .collect();
    fs::write(out.join("builtin.rs"), format!("&[{entries}]"))?;

    let sources = embed_tree(&root.join("host/scaffold/sdk"), "wasdra-sdk/src")?;
    let wit = embed_tree(&root.join("host/scaffold/wit"), "wasdra-sdk/wit")?;
    fs::write(out.join("sdk.rs"), format!("&[{sources}{wit}]"))?;
    Ok(())
}

/// A table entry for each source and Markdown file below `folder`, named by its path below `prefix`.
fn embed_tree(folder: &Path, prefix: &str) -> Result<String> {
    let mut entries = String::new();
    for extension in ["md", "rs", "wit"] {
        for (stem, file) in files(folder, Some(extension))? {
            entries += &format!("(\"{prefix}/{stem}.{extension}\", include_str!({file:?})),");
        }
    }
    for (name, inner) in files(folder, None)?
        .iter()
        .filter(|(_, path)| path.is_dir())
    {
        entries += &embed_tree(inner, &format!("{prefix}/{name}"))?;
    }
    Ok(entries)
}

/// The files in `folder` with this extension, by stem.
fn files(folder: &Path, extension: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let (Some(stem), true) = (
            path.file_stem(),
            path.extension() == extension.map(AsRef::as_ref),
        ) {
            found.push((stem.to_string_lossy().into_owned(), path));
        }
    }
    found.sort();
    Ok(found)
}
