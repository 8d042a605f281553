//! The layout of a WebAssembly artifact: one manifest, one config and one layer.

use anyhow::{Context, Result, bail, ensure};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciManifest, WASM_LAYER_MEDIA_TYPE};
use serde_json::json;
use wit_component::DecodedWasm;

use crate::model::Digest;
use crate::model::text::quoted;

const CONFIG_MEDIA_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_MEDIA_TYPE: &str = "application/wasm";
const CORE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

/// A module with the manifest that vouches for it.
pub struct Artifact {
    pub manifest: Vec<u8>,
    pub module: Vec<u8>,
}

/// Where a manifest says that the module is.
pub struct Layer {
    pub digest: String,
    pub size: usize,
}

impl Layer {
    pub fn new(digest: &str, size: usize) -> Result<Self> {
        ensure!(
            is_sha256(digest),
            "the layer's digest {} is not a SHA-256 digest",
            quoted(digest)
        );
        let digest = digest.into();
        Ok(Self { digest, size })
    }
}

impl Artifact {
    /// The artifact and its config. They hold no date, so the same module gives the same digest.
    pub fn pack(file_name: &str, module: Vec<u8>) -> Result<(Self, Vec<u8>)> {
        ensure!(
            module.starts_with(b"\0asm"),
            "{} is not a WebAssembly module",
            quoted(file_name)
        );
        let mut config = json!({
            "architecture": "wasm",
            "os": "wasip1",
            "layerDigests": [digest(&module)],
        });
        if !module.starts_with(CORE_HEADER) {
            config["os"] = "wasip2".into();
            config["component"] = interfaces(&module)
                .with_context(|| format!("{} is not a valid component", quoted(file_name)))?;
        }
        let config = serde_json::to_vec(&config)?;
        let manifest = serde_json::to_vec(&json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": {
                "mediaType": CONFIG_MEDIA_TYPE,
                "digest": digest(&config),
                "size": config.len(),
            },
            "layers": [{
                "mediaType": LAYER_MEDIA_TYPE,
                "digest": digest(&module),
                "size": module.len(),
                "annotations": { "org.opencontainers.image.title": file_name },
            }],
        }))?;
        Ok((Self { manifest, module }, config))
    }
}

fn interfaces(component: &[u8]) -> Result<serde_json::Value> {
    let DecodedWasm::Component(resolve, world) = wit_component::decode(component)? else {
        bail!("it is a WIT package");
    };
    let world = &resolve.worlds[world];
    let name = |key| resolve.name_world_key(key);
    Ok(json!({
        "imports": world.imports.keys().map(name).collect::<Vec<_>>(),
        "exports": world.exports.keys().map(name).collect::<Vec<_>>(),
    }))
}

/// The digest of `bytes` as a registry writes it.
pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", Digest::of(bytes))
}

/// Whether a digest from a registry is well-formed, and so safe to put into a URL.
pub fn is_sha256(digest: &str) -> bool {
    (digest.strip_prefix("sha256:")).is_some_and(|hex| hex.parse::<Digest>().is_ok())
}

/// Finds the one WebAssembly layer of a manifest, and checks its size before any of it is read.
pub fn module_layer(manifest: &[u8], max_size: usize) -> Result<Layer> {
    let manifest = serde_json::from_slice(manifest).context("the manifest is malformed")?;
    let OciManifest::Image(manifest) = manifest else {
        bail!("it is an index of several manifests: name the module's own by its digest");
    };
    let modules: Vec<_> = (manifest.layers.iter())
        .filter(|layer| [LAYER_MEDIA_TYPE, WASM_LAYER_MEDIA_TYPE].contains(&&*layer.media_type))
        .collect();
    let [layer] = modules[..] else {
        bail!(
            "it has {} layers of type {LAYER_MEDIA_TYPE}, and a module has one: \
             publish it with `wasdra push`",
            modules.len()
        );
    };
    let size = usize::try_from(layer.size).context("the layer's size is malformed")?;
    ensure!(
        size <= max_size,
        "the module has {size} bytes, and --max-module-size allows {max_size}"
    );
    Layer::new(&layer.digest, size)
}
