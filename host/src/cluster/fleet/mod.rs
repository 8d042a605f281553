//! What a fleet needs of the API server. All its nodes share three watches: of Nodes, pods and slices.

mod leases;
mod made_nodes;
mod nodes;
mod pod_status;
mod pod_writes;
mod pods;
mod reflector;
mod removal;
mod slices;

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join3;

pub use self::leases::FleetLease;
pub use self::made_nodes::{FLEET_LABEL, NodePlan};
pub use self::nodes::{NodeCache, NodeState};
pub use self::pod_status::{ClaimHealth, DeviceHealth, Ending, PodStage, PodTimes};
pub use self::pod_writes::{AllocatedClaim, PodWarning};
pub use self::pods::{BoundPod, ClaimUse, PodCache, PodsOfNode, RUN_FOR};
use self::reflector::Collection;
pub(super) use self::slices::{RELISTED, SliceRouter};
use super::Cluster;
use super::pacer::Pacer;
use crate::observe::problems::Problems;
use crate::os::tasks::Task;

/// The caches that the shared watches keep current.
#[derive(Default)]
pub struct Informers {
    pub nodes: NodeCache,
    pub pods: PodCache,
    pub(super) slices: SliceRouter,
}

impl Cluster {
    /// A handle with a pace of its own, so that its requests wait behind no other handle's.
    pub fn paced(&self, per_second: u32) -> Self {
        Self {
            pacer: Some(Arc::new(Pacer::new(per_second))),
            ..self.clone()
        }
    }

    /// A handle whose publishers and guests learn of Nodes and slices from `informers`.
    pub fn informed_by(&self, informers: &Arc<Informers>) -> Self {
        Self {
            informers: Some(informers.clone()),
            ..self.clone()
        }
    }
}

impl Informers {
    /// Fills the caches, with the Nodes that `selector` chooses. The tasks keep them current.
    pub async fn follow(
        self: &Arc<Self>,
        cluster: &Cluster,
        selector: &str,
        problems: &Problems,
    ) -> Result<[Task; 3]> {
        let nodes = Collection::Nodes(selector.to_owned());
        let tasks = try_join3(
            reflector::start(cluster, nodes, self, |all| &all.nodes, problems),
            reflector::start(cluster, Collection::Pods, self, |all| &all.pods, problems),
            reflector::start(
                cluster,
                Collection::Slices,
                self,
                |all| &all.slices,
                problems,
            ),
        );
        Ok(tasks.await?.into())
    }
}
