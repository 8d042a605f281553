//! `wasdra fleet --remove`, for a fleet that could not take back what it made.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::cluster::Cluster;
use crate::cluster::fleet::FleetLease;
use crate::model::DriverName;
use crate::observe::problems::Problems;

/// Removes the Nodes that the fleet made. With a selector it removes, instead, the drivers' slices
/// from the Nodes that a fleet would have served. It fails while a fleet of that name runs.
pub async fn remove(
    cluster: &Cluster,
    name: &str,
    selected: Option<(&str, &[DriverName])>,
) -> Result<()> {
    let lease = FleetLease::acquire(cluster, name).await?;
    let remove = async {
        let Some((selector, drivers)) = selected else {
            return cluster.remove_fleet(name).await.map(drop);
        };
        let nodes = cluster.list_nodes(selector).await?.into_iter();
        let nodes: BTreeSet<_> = (nodes
            .filter(|node| node.made_by().is_none() && !node.has_kubelet))
        .map(|node| node.name.to_string())
        .collect();
        let is_own = |node: &str, driver: &str| {
            nodes.contains(node) && drivers.iter().any(|own| own.as_str() == driver)
        };
        cluster.remove_slices(is_own).await
    };
    let problems = Problems::default();
    let removed = tokio::select! {
        removed = remove => removed,
        lost = lease.keep(&problems) => return Err(lost),
    };
    removed.and(lease.release().await)
}
