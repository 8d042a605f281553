//! What the commands that a user runs read from the API server.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use http::Method;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ListParams};
use serde_json::Value;
use tokio::time::timeout;

use super::api::{ApiError, escaped, with_retries};
use super::{Cluster, text};

const OBJECTS_PER_PAGE: usize = 250;
const MAX_TIME_TO_LIST_NODES: Duration = Duration::from_secs(30);

/// The API group and version of a resource.
#[derive(Clone, Copy)]
enum Group {
    Core,
    /// `resource.k8s.io`, in the best version that is served.
    Dra,
    DraVersion(&'static str),
}

/// The objects of one resource, which may be narrowed.
#[derive(Clone)]
pub struct Objects {
    group: Group,
    path: String,
    query: String,
}

impl Objects {
    /// A resource of the core API, such as `pods`, in all namespaces.
    pub fn core(resource: &str) -> Self {
        Self::new(Group::Core, resource)
    }

    /// A resource of `resource.k8s.io`, in all namespaces.
    pub fn dra(resource: &str) -> Self {
        Self::new(Group::Dra, resource)
    }

    fn new(group: Group, resource: &str) -> Self {
        Self {
            group,
            path: resource.into(),
            query: String::new(),
        }
    }

    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.path = format!("namespaces/{}/{}", escaped(namespace), self.path);
        self
    }

    pub fn with_labels(mut self, selector: &str) -> Self {
        self.query += &format!("&labelSelector={}", escaped(selector));
        self
    }

    pub fn with_fields(mut self, selector: &str) -> Self {
        self.query += &format!("&fieldSelector={}", escaped(selector));
        self
    }
}

impl Cluster {
    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The object of that name, or `None` if the server says that there is none.
    pub async fn look_up(&self, objects: &Objects, name: &str) -> Result<Option<Value>> {
        let path = format!("{}/{}", objects.path, escaped(name));
        match self.read_in(objects.group, &path).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            found => (found.map(Some)).with_context(|| format!("cannot get {path}")),
        }
    }

    /// Lists page by page, and keeps what `keep` makes of each object.
    pub async fn list_as<T>(
        &self,
        objects: &Objects,
        mut keep: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let Objects { group, path, query } = objects;
        let first_page = format!("{path}?limit={OBJECTS_PER_PAGE}{query}");
        let (mut kept, mut next_page) = (Vec::new(), first_page.clone());
        loop {
            let page = self.read_in(*group, &next_page).await;
            let mut page = page.with_context(|| format!("cannot list {path}"))?;
            let items = (page.get_mut("items"))
                .with_context(|| format!("cannot list {path}: the answer is no list"))?;
            if let Value::Array(items) = items.take() {
                kept.extend(items.into_iter().filter_map(&mut keep));
            }
            match text(&page["metadata"]["continue"]) {
                "" => return Ok(kept),
                token => next_page = format!("{first_page}&continue={}", escaped(token)),
            }
        }
    }

    /// All DeviceTaintRules. They are served in other versions than the rest of DRA, or not at all.
    pub async fn device_taint_rules(&self) -> Result<Vec<Value>> {
        for version in ["v1", "v1beta2", "v1alpha3"] {
            let rules = Objects::new(Group::DraVersion(version), "devicetaintrules");
            let probe = format!("/apis/resource.k8s.io/{version}/{}?limit=1", rules.path);
            if !matches!(self.get(&probe).await, Err(ApiError::NotServed(_))) {
                return self.list_as(&rules, Some).await;
            }
        }
        Ok(Vec::new())
    }

    /// The names of the Nodes that a label selector matches.
    pub async fn node_names(&self, selector: &str) -> Result<BTreeSet<String>> {
        let nodes = Api::<Node>::all(self.client.clone());
        let selected = ListParams::default().labels(selector);
        let list = timeout(MAX_TIME_TO_LIST_NODES, nodes.list_metadata(&selected)).await;
        let list = (list.map_err(ApiError::no_answer))
            .and_then(|list| list.map_err(from_kube))
            .context("cannot list nodes")?;
        let names = list.items.into_iter().filter_map(|node| node.metadata.name);
        Ok(names.collect())
    }

    async fn read_in(&self, group: Group, path: &str) -> Result<Value, ApiError> {
        let prefix = match group {
            Group::Core => "/api/v1".to_owned(),
            Group::DraVersion(version) => format!("/apis/resource.k8s.io/{version}"),
            Group::Dra => {
                return with_retries(|| self.resource_request(Method::GET, path, None)).await;
            }
        };
        let path = format!("{prefix}/{path}");
        with_retries(|| self.get(&path)).await
    }
}

pub(super) fn from_kube(error: kube::Error) -> ApiError {
    match error {
        kube::Error::Api(status) => ApiError::from_status(
            status.code,
            &serde_json::to_value(&status).unwrap_or_default(),
        ),
        error => ApiError::no_answer(error),
    }
}
