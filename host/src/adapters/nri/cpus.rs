//! Which CPUs and memory nodes each container should have.

use crate::adapters::proto::nri::{Container, Cpu, Pod, Resources};
use crate::claims::RuntimeClaims;
use crate::model::shared::cpus::exclusive_cpus;
use crate::model::{CpuSet, Pinning};

/// The node's CPUs, as the ledgers share them out.
pub struct CpuPlan<'a> {
    node: &'a RuntimeClaims,
    exclusive: CpuSet,
}

impl<'a> CpuPlan<'a> {
    /// `of_damaged` is what the containers of claims with damaged records have.
    pub fn new(node: &'a RuntimeClaims, of_damaged: &CpuSet) -> Self {
        let pinnings = node
            .claims
            .iter()
            .flat_map(|claim| claim.record.prepared.runtime.pinnings());
        let exclusive = match node.damaged.is_empty() {
            true => exclusive_cpus(pinnings),
            false => exclusive_cpus(pinnings).union(of_damaged),
        };
        Self { node, exclusive }
    }

    /// What the container must be given, unless it has that.
    pub fn correction(&self, pod: &Pod, container: &Container) -> Option<Resources> {
        let online = &self.node.online;
        let own = self.own_pinnings(pod, container);
        let shared: CpuSet = own.iter().map(|pinning| &pinning.cpus).collect();
        let claimed = (shared.without(&self.exclusive))
            .union(&exclusive_cpus(own.iter().copied()))
            .union(&of_damaged_claims(self.node, container));
        // CPUs may have gone offline since the claims were prepared, and a container needs one.
        let choices = [
            claimed.intersection(online),
            online.without(&self.exclusive),
            online.clone(),
        ];
        let cpus = choices.into_iter().find(|cpus| !cpus.is_empty())?;
        let memory_nodes: CpuSet = match own.iter().any(|pinning| pinning.memory_nodes.is_empty()) {
            true => CpuSet::default(),
            false => own.iter().map(|pinning| &pinning.memory_nodes).collect(),
        };

        let now = container
            .linux
            .as_ref()
            .and_then(|linux| linux.resources.as_ref()?.cpu.clone());
        let now = now.unwrap_or_default();
        let has_cpus = match now.cpus.as_str() {
            "" => cpus == *online,
            list => list.parse().as_ref() == Ok(&cpus),
        };
        let has_nodes = memory_nodes.is_empty() || now.mems.parse().as_ref() == Ok(&memory_nodes);
        // The runtime refuses a container for which two plugins set the same field.
        let unless = |is_set: bool, list: CpuSet| {
            if is_set {
                String::new()
            } else {
                list.to_string()
            }
        };
        let cpu = Cpu {
            cpus: unless(has_cpus, cpus),
            mems: unless(has_nodes, memory_nodes),
        };
        (!has_cpus || !has_nodes).then_some(Resources { cpu: Some(cpu) })
    }

    fn own_pinnings(&self, pod: &Pod, container: &Container) -> Vec<&'a Pinning> {
        let of_claims = self.node.claims.iter().flat_map(|claim| {
            let all = claim.record.prepared.runtime.cpus.iter();
            all.filter(move |pinned| container.has_mark(pod, claim, &pinned.variable))
        });
        of_claims.map(|pinned| &pinned.pinning).collect()
    }
}

/// With a claim's record lost, only its containers' variables tell which CPUs it has.
pub fn of_damaged_claims(node: &RuntimeClaims, container: &Container) -> CpuSet {
    let is_of_damaged = |name: &str| {
        node.damaged
            .iter()
            .any(|tag| name.starts_with(&tag.cpus_prefix()))
    };
    let lists = container.marks().filter(|(name, _)| is_of_damaged(name));
    let sets: Vec<CpuSet> = lists.filter_map(|(_, list)| list.parse().ok()).collect();
    sets.iter().collect()
}
