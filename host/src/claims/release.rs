//! Releases claims that the kubelet never unprepared.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tracing::Instrument;

use super::ledger::{LockedClaim, Record};
use super::{Claims, HeldClaim};
use crate::model::text::one_line;
use crate::model::{Allocation, Claim, ClaimRef, ClaimUid, Consumer, DeviceId, FetchError, PodRef};

const LOOKS_PER_PERIOD: u32 = 20;
const PAUSE_BOUNDS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(30));
/// The most that a claim can be reserved for at once.
const MAX_CONSUMERS: usize = 256;
const BY_FORCE: &str = "--force releases it all the same";

impl Claims {
    /// Unprepares a claim by hand. With `force` it is forgotten even if in use or if the guest fails.
    pub async fn release(self: &Arc<Self>, held: &HeldClaim, force: bool) -> Result<()> {
        if !force {
            self.check_unused(held).await?;
        }
        self.arrivals.overtake(&held.claim.uid);
        let attempt = self.own_attempt();
        let (claims, own, claim) = (self.clone(), attempt.clone(), held.claim.clone());
        let job = async move {
            let locked = claims.lock_claim(&own, &claim.uid).await?;
            match claims.unprepare_locked(&own, &locked, &claim).await {
                Err(error) if force => {
                    tracing::warn!("forgetting the claim although its unprepare failed: {error:#}");
                    claims.forget(&locked).await
                }
                result => result.inspect_err(|error| tracing::warn!("cannot unprepare: {error:#}")).with_context(|| {
                    format!("cannot unprepare claim {claim} (`wasdra release --force` forgets it all the same)")
                }),
            }
        };
        let span = tracing::info_span!("release", driver = %self.name(), claim = %held.claim);
        self.jobs.run(&attempt, job).instrument(span).await
    }

    async fn check_unused(&self, held: &HeldClaim) -> Result<()> {
        let claim = &held.claim;
        let unknown = || format!("cannot tell whether a pod uses claim {claim}; {BY_FORCE}");
        let pods = self.env.pods.pods().await.with_context(unknown)?;
        let refuse_if_used = |consumers: &[Consumer]| match listed_user(
            claim,
            &held.devices,
            consumers,
            &pods,
        ) {
            Some(pod) => {
                let pod = one_line(&format!("{}/{}", pod.namespace, pod.name));
                bail!("the kubelet still lists pod {pod}, which reserved claim {claim}; {BY_FORCE}")
            }
            None => Ok(()),
        };
        refuse_if_used(&held.consumers)?;
        ensure!(
            held.phase != "damaged" || !held.consumers.is_empty(),
            "the record of claim {claim} is damaged, so its pods are unknown; {BY_FORCE}"
        );
        // A pod may have joined the claim since it was prepared.
        match self.env.claims.fetch(self.name(), claim).await {
            Ok(now) => refuse_if_used(&now.consumers),
            Err(FetchError::Gone | FetchError::NotAllocated) => Ok(()),
            Err(_) if pods.iter().all(|pod| pod.namespace != claim.namespace) => Ok(()),
            Err(unavailable) => Err(unavailable).with_context(unknown),
        }
    }

    /// Releases the claims that hold one of `claim`'s devices although they are over, if the kubelet
    /// was told to skip their unprepare. Its list of pods is no help here, since the new claim's pod
    /// may have the name of the old one's.
    pub(super) async fn release_former_holders(self: &Arc<Self>, claim: &Claim) -> Result<()> {
        let holders = claim.devices().flat_map(|id| self.ledger.holders(id));
        let never_unprepared: BTreeMap<_, _> = holders
            .filter(|holder| *holder.uid() != claim.id.uid)
            .filter(|holder| {
                (holder.bound.claim.allocations.iter()).all(Allocation::skips_unprepare)
            })
            .map(|holder| (holder.uid().clone(), holder))
            .collect();
        for holder in never_unprepared.into_values() {
            let former = &holder.bound.claim;
            match self.env.claims.fetch(self.name(), &former.id).await {
                Ok(now) if now.devices().eq(former.devices()) => {}
                // The device stays held, which fails the prepare unless the two may share it.
                Err(FetchError::Unavailable(_)) => {}
                Ok(_) | Err(FetchError::Gone | FetchError::NotAllocated) => {
                    let span = tracing::info_span!("release", former = %former.id);
                    let released = self.release_unless_changed(holder.clone()).instrument(span);
                    (released.await)
                        .with_context(|| format!("cannot release claim {} first", former.id))?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn keep_releasing(self: Arc<Self>) {
        let pause =
            (self.env.release_after / LOOKS_PER_PERIOD).clamp(PAUSE_BOUNDS.0, PAUSE_BOUNDS.1);
        let mut abandoned_since = HashMap::new();
        self.search_api_server(true).await;
        loop {
            tokio::time::sleep(pause).await;
            self.search_api_server(false).await;
            // If the API server or the kubelet does not answer, we cannot tell whether a claim is in
            // use, so its grace period starts again.
            abandoned_since = self
                .release_abandoned(&abandoned_since)
                .await
                .unwrap_or_default();
        }
    }

    /// Releases the claims whose grace period is over. Gives the abandoned ones, each with the time
    /// at which it was first seen so.
    async fn release_abandoned(
        self: &Arc<Self>,
        earlier: &HashMap<ClaimUid, Instant>,
    ) -> Result<HashMap<ClaimUid, Instant>> {
        self.catch_up().await?;
        let (records, mut abandoned) = (self.ledger.all(), HashMap::new());
        if records.is_empty() || !self.leads().await? {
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
                tracing::warn!(driver = %self.name(), %claim, "releasing a claim that the kubelet never unprepared");
                let span = tracing::info_span!("release", driver = %self.name(), %claim);
                let released = self
                    .release_unless_changed(record.clone())
                    .instrument(span)
                    .await;
                let released = released.with_context(|| format!("cannot release claim {claim}"));
                self.problems
                    .track("ReleaseFailed", claim.uid.as_str(), released);
            }
        }
        Ok(abandoned)
    }

    /// The claim may have been allocated and prepared anew since it was judged abandoned.
    async fn release_unless_changed(self: &Arc<Self>, judged: Arc<Record>) -> Result<()> {
        let attempt = self.own_attempt();
        let (claims, own) = (self.clone(), attempt.clone());
        let job = async move {
            let locked = claims.lock_claim(&own, judged.uid()).await?;
            match locked.record() {
                Some(record) if record == judged => claims.undo(&own, &locked, record).await,
                _ => Ok(()),
            }
        };
        self.jobs.run(&attempt, job).await
    }

    /// The kubelet is asked first, so a node whose pods all run costs the API server nothing.
    async fn is_abandoned(self: &Arc<Self>, record: &Record, pods: &[PodRef]) -> Result<bool> {
        let claim = &record.bound.claim;
        let devices: Vec<_> = claim.devices().cloned().collect();
        if listed_user(&claim.id, &devices, &claim.consumers, pods).is_some() {
            return Ok(false);
        }
        match self.env.claims.fetch(self.name(), &claim.id).await {
            Ok(now) if now.devices().eq(claim.devices()) => {
                // A pod that joins a prepared claim causes no call, so it is noticed here.
                if now
                    .consumers
                    .iter()
                    .any(|consumer| !claim.consumers.contains(consumer))
                {
                    let locked = self.lock_claim(&self.own_attempt(), &now.id.uid).await?;
                    self.on_thread(move |_| {
                        Ok(locked
                            .record()
                            .map(|record| note_consumers(&locked, record, &now.consumers)))
                    })
                    .await?;
                }
                Ok(false)
            }
            Ok(_) | Err(FetchError::Gone | FetchError::NotAllocated) => Ok(true),
            Err(unavailable) => Err(unavailable.into()),
        }
    }
}

/// Adds new consumers to the record. It blocks, and its failure must fail no prepare.
pub(super) fn note_consumers(
    locked: &LockedClaim,
    record: Arc<Record>,
    now: &[Consumer],
) -> Arc<Record> {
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
    locked.update(updated).unwrap_or_else(|error| {
        tracing::warn!("cannot record the claim's new consumers: {error:#}");
        record
    })
}

/// A claim that is reserved for a pod group names no pod. The group's pods are known by what the
/// kubelet says their containers have, which it does in every version that has pod groups.
fn listed_user<'a>(
    claim: &ClaimRef,
    devices: &[DeviceId],
    consumers: &[Consumer],
    pods: &'a [PodRef],
) -> Option<&'a PodRef> {
    let mut nearby = pods.iter().filter(|pod| pod.namespace == claim.namespace);
    nearby.find(|pod| {
        consumers
            .iter()
            .any(|consumer| match consumer.resource.as_str() {
                "pods" => consumer.name == pod.name,
                _ => (pod.claim_devices.iter())
                    .any(|(name, device)| *name == claim.name && devices.contains(device)),
            })
    })
}
