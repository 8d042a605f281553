//! Everything that goes through the API server.
//!
//! Objects travel as raw JSON. Typed structs would drop the fields that each Kubernetes release adds.

mod api;
mod change_events;
mod claims;
mod client;
mod discovery;
mod events;
mod exec;
mod facts;
pub mod fleet;
mod host_pods;
mod lookup;
mod node;
mod pacer;
mod publisher;
mod slices;
mod status;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::os::sync::blocking;

pub use exec::{Exec, ExecFailure, PodGone};
pub use host_pods::HostPod;
pub use lookup::Objects;
pub use node::NodeMetadata;
pub use publisher::{PublishGate, PublishStatus, Publisher};
pub use slices::{Scope, render_slices};
pub use status::{Condition, ConditionTarget};

/// A handle to the API server. Clones share their connections.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    served: Arc<tokio::sync::Mutex<Option<discovery::ServerVersions>>>,
    /// Whether the server keeps the fields of each feature gate, as far as publishers have seen.
    features: tokio::sync::watch::Sender<BTreeMap<&'static str, bool>>,
    /// Only a fleet has these two.
    pacer: Option<Arc<pacer::Pacer>>,
    informers: Option<Arc<fleet::Informers>>,
}

impl Cluster {
    /// Reads `kubeconfig`, else `KUBECONFIG`, else the pod's service account. It sends nothing
    /// yet, so a host starts while the API server is away.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self> {
        Self::connect_to(kubeconfig, None).await
    }

    /// Like [`connect`](Self::connect), in another context of the kubeconfig than its current one.
    pub async fn connect_to(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Self> {
        let kubeconfig = kubeconfig.map(Path::to_owned);
        Ok(Self {
            client: blocking(move || client::build(kubeconfig, context)).await?,
            served: Arc::default(),
            features: Default::default(),
            pacer: None,
            informers: None,
        })
    }

    /// The underlying client. Only the benchmarks use it, to make requests of their own.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }
}

/// The elements of a JSON list; none if it is absent.
pub fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string; empty if it is absent.
pub fn text(string: &serde_json::Value) -> &str {
    string.as_str().unwrap_or_default()
}

fn timestamp() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}
