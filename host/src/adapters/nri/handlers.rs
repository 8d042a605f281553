//! Answers the runtime's calls from the ledgers. No driver's guest runs here.

use std::collections::HashMap;
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use prost::Message;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::NriPlugin;
use super::connection::RuntimeCall;
use super::cpus::{CpuPlan, of_damaged_claims};
use crate::adapters::proto::nri::{
    Adjustment, Container, Corrections, Creation, Everything, LinuxAdjustment, LinuxUpdate, Pod,
    Update,
};
use crate::calls::{Call, Point};
use crate::claims::{RuntimeClaim, RuntimeClaims};
use crate::model::CpuSet;
use crate::os::sync::lock;

/// The runtime drops a plugin that takes 2 s, and then starts the container without it.
const MOVE_TIME: Duration = Duration::from_millis(1500);

impl NriPlugin {
    pub(super) async fn handle(&self, call: RuntimeCall) -> Result<Vec<u8>, String> {
        let node = match self.ledgers.read(&self.sandbox).await {
            Ok(node) => node,
            Err(error) => return self.without_ledgers(&call, &error),
        };
        let reserved = |pod| {
            node.claims
                .iter()
                .filter(move |claim| Pod::reserved(pod, claim))
                .collect()
        };
        match &call {
            RuntimeCall::Synchronize(all) => {
                Ok(self.synchronize(&node, all).await?.encode_to_vec())
            }
            RuntimeCall::RunPodSandbox(pod) => {
                // A slow move goes on, and CreateContainer waits for it.
                let lend = async {
                    timeout(MOVE_TIME, self.links.lend(&node, pod, &[]))
                        .await
                        .unwrap_or(Ok(()))
                };
                let call = about(
                    Point::RunPodSandbox,
                    "RunPodSandbox",
                    json!({"pod": pod.full_name()}),
                );
                self.through_gates(call, reserved(pod), lend)
                    .await
                    .map(|()| Vec::new())
            }
            RuntimeCall::StopPodSandbox(pod) => {
                let take_back = async {
                    timeout(MOVE_TIME, self.links.take_back(&node, pod))
                        .await
                        .unwrap_or(Ok(()))
                };
                let call = about(
                    Point::StopPodSandbox,
                    "StopPodSandbox",
                    json!({"pod": pod.full_name()}),
                );
                self.through_gates(call, reserved(pod), take_back)
                    .await
                    .map(|()| Vec::new())
            }
            RuntimeCall::CreateContainer(pod, container) => {
                let request = json!({"pod": pod.full_name(), "container": container.name});
                let call = about(Point::CreateContainer, "CreateContainer", request);
                let used = node
                    .claims
                    .iter()
                    .filter(|claim| container.uses(pod, claim))
                    .collect();
                let creation = self.through_gates(call, used, self.create(&node, pod, container));
                Ok(creation.await?.encode_to_vec())
            }
            RuntimeCall::PostStartContainer(pod, container) => {
                // The CPUs may have been shared out anew before the runtime listed this container.
                if self
                    .plan(&node)
                    .is_some_and(|plan| plan.correction(pod, container).is_some())
                {
                    self.ask_for_review();
                }
                Ok(Vec::new())
            }
        }
    }

    /// A container with a claim must not start as if it had none. All others are corrected later.
    fn without_ledgers(
        &self,
        call: &RuntimeCall,
        error: &anyhow::Error,
    ) -> Result<Vec<u8>, String> {
        self.is_review_due.store(true, Ordering::SeqCst);
        let is_ours = |(name, _): (&str, &str)| {
            name.starts_with("WASDRA_CPUS_") || name.starts_with("WASDRA_LINKS_")
        };
        match call {
            RuntimeCall::CreateContainer(_, container) if container.marks().any(is_ours) => {
                Err(format!("{error:#}"))
            }
            _ => Ok(Vec::new()),
        }
    }

    pub(super) async fn synchronize(
        &self,
        node: &RuntimeClaims,
        all: &Everything,
    ) -> Result<Corrections, String> {
        let work = async {
            let mut containers: HashMap<&str, Vec<&Container>> = HashMap::new();
            let mut of_damaged = CpuSet::default();
            for container in all
                .containers
                .iter()
                .filter(|container| !container.is_stopped())
            {
                containers
                    .entry(&container.pod_id)
                    .or_default()
                    .push(container);
                of_damaged = of_damaged.union(&of_damaged_claims(node, container));
            }
            *lock(&self.cpus_of_damaged) = of_damaged;
            let (plan, mut corrections) = (self.plan(node), Corrections::default());
            for pod in &all.pods {
                let containers = containers.remove(pod.id.as_str()).unwrap_or_default();
                self.links.note(node, pod, &containers);
                corrections
                    .updates
                    .extend(containers.iter().filter_map(|container| {
                        let resources = Some(plan.as_ref()?.correction(pod, container)?);
                        Some(Update {
                            container_id: container.id.clone(),
                            linux: Some(LinuxUpdate { resources }),
                            // Otherwise one container that is just ending would stop the others' updates.
                            ignore_failure: true,
                        })
                    }));
            }
            Ok(corrections)
        };
        let request = json!({"pods": all.pods.len(), "containers": all.containers.len()});
        self.through_gates(
            about(Point::Synchronize, "Synchronize", request),
            Vec::new(),
            work,
        )
        .await
    }

    async fn create(
        &self,
        node: &RuntimeClaims,
        pod: &Pod,
        container: &Container,
    ) -> Result<Creation> {
        let lent = timeout(MOVE_TIME, self.links.lend(node, pod, &[container])).await;
        lent.context(
            "the pod does not have its links yet; if this lasts, check that the link mover runs",
        )??;
        // While no claim has CPUs, a container starts as the kubelet asks.
        let plan = self.plan(node).filter(|_| has_pinnings(node));
        let adjustment = plan
            .and_then(|plan| plan.correction(pod, container))
            .map(|resources| Adjustment {
                linux: Some(LinuxAdjustment {
                    resources: Some(resources),
                }),
            });
        Ok(Creation { adjustment })
    }

    /// `None` where the containers' CPUs are not ours to set.
    fn plan<'a>(&self, node: &'a RuntimeClaims) -> Option<CpuPlan<'a>> {
        let is_ours = self
            .cpu_manager
            .is_static()
            .map_or(has_pinnings(node), |is_static| !is_static);
        is_ours.then(|| CpuPlan::new(node, &lock(&self.cpus_of_damaged)))
    }

    /// Passes a call through the journal and the policy, once for each driver of these claims. A call
    /// without claims counts for every driver that uses NRI.
    async fn through_gates<T: Serialize + Send>(
        &self,
        call: Call,
        claims: Vec<&RuntimeClaim>,
        work: impl Future<Output = Result<T>> + Send,
    ) -> Result<T, String> {
        let gates: Vec<_> = lock(&self.gates).iter().filter_map(Weak::upgrade).collect();
        let mut work: BoxFuture<_> =
            Box::pin(async { work.await.map_err(|error| format!("{error:#}")) });
        for gate in &gates {
            let own = claims.iter().filter(|claim| claim.driver == *gate.name());
            let (own, call): (Vec<_>, _) =
                (own.map(|claim| &claim.record.bound.claim).collect(), &call);
            if claims.is_empty() || !own.is_empty() {
                work = Box::pin(async move { gate.runtime_call(call, &own, work).await });
            }
        }
        work.await
    }
}

fn has_pinnings(node: &RuntimeClaims) -> bool {
    !node.damaged.is_empty()
        || (node.claims.iter()).any(|claim| !claim.record.prepared.runtime.cpus.is_empty())
}

fn about(point: Point, method: &'static str, request: Value) -> Call {
    Call {
        point,
        method,
        request,
        devices: Vec::new(),
    }
}
