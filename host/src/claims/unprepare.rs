//! Undoes a claim, with the module and settings that prepared it.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use tracing::Instrument;

use super::Claims;
use super::intent::Intent;
use super::jobs::Attempt;
use super::ledger::{LockedClaim, LockedDevices, Phase, Record};
use crate::devices::LoadedGuest;
use crate::guest::Turn;
use crate::model::{ClaimRef, RuntimeEdits};

impl Claims {
    /// Unprepares the claim. An unknown one is a success, and the API server is not asked.
    pub async fn unprepare(self: &Arc<Self>, claim: &ClaimRef, deadline: Instant) -> Result<()> {
        self.arrivals.overtake(&claim.uid);
        let attempt = Attempt::until(deadline.into());
        let (claims, own, id) = (self.clone(), attempt.clone(), claim.clone());
        let job = async move {
            let unprepare = || async {
                let locked = claims.lock_claim(&own, &id.uid).await?;
                claims.unprepare_locked(&own, &locked, &id).await
            };
            own.retrying(unprepare).await
        };
        let span = tracing::info_span!("unprepare", driver = %self.name(), %claim);
        let result = self.jobs.run(&attempt, job).instrument(span).await;
        result.with_context(|| format!("cannot unprepare claim {claim}"))
    }

    pub(super) async fn unprepare_locked(
        self: &Arc<Self>,
        attempt: &Attempt,
        locked: &LockedClaim,
        claim: &ClaimRef,
    ) -> Result<()> {
        let record = match locked.record() {
            Some(record) => record,
            None if self.ledger.is_damaged(locked.uid()) => self.rebuild_record(claim).await?,
            None => return self.forget(locked).await,
        };
        self.undo(attempt, locked, record).await
    }

    pub(super) async fn undo(
        self: &Arc<Self>,
        attempt: &Attempt,
        locked: &LockedClaim,
        record: Arc<Record>,
    ) -> Result<()> {
        if !record.needs_unprepare {
            if !record.prepared.runtime.links.is_empty() {
                self.begin_undo(locked, record).await?;
            }
            return self
                .forget(locked)
                .await
                .inspect(|()| tracing::info!("unprepared"));
        }
        let guest = attempt
            .wait("its module", self.versions.get(&record.version))
            .await;
        let guest = guest.with_context(|| {
            format!("cannot load the module that prepared it; `wasdra release --force {}` forgets the claim", record.uid())
        })?;
        let locked = attempt
            .wait(
                "its devices' locks",
                locked.lock_devices(&record.bound.claim, &guest),
            )
            .await?;
        let turn = attempt.wait("its turn", self.turn(&guest)).await?;
        self.call_unprepare(turn, &locked, &guest, record).await
    }

    /// Runs the guest, and forgets the claim if that succeeds.
    pub(super) async fn call_unprepare(
        self: &Arc<Self>,
        turn: Turn,
        locked: &LockedDevices,
        guest: &LoadedGuest,
        record: Arc<Record>,
    ) -> Result<()> {
        let record = self.begin_undo(&locked.claim, record).await?;
        let intent = Intent::new(locked, (*record).clone(), self.devices.changes());
        guest
            .calls
            .unprepare(turn, intent, record.bound.clone(), record.state.clone())
            .await?;
        self.forget(&locked.claim)
            .await
            .inspect(|()| tracing::info!("unprepared"))
    }

    /// From here on no container starts with the claim. Its links come back before the guest runs,
    /// since the guest may unbind their devices.
    async fn begin_undo(
        self: &Arc<Self>,
        locked: &LockedClaim,
        record: Arc<Record>,
    ) -> Result<Arc<Record>> {
        let claim = locked.clone();
        let begin = move |claims: &Self| {
            // The next call undoes any other record as it stands.
            if record.phase == Phase::Prepared || record.not_finished {
                claim.begin_undo(&record)?;
            }
            claims.cdi.remove(claim.uid())?;
            Ok(claim.record().unwrap_or(record))
        };
        let record = self.on_thread(begin).await?;
        (self.take_links_back(locked, &record, &RuntimeEdits::default())).await?;
        Ok(record)
    }

    /// The CDI file goes first: one without a record would mean that the record was lost.
    pub(super) async fn forget(self: &Arc<Self>, locked: &LockedClaim) -> Result<()> {
        let (claim, record) = (locked.clone(), locked.record());
        let remove = move |claims: &Self| {
            if let Some(record) = claim.record() {
                claims.note_cpus_owed(&record);
            }
            claims.cdi.remove(claim.uid())?;
            claims
                .metadata
                .remove(claim.uid(), claim.record().as_deref())?;
            claim.remove()
        };
        self.on_thread(remove).await?;
        for reason in ["CdiFileWithheld", "StatusNotWritten", "ReleaseFailed"] {
            self.problems.clear(reason, locked.uid().as_str());
        }
        self.devices.forget_missing();
        if let Some(record) = record {
            self.give_cpus_back(&record).await;
        }
        self.review_damage().await
    }
}
