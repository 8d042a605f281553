//! Releases claims that the kubelet never unprepared.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::{Driver, HeldClaim};
use crate::claims::ledger::Record;
use crate::model::text::one_line;
use crate::model::{ClaimRef, ClaimUid, Consumer, FetchError, PodRef};

const LOOKS_PER_PERIOD: u32 = 20;
const PAUSE_BOUNDS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(30));
/// The most that a claim can be reserved for at once.
const MAX_CONSUMERS: usize = 256;

impl Driver {
    /// Unprepares a claim by hand. With `force` it is forgotten even if in use or if the guest fails.
    pub async fn release(self: &Arc<Self>, held: &HeldClaim, force: bool) -> Result<()> {
        let claim = &held.claim;
        if !force {
            let pods = self.env.pods.pods().await.with_context(|| {
                format!(
                    "cannot tell whether a pod uses claim {claim}; --force releases it all the same"
                )
            })?;
            let now = self
                .env
                .claims
                .fetch(&self.name, claim)
                .await
                .map(|now| now.consumers)
                .unwrap_or_default();
            if let Some(pod) = listed_user(claim, &held.consumers, &pods)
                .or_else(|| listed_user(claim, &now, &pods))
            {
                let pod = one_line(&format!("{}/{}", pod.namespace, pod.name));
                bail!(
                    "the kubelet still lists pod {pod}, which reserved claim {claim}; --force releases it all the same"
                );
            }
            if held.phase == "damaged" && held.consumers.is_empty() {
                bail!(
                    "the record of claim {claim} is damaged, so its pods are unknown; --force releases it all the same"
                );
            }
        }
        let claim = claim.clone();
        self.arrivals.give_up(&claim.uid);
        self.offload(move |driver, attempt| {
            let _span = tracing::info_span!("release", driver = %driver.name, %claim).entered();
            let _claim = driver.lock_claim(attempt, &claim.uid)?;
            match driver.unprepare_locked(attempt, &claim) {
                Err(error) if force => {
                    tracing::warn!("forgetting the claim although its unprepare failed: {error:#}");
                    driver.forget(&claim.uid)
                }
                result => result.with_context(|| {
                    format!("cannot unprepare claim {claim} (`wasdra release --force` forgets it all the same)")
                }),
            }
        })
        .await
    }

    /// The claim may have been allocated and prepared anew since it was judged abandoned.
    async fn release_unless_changed(self: &Arc<Self>, judged: Arc<Record>) -> Result<()> {
        self.offload(move |driver, attempt| {
            let claim = &judged.bound.claim.id;
            let _span = tracing::info_span!("release", driver = %driver.name, %claim).entered();
            let _claim = driver.lock_claim(attempt, &claim.uid)?;
            if driver
                .ledger
                .get(&claim.uid)
                .is_some_and(|record| record == judged)
            {
                driver
                    .undo(attempt, &judged)
                    .with_context(|| format!("cannot release claim {claim}"))?;
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn keep_sweeping(self: Arc<Self>) {
        let pause =
            (self.env.release_after / LOOKS_PER_PERIOD).clamp(PAUSE_BOUNDS.0, PAUSE_BOUNDS.1);
        let mut abandoned_since = HashMap::new();
        self.learn_all_damage().await;
        loop {
            tokio::time::sleep(pause).await;
            self.learn_unknown_damage().await;
            // Silence from either source proves nothing, so it restarts every period.
            abandoned_since = self.sweep(&abandoned_since).await.unwrap_or_default();
        }
    }

    async fn sweep(
        self: &Arc<Self>,
        earlier: &HashMap<ClaimUid, Instant>,
    ) -> Result<HashMap<ClaimUid, Instant>> {
        self.catch_up().await?;
        let mut abandoned = HashMap::new();
        let records = self.ledger.all();
        if records.is_empty() || !self.leads() {
            return Ok(abandoned);
        }
        let pods = self.env.pods.pods().await?;
        for record in records {
            let claim = &record.bound.claim.id;
            if !self.is_abandoned(&record, &pods).await? {
                continue;
            }
            let since = earlier
                .get(&claim.uid)
                .copied()
                .unwrap_or_else(Instant::now);
            abandoned.insert(claim.uid.clone(), since);
            if since.elapsed() >= self.env.release_after {
                tracing::warn!(driver = %self.name, %claim, "releasing a claim that the kubelet never unprepared");
                let released = self.release_unless_changed(record.clone()).await;
                self.problems
                    .track("ReleaseFailed", claim.uid.as_str(), released);
            }
        }
        Ok(abandoned)
    }

    /// The kubelet is asked first, so a node whose pods all run costs the API server nothing.
    async fn is_abandoned(self: &Arc<Self>, record: &Record, pods: &[PodRef]) -> Result<bool> {
        let claim = &record.bound.claim;
        if listed_user(&claim.id, &claim.consumers, pods).is_some() {
            return Ok(false);
        }
        match self.env.claims.fetch(&self.name, &claim.id).await {
            Ok(now) if now.devices().eq(claim.devices()) => {
                // A pod that joins a prepared claim causes no call, so it is learnt of here.
                if now
                    .consumers
                    .iter()
                    .any(|consumer| !claim.consumers.contains(consumer))
                {
                    self.offload(move |driver, attempt| {
                        let _claim = driver.lock_claim(attempt, &now.id.uid)?;
                        Ok(driver
                            .ledger
                            .get(&now.id.uid)
                            .map(|record| driver.note_consumers(record, &now.consumers)))
                    })
                    .await?;
                }
                Ok(false)
            }
            Ok(_) | Err(FetchError::Gone | FetchError::NotAllocated) => Ok(true),
            Err(unavailable) => Err(unavailable.into()),
        }
    }

    /// Adds new consumers to the record, whose lock is held. Failing to must fail no prepare.
    pub(super) fn note_consumers(&self, record: Arc<Record>, now: &[Consumer]) -> Arc<Record> {
        let known = &record.bound.claim.consumers;
        if now.iter().all(|consumer| known.contains(consumer)) {
            return record;
        }
        let earlier = known.iter().filter(|consumer| !now.contains(consumer));
        let mut updated = (*record).clone();
        Arc::make_mut(&mut updated.bound).claim.consumers = now
            .iter()
            .chain(earlier)
            .take(MAX_CONSUMERS * 2)
            .cloned()
            .collect();
        self.ledger.put(updated).unwrap_or_else(|error| {
            tracing::warn!("cannot record the claim's new consumers: {error:#}");
            record
        })
    }
}

/// A consumer that is no pod, such as a pod group, may stand for any pod of the namespace.
fn listed_user<'a>(
    claim: &ClaimRef,
    consumers: &[Consumer],
    pods: &'a [PodRef],
) -> Option<&'a PodRef> {
    let mut nearby = pods.iter().filter(|pod| pod.namespace == claim.namespace);
    nearby.find(|pod| {
        consumers
            .iter()
            .any(|consumer| consumer.resource != "pods" || consumer.name == pod.name)
    })
}
