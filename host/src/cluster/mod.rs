//! Everything that goes through the API server.
//!
//! Objects travel as raw JSON. Typed structs would drop the fields that each Kubernetes release adds.

mod api;

mod check;
mod claims;
mod discovery;
mod events;
mod publisher;
mod quantity;
mod slices;
mod status;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};

pub use check::check_inventory;
pub use claims::parse_claim;
pub use publisher::{PublishGate, PublishStatus, Publisher};
pub use slices::{Scope, render_slices};
pub use status::{Condition, ConditionTarget};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A handle to the API server. Clones share their connections.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    served: Arc<tokio::sync::Mutex<Option<discovery::Served>>>,
}

impl Cluster {
    /// Reads `kubeconfig`, else `KUBECONFIG`, else the pod's service account. It sends nothing
    /// yet, so a host starts while the API server is away.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self> {
        // This fails only if a provider is installed already.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is far smaller"
        )]
        rustls::crypto::ring::default_provider()
            .install_default()
            .ok();
        let files = kubeconfig
            .map(|path| path.as_os_str().to_owned())
            .or_else(|| std::env::var_os("KUBECONFIG"))
            .filter(|files| !files.is_empty());
        let mut config = match files {
            Some(files) => read_kubeconfig(std::env::split_paths(&files))
                .await
                .with_context(|| format!("cannot use the kubeconfig {}", files.display()))?,
            None => kube::Config::incluster().map_err(|error| {
                anyhow::anyhow!("no cluster to talk to: give --kubeconfig, set KUBECONFIG, or run in a pod ({error})")
            })?,
        };
        if config.proxy_url.take().is_some() {
            tracing::warn!("proxies are not supported: connecting straight to the API server");
        }
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // Each caller knows how long it can afford to retry.
        config.default_retry = false;
        Ok(Self {
            client: config
                .try_into()
                .context("cannot set up a client for the API server")?,
            served: Arc::default(),
        })
    }

    /// The underlying client, for objects outside `resource.k8s.io`.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }
}

async fn read_kubeconfig(files: impl Iterator<Item = PathBuf>) -> Result<kube::Config> {
    let mut merged = Kubeconfig::default();
    for file in files.filter(|file| !file.as_os_str().is_empty()) {
        merged = merged.merge(Kubeconfig::read_from(file)?)?;
    }
    Ok(kube::Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default()).await?)
}

/// The elements of a JSON list; none if it is absent.
fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string; empty if it is absent.
fn text(string: &serde_json::Value) -> &str {
    string.as_str().unwrap_or_default()
}

fn timestamp() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}
