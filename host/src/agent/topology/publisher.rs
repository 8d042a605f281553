//! Keeps the node's NodeResourceTopology.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::fingerprint;
use super::zones::{Resource, UNZONED, Zone};
use crate::agent::Agent;
use crate::cluster::Cluster;
use crate::model::document::Document;
use crate::os::sync::blocking;
use crate::os::tasks;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
/// How soon an object that somebody else changed or deleted is put right.
const RECHECK: Duration = Duration::from_secs(60);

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
    (args.publish_topology)
        .then(|| tasks::spawn_detached("topology", follow(args.clone(), agent, cluster)))
}

/// The pod-resources socket has no events, so this polls. A round that fails is made up for by the
/// next. None is cut short, since each would then leave a thread behind on a dead mount.
async fn follow(args: TopologyArgs, agent: Arc<Agent>, cluster: Cluster) {
    let mut confirmed: Option<(Value, Instant)> = None;
    loop {
        let round = async {
            let (zones, pods) = super::with_pods(&agent).await?;
            let mut attributes = policy(&args, &agent).await?;
            attributes.extend([
                json!({"name": "nodeTopologyPodsFingerprint", "value": fingerprint::of(&pods)}),
                json!({"name": "nodeTopologyPodsFingerprintMethod", "value": "all"}),
            ]);
            let wanted = body(&zones, attributes);
            let is_known =
                |(body, at): &(Value, Instant)| *body == wanted && at.elapsed() < RECHECK;
            if !confirmed.as_ref().is_some_and(is_known) {
                // A write that times out may still have landed.
                confirmed = None;
                cluster
                    .write_topology(&agent.options().node_name, &wanted)
                    .await?;
                confirmed = Some((wanted, Instant::now()));
            }
            anyhow::Ok(())
        };
        let outcome = round
            .await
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
        let is_there =
            || (usual.try_exists()).with_context(|| format!("cannot look at {}", usual.display()));
        match named {
            Some(path) => Document::read(&path, &limits).map(Some),
            None if is_there()? => Document::read(&usual, &limits).map(Some),
            None => Ok(None),
        }
    };
    let Some(config) = blocking(read).await? else {
        return Ok(Vec::new());
    };
    let config: Value = config.deserialize()?;
    let defaults = [
        ("topologyManagerPolicy", "none"),
        ("topologyManagerScope", "container"),
    ];
    let attribute = |(name, default): (&str, &str)| {
        let value = config[name].as_str().filter(|text| !text.is_empty());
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
