//! Tells which claims a pod or a container has.

use crate::adapters::proto::nri::{Container, Pod};
use crate::claims::RuntimeClaim;
use crate::model::text::one_line;

impl Pod {
    /// For messages.
    pub(super) fn full_name(&self) -> String {
        one_line(&format!("{}/{}", self.namespace, self.name))
    }

    /// Whether the claim was reserved for this pod when it was prepared. A pod that joins later, or
    /// belongs to a pod group, is known only by its containers.
    pub(super) fn reserved(&self, claim: &RuntimeClaim) -> bool {
        (claim.record.bound.claim.consumers.iter()).any(|consumer| consumer.uid == self.uid)
    }
}

impl Container {
    pub(super) fn is_stopped(&self) -> bool {
        self.state == 4
    }

    /// The variables that claims' CDI files may have set, with their values.
    pub(super) fn marks(&self) -> impl Iterator<Item = (&str, &str)> {
        let ours = self
            .env
            .iter()
            .filter(|entry| entry.starts_with(b"WASDRA_"));
        ours.filter_map(|entry| str::from_utf8(entry).ok()?.split_once('='))
    }

    /// Any pod can set any variable, so only those count that could have used the claim anyway.
    pub(super) fn has_mark(&self, pod: &Pod, claim: &RuntimeClaim, variable: &str) -> bool {
        pod.namespace == claim.record.bound.claim.id.namespace
            && self.marks().any(|(name, _)| name == variable)
    }

    pub(super) fn uses(&self, pod: &Pod, claim: &RuntimeClaim) -> bool {
        let edits = &claim.record.prepared.runtime;
        let variables = edits.cpus.iter().map(|pinned| &pinned.variable);
        let mut variables = variables.chain(edits.links.iter().map(|lent| &lent.variable));
        variables.any(|variable| self.has_mark(pod, claim, variable))
    }
}
