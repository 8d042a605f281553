//! The Nodes of `--nodes`: what they look like, and what keeps them alive.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::stream::{self, StreamExt};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Fleet;
use crate::cluster::Cluster;
use crate::cluster::fleet::{FLEET_LABEL, NodePlan, NodeState};
use crate::model::{NodeLabels, NodeName};

/// The most that Kubernetes itself is made for.
pub const MAX_NODES: usize = 5000;
const MADE_AT_ONCE: usize = 16;
const RENEWED_AT_ONCE: usize = 8;
/// Half of the 40 seconds after which the controller manager takes a Node for dead.
const RENEWAL: Duration = Duration::from_secs(20);
const LOOK_FOR_NEW_NODES: Duration = Duration::from_secs(2);
/// Large enough that devices run out first.
const CAPACITY: [(&str, &str); 4] = [
    ("cpu", "256"),
    ("memory", "2Ti"),
    ("ephemeral-storage", "10Ti"),
    ("pods", "256"),
];

/// Some nodes in a row, with labels of their own.
#[derive(Debug, Clone)]
pub struct NodePool {
    pub count: usize,
    pub labels: NodeLabels,
}

pub struct MadeNodes {
    pub count: usize,
    pub labels: NodeLabels,
    /// They follow one another from the first node on.
    pub pools: Vec<NodePool>,
    /// Added to the default capacity, or in its place.
    pub capacity: BTreeMap<String, String>,
}

impl MadeNodes {
    pub(super) fn plan(&self, fleet: &str, index: usize) -> Result<NodePlan> {
        let name: NodeName = format!("{fleet}-{index}").parse()?;
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let mut labels = owned(&[
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", architecture),
            ("node.kubernetes.io/instance-type", "wasdra"),
        ]);
        labels.extend(self.labels.clone());
        let mut pools = self
            .pools
            .iter()
            .flat_map(|pool| std::iter::repeat_n(pool, pool.count));
        labels.extend(
            pools
                .nth(index)
                .into_iter()
                .flat_map(|pool| pool.labels.clone()),
        );
        labels.extend(owned(&[
            ("kubernetes.io/hostname", name.as_str()),
            (FLEET_LABEL, fleet),
        ]));
        let mut capacity = owned(&CAPACITY);
        capacity.extend(self.capacity.clone());
        Ok(NodePlan {
            name,
            labels,
            capacity,
        })
    }

    pub(super) fn check_names_are_free(&self, fleet: &str, taken: &BTreeSet<String>) -> Result<()> {
        for index in 0..self.count {
            let name = self.plan(fleet, index)?.name;
            if taken.contains(name.as_str()) {
                bail!(
                    "there is a Node {name} that this fleet did not make; give the fleet another --name"
                );
            }
        }
        Ok(())
    }

    /// After a failure or `stop` it begins no further Node, but waits for the requests that are on
    /// their way. Otherwise a Node could appear after the fleet has removed all that it found.
    pub(super) async fn make(
        &self,
        cluster: &Cluster,
        fleet: &str,
        stop: &CancellationToken,
    ) -> Result<()> {
        let stop = &stop.child_token();
        let make = |index| async move {
            let made = async { cluster.make_node(fleet, &self.plan(fleet, index)?).await };
            made.await.inspect_err(|_| stop.cancel())
        };
        (stream::iter(0..self.count).take_while(|_| ready(!stop.is_cancelled())))
            .map(make)
            .buffer_unordered(MADE_AT_ONCE)
            .fold(Ok(()), |all, one| ready(all.and(one)))
            .await
    }
}

fn owned(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    (pairs
        .iter()
        .map(|(key, value)| ((*key).to_owned(), (*value).to_owned())))
    .collect()
}

/// Renews each Node's lease when that is due, and reports a Node as ready again if it is not.
pub(super) async fn keep_renewing(fleet: &Fleet, leases: &Cluster) -> Infallible {
    let mut renewed = BTreeMap::<NodeName, Instant>::new();
    loop {
        sleep(LOOK_FOR_NEW_NODES).await;
        let (mut due, now) = (fleet.informers.nodes.all(), Instant::now());
        due.retain(|node| {
            let is_due = |last: &Instant| now + LOOK_FOR_NEW_NODES > *last + RENEWAL;
            fleet.has_made(node) && (!node.is_ready || renewed.get(&node.name).is_none_or(is_due))
        });
        let renew = async |node: &NodeState| {
            leases.renew_node_lease(node).await?;
            if !node.is_ready {
                leases.revive_node(node).await?;
            }
            anyhow::Ok(node.name.clone())
        };
        let mut results = stream::iter(&due)
            .map(|node| renew(node))
            .buffer_unordered(RENEWED_AT_ONCE);
        let mut all = Ok(());
        while let Some(result) = results.next().await {
            all = all.and(result.map(|name| renewed.extend([(name, now)])));
        }
        fleet.problems.track("LeaseNotRenewed", "nodes", all);
    }
}

impl Fleet {
    pub(super) fn has_made(&self, node: &NodeState) -> bool {
        self.makes_nodes() && node.made_by() == Some(&self.options.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_follow_one_another_and_beat_the_labels_of_all_nodes() {
        let pool = |count, name| NodePool {
            count,
            labels: owned(&[("pool", name)]),
        };
        let made = MadeNodes {
            count: 4,
            labels: owned(&[("pool", "rest")]),
            pools: vec![pool(2, "a"), pool(1, "b")],
            capacity: owned(&[("cpu", "4")]),
        };
        let plans: Vec<_> = (0..4).map(|index| made.plan("f", index).unwrap()).collect();
        let pools: Vec<_> = plans.iter().map(|plan| &plan.labels["pool"]).collect();
        assert_eq!(pools, ["a", "a", "b", "rest"]);
        assert_eq!(plans[3].labels["kubernetes.io/hostname"], "f-3");
        assert_eq!(
            (&*plans[0].capacity["cpu"], &*plans[0].capacity["pods"]),
            ("4", "256")
        );
    }
}
