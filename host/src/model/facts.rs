//! What guests may learn of the cluster.

use std::collections::BTreeMap;
use std::fmt;

use futures::stream::{self, BoxStream, StreamExt};
use serde::Serialize;

/// A Node's labels, by name.
pub type NodeLabels = BTreeMap<String, String>;

/// What an API server can do. `wit/optional/cluster.wit` explains the fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ApiSupport {
    pub major: u32,
    pub minor: u32,
    pub features: BTreeMap<&'static str, bool>,
}

/// A fact as it is now and after each change, or why it is unknown. An item may repeat the last.
pub type FactStream<T> = BoxStream<'static, Result<T, String>>;

/// Where the facts come from. Nothing is asked of the cluster until a stream is polled.
pub trait FactSource: Send + Sync {
    fn node_labels(&self) -> FactStream<NodeLabels>;
    fn api_support(&self) -> FactStream<ApiSupport>;
}

impl fmt::Debug for dyn FactSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FactSource")
    }
}

/// Facts that never change: a made-up cluster, or the reason why there is none.
pub struct FixedFacts(pub Result<(NodeLabels, ApiSupport), String>);

impl FixedFacts {
    pub fn no_cluster() -> Self {
        Self(Err("this wasdra process has no API server".into()))
    }
}

impl FactSource for FixedFacts {
    fn node_labels(&self) -> FactStream<NodeLabels> {
        stream::iter([self.0.clone().map(|(labels, _)| labels)]).boxed()
    }

    fn api_support(&self) -> FactStream<ApiSupport> {
        stream::iter([self.0.clone().map(|(_, support)| support)]).boxed()
    }
}
