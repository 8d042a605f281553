//! What kind of cluster a test wants.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::programs::VERSIONS;
use super::{Component, Node};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub(super) version: String,
    pub(super) gates: BTreeMap<String, bool>,
    pub(super) kubelet_config: Map<String, Value>,
    pub(super) arguments: Vec<(Component, String)>,
    pub(super) nodes: usize,
    pub(super) cdi: bool,
    pub(super) nri: bool,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            version: VERSIONS[VERSIONS.len() - 1].to_owned(),
            gates: BTreeMap::from([("DynamicResourceAllocation".to_owned(), true)]),
            kubelet_config: Map::new(),
            arguments: Vec::new(),
            nodes: 1,
            cdi: true,
            nri: false,
        }
    }
}

impl Options {
    /// A Kubernetes release, such as `1.32.3`. The default is the newest of [`VERSIONS`].
    pub fn version(mut self, version: &str) -> Self {
        self.version = version.to_owned();
        self
    }

    /// Sets a feature gate on every component.
    pub fn gate(mut self, name: &str, on: bool) -> Self {
        self.gates.insert(name.to_owned(), on);
        self
    }

    /// Turns feature gates on.
    pub fn gates(self, names: &[&str]) -> Self {
        names
            .iter()
            .fold(self, |options, name| options.gate(name, true))
    }

    /// Sets a top-level field of the KubeletConfiguration.
    pub fn kubelet_config(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.kubelet_config.insert(field.to_owned(), value.into());
        self
    }

    /// Adds an argument after the harness's own.
    pub fn arg(mut self, component: Component, argument: &str) -> Self {
        self.arguments.push((component, argument.to_owned()));
        self
    }

    /// Adds `node2`, with its own kubelet, containerd and folders. See [`Node::second`].
    pub fn second_kubelet(mut self) -> Self {
        self.nodes = 2;
        self
    }

    /// Turns CDI off in containerd.
    pub fn without_cdi(mut self) -> Self {
        self.cdi = false;
        self
    }

    /// Turns NRI on in containerd.
    pub fn nri(mut self) -> Self {
        self.nri = true;
        self
    }

    /// Starts a cluster for this test alone.
    #[track_caller]
    pub fn start(self) -> Node {
        crate::must(Node::private(self))
    }

    /// Joins the cluster of the other tests with equal options. See [`Node::shared`].
    #[track_caller]
    pub fn shared(self) -> Node {
        crate::must(Node::join(self))
    }

    /// The newest version of `resource.k8s.io` that this release has.
    pub(super) fn resource_version(&self) -> &'static str {
        match self.version.split('.').nth(1) {
            Some("32") => "v1beta1",
            Some("33") => "v1beta2",
            _ => "v1",
        }
    }
}
