//! The claims that a driver holds, for `status`, the metrics and the fault policy.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Claims;
use super::ledger::{Ledger, Phase};
use crate::model::{Claim, ClaimRef, ClaimUid, Consumer, DeviceId, Digest};

/// A claim in the ledger, for `status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeldClaim {
    pub claim: ClaimRef,
    /// `preparing`, `prepared`, `unpreparing`, `withheld` (its CDI file is) or `damaged`.
    pub phase: String,
    pub devices: Vec<DeviceId>,
    pub consumers: Vec<Consumer>,
    /// The module that prepared it, and will unprepare it. Empty where that is unknown.
    pub module: String,
}

impl HeldClaim {
    fn new(claim: &Claim, phase: &str, module: &str) -> Self {
        Self {
            claim: claim.id.clone(),
            phase: phase.into(),
            devices: claim.devices().cloned().collect(),
            consumers: claim.consumers.clone(),
            module: module.into(),
        }
    }
}

impl Claims {
    /// Every claim in the ledger.
    pub async fn list(&self) -> Vec<HeldClaim> {
        let damaged = self
            .ledger
            .damaged()
            .into_iter()
            .map(|uid| self.best_known_claim(&uid));
        let mut claims: Vec<_> = damaged
            .map(|claim| HeldClaim::new(&claim, "damaged", ""))
            .collect();
        let mut origins = HashMap::new();
        for record in self.ledger.all() {
            let phase = match record.phase {
                Phase::Preparing => "preparing",
                Phase::Prepared if self.versions.staleness(&record).is_some() => "withheld",
                Phase::Prepared => "prepared",
                Phase::Unpreparing => "unpreparing",
            };
            if !origins.contains_key(&record.version) {
                origins.insert(
                    record.version.clone(),
                    self.origin_of(record.version.clone()).await,
                );
            }
            claims.push(HeldClaim::new(
                &record.bound.claim,
                phase,
                &origins[&record.version],
            ));
        }
        claims
    }

    pub fn count(&self) -> usize {
        self.ledger.count()
    }

    /// How many calls on claims run or wait.
    pub fn queue_depth(&self) -> usize {
        self.jobs.count()
    }

    /// The claim as the ledger has it.
    pub fn held(&self, uid: &ClaimUid) -> Option<Claim> {
        self.ledger
            .get(uid)
            .map(|record| record.bound.claim.clone())
    }

    /// A version that cannot be read has a problem of its own in `status`.
    async fn origin_of(&self, version: Digest) -> String {
        if let Some(guest) = self.versions.loaded(&version) {
            return guest.origin.clone();
        }
        let read = move |ledger: &Ledger| Ok(ledger.store.version(&version)?.decode()?.origin);
        self.ledger.on_thread(read).await.unwrap_or_default()
    }
}
