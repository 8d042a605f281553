//! The Node's metadata, and the NodeResourceTopology that is named after it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Cluster;
use super::api::{ApiError, NODES};
use crate::model::NodeName;
use crate::os::backoff::Backoff;

const TOPOLOGY_API: &str = "topology.node.k8s.io/v1alpha2";
/// The kubelet and the host's other drivers write to the Node too.
const MAX_CONFLICTS: u32 = 5;

/// The parts of a Node that the host reads.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeMetadata {
    pub uid: String,
    pub resource_version: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

pub(super) fn left_the_fleet() -> ApiError {
    ApiError::NotFound("the Node has left the fleet".into())
}

impl Cluster {
    pub(super) async fn node(&self, name: &NodeName) -> Result<NodeMetadata, ApiError> {
        if let Some(informers) = &self.informers {
            let node = informers.nodes.follow(name).ok_or_else(left_the_fleet)?;
            return Ok(node.borrow().metadata.clone());
        }
        let node = self.get(&format!("{NODES}{name}")).await?;
        NodeMetadata::deserialize(&node["metadata"])
            .map_err(|error| ApiError::NoAnswer(format!("it sent no valid Node: {error}")))
    }

    /// Reads the Node, and sends the merge patch that `plan` makes from it, if it makes one. A
    /// patch that names the resource version is planned again if somebody else wrote in between.
    pub async fn patch_node(
        &self,
        name: &NodeName,
        mut plan: impl FnMut(&NodeMetadata) -> Option<Value>,
    ) -> Result<()> {
        let path = format!("{NODES}{name}");
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
        loop {
            let Some(patch) = plan(&self.node(name).await?) else {
                return Ok(());
            };
            match self.request(Method::PATCH, &path, Some(&patch)).await {
                Ok(_) => return Ok(()),
                Err(error) if error.code() == Some(409) && backoff.failures() < MAX_CONFLICTS => {
                    tokio::time::sleep(backoff.next_wait()).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Makes the node's NodeResourceTopology hold exactly `fields`, beside its kind and metadata.
    pub async fn write_topology(&self, node: &NodeName, fields: &Value) -> Result<()> {
        let collection = format!("/apis/{TOPOLOGY_API}/noderesourcetopologies");
        let path = format!("{collection}/{node}");
        let with_metadata = |metadata: Value| {
            let mut object = fields.clone();
            object["apiVersion"] = TOPOLOGY_API.into();
            object["kind"] = "NodeResourceTopology".into();
            object["metadata"] = metadata;
            object
        };
        match self.get(&path).await {
            Ok(stored) => {
                let wanted = with_metadata(stored["metadata"].clone());
                if wanted != stored {
                    self.request(Method::PUT, &path, Some(&wanted)).await?;
                }
            }
            Err(ApiError::NotFound(_)) => {
                let found = self.node(node).await;
                let uid = (found.with_context(|| format!("cannot get the Node {node}"))?).uid;
                let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid});
                let new = with_metadata(json!({"name": node, "ownerReferences": [owner]}));
                self.request(Method::POST, &collection, Some(&new)).await?;
            }
            Err(ApiError::NotServed(_)) => {
                return Err(anyhow!(
                    "install the CRD noderesourcetopologies.topology.node.k8s.io"
                ));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
