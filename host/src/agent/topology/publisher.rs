//! Keeps the node's NodeResourceTopology.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::{Resource as _, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::zones::{Resource, UNZONED, Zone};
use crate::agent::Agent;
use crate::cluster::Cluster;
use crate::model::NodeName;
use crate::model::document::Document;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
/// How soon an object that somebody else changed or deleted is put right.
const RECHECK: Duration = Duration::from_secs(60);
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// Whether and how the NodeResourceTopology is published.
#[derive(Debug, Clone, Default)]
pub struct TopologyArgs {
    /// Publish the node's NodeResourceTopology.
    pub publish_topology: bool,
    /// How often to ask the kubelet what is in use. The default is 15s.
    pub topology_interval: Option<Duration>,
    /// The kubelet's config file, for its topology policy. The default is config.yaml in --kubelet-dir.
    pub kubelet_config: Option<PathBuf>,
}

/// Starts publishing, if that is switched on. The object stays when the task ends.
pub fn publish(args: &TopologyArgs, agent: Arc<Agent>, cluster: Cluster) -> Option<JoinHandle<()>> {
    (args.publish_topology).then(|| tokio::spawn(follow(args.clone(), agent, cluster)))
}

/// The pod-resources socket has no events, so this polls.
async fn follow(args: TopologyArgs, agent: Arc<Agent>, cluster: Cluster) {
    let mut confirmed: Option<(Value, Instant)> = None;
    loop {
        let round = async {
            let wanted = body(
                &super::of_agent(&agent).await?,
                policy(&args, &agent).await?,
            );
            let is_known =
                |(body, at): &(Value, Instant)| *body == wanted && at.elapsed() < RECHECK;
            if !confirmed.as_ref().is_some_and(is_known) {
                // A write that times out may still have landed.
                confirmed = None;
                write(&cluster, &agent.options().node_name, &wanted).await?;
                confirmed = Some((wanted, Instant::now()));
            }
            Ok(())
        };
        let outcome = (tokio::time::timeout(TIME_LIMIT, round).await)
            .unwrap_or_else(|_| Err(anyhow!("the API server did not answer")))
            .context("cannot publish the NodeResourceTopology");
        agent.problems().track("TopologyNotPublished", "", outcome);
        tokio::time::sleep(args.topology_interval.unwrap_or(DEFAULT_INTERVAL)).await;
    }
}

/// The topology manager's settings as attributes, or none if the kubelet's config is not at hand.
async fn policy(args: &TopologyArgs, agent: &Agent) -> Result<Vec<Value>> {
    let (named, limits) = (args.kubelet_config.clone(), agent.options().limits);
    let usual = agent.options().kubelet_dir.join("config.yaml");
    let read = move || {
        let path = named.or_else(|| usual.exists().then_some(usual));
        path.map(|path| Document::read(&path, &limits)).transpose()
    };
    let Some(config) = tokio::task::spawn_blocking(read).await?? else {
        return Ok(Vec::new());
    };
    let defaults = [
        ("topologyManagerPolicy", "none"),
        ("topologyManagerScope", "container"),
    ];
    let attribute = |(name, default): (&str, &str)| {
        let value = config.value[name].as_str().filter(|text| !text.is_empty());
        json!({"name": name, "value": value.unwrap_or(default)})
    };
    Ok(defaults.map(attribute).into())
}

fn body(zones: &[Zone], attributes: Vec<Value>) -> Value {
    let resource = |resource: &Resource| {
        json!({
            "name": resource.name,
            "capacity": resource.capacity.to_string(),
            "allocatable": resource.allocatable.to_string(),
            "available": resource.available.to_string(),
        })
    };
    let zone = |zone: &Zone| {
        let resources: Vec<_> = zone.resources.iter().map(resource).collect();
        json!({"name": zone.name, "type": "Node", "costs": zone.costs, "resources": resources})
    };
    let zones = zones.iter().filter(|zone| zone.name != UNZONED).map(zone);
    json!({"attributes": attributes, "zones": zones.collect::<Vec<_>>()})
}

async fn write(cluster: &Cluster, node: &NodeName, wanted: &Value) -> Result<()> {
    try_write(cluster, node, wanted).await.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 404 => anyhow!(
            "install the CRD noderesourcetopologies.topology.node.k8s.io, and check that Node {node} exists"
        ),
        kube::Error::Api(status) => anyhow!("{}", status.message),
        other => other.into(),
    })
}

async fn try_write(cluster: &Cluster, node: &NodeName, wanted: &Value) -> kube::Result<()> {
    let kind = GroupVersionKind::gvk("topology.node.k8s.io", "v1alpha2", "NodeResourceTopology");
    let kind = ApiResource::from_gvk_with_plural(&kind, "noderesourcetopologies");
    let objects = Api::<DynamicObject>::all_with(cluster.client(), &kind);
    let params = PostParams::default();
    match objects.get_opt(node.as_str()).await? {
        Some(found) if found.data == *wanted => {}
        Some(found) => {
            let changed = found.data(wanted.clone());
            objects.replace(node.as_str(), &params, &changed).await?;
        }
        None => {
            let owner = Api::<Node>::all(cluster.client())
                .get(node.as_str())
                .await?;
            let mut new = DynamicObject::new(node.as_str(), &kind).data(wanted.clone());
            new.owner_references_mut().extend(owner.owner_ref(&()));
            objects.create(&params, &new).await?;
        }
    }
    Ok(())
}
