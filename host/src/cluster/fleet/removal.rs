//! Takes a fleet's objects out of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use futures::stream::{self, StreamExt, TryStreamExt};
use http::Method;
use serde_json::{Value, json};

use super::pod_writes::pod_path;
use super::reflector::{Collection, Store};
use super::{FLEET_LABEL, NodeCache, NodeState, PodCache, SliceRouter, leases};
use crate::cluster::api::{ApiError, NODES, escaped, with_retries};
use crate::cluster::{Cluster, text};

const AT_ONCE: usize = 32;
/// A request that was on its way can make an object after a list, so lists are repeated until one
/// finds nothing. Finalizers may keep some objects beyond that.
const MAX_ROUNDS: usize = 3;

/// An object's path, and its UID if only that one may go.
type Target = (String, Option<String>);

impl Cluster {
    /// The Nodes that a label selector chooses; all if it is empty.
    pub async fn list_nodes(&self, selector: &str) -> Result<Vec<NodeState>> {
        let nodes = Collection::Nodes(selector.to_owned());
        Ok(nodes.list(self, NodeCache::item).await?.0)
    }

    /// Removes the Nodes that the fleet of this name made, with their slices, leases and pods. Gives
    /// the names of the Nodes that stay.
    pub async fn remove_fleet(&self, fleet: &str) -> Result<BTreeSet<String>> {
        let nodes = self.list_nodes("").await?;
        let (own, others): (Vec<_>, Vec<_>) =
            (nodes.into_iter()).partition(|node| node.made_by() == Some(fleet));
        let own: BTreeMap<_, _> = (own.into_iter())
            .map(|node| (node.name.to_string(), node.metadata.uid))
            .collect();
        if !own.is_empty() {
            tracing::info!(nodes = own.len(), "removing the fleet's Nodes");
            // The Nodes go after the slices, since only they tell the next start what is left.
            self.remove_slices(|node, _| own.contains_key(node)).await?;
            let nodes =
                (own.iter()).map(|(name, uid)| (format!("{NODES}{name}"), Some(uid.clone())));
            self.remove_all(nodes.collect()).await?;
            let (pods, _) = Collection::Pods.list(self, PodCache::item).await?;
            let pods = (pods.into_iter().filter(|pod| own.contains_key(&pod.node)))
                .map(|pod| (pod_path(&pod.namespace, &pod.name), Some(pod.uid)));
            self.remove_all(pods.collect()).await?;
        }
        let target = |lease: &Value| {
            let name = escaped(text(&lease["metadata"]["name"]));
            Ok((format!("{}/{name}", leases::PATH), None))
        };
        let leases = Collection::Leases(format!("{FLEET_LABEL}={fleet}"));
        self.remove_all(leases.list(self, target).await?.0).await?;
        Ok(others.iter().map(|node| node.name.to_string()).collect())
    }

    /// Removes the slices for whose node and driver `is_own` holds. Their publishers must have stopped.
    pub async fn remove_slices(&self, is_own: impl Fn(&str, &str) -> bool) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            let (mut slices, _) = Collection::Slices.list(self, SliceRouter::item).await?;
            slices.retain(|slice| is_own(&slice.node, &slice.driver));
            if slices.is_empty() {
                break;
            }
            let version = self.served().await?.version;
            let path = |name: &str| version.path(&format!("resourceslices/{}", escaped(name)));
            let targets = slices.iter().map(|slice| (path(&slice.name), None));
            self.remove_all(targets.collect()).await?;
        }
        Ok(())
    }

    async fn remove_all(&self, targets: Vec<Target>) -> Result<()> {
        let remove = |(path, uid): Target| async move {
            let removed = self.remove(&path, uid.as_deref()).await;
            removed.with_context(|| format!("cannot delete {path}"))
        };
        (stream::iter(targets).map(remove).buffer_unordered(AT_ONCE))
            .try_collect()
            .await
    }

    /// Deletes an object at once. It is a success if the object is gone, or has another UID.
    pub(super) async fn remove(&self, path: &str, uid: Option<&str>) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        match with_retries(|| self.request(Method::DELETE, path, Some(&options))).await {
            Ok(_) | Err(ApiError::NotFound(_)) => Ok(()),
            Err(error) if error.code() == Some(409) && uid.is_some() => Ok(()),
            Err(error) => bail!(error),
        }
    }
}
