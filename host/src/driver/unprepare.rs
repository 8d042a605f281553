//! Undoes a claim, with the module and settings that prepared it.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use tracing::Instrument;

use super::attempt::Attempt;
use super::store::Intent;
use super::{Driver, Version};
use crate::claims::ledger::{Phase, Record};
use crate::model::{ClaimRef, ClaimUid};

impl Driver {
    /// Unprepares the claim. An unknown one is a success, and the API server is not asked.
    pub async fn unprepare(self: &Arc<Self>, claim: &ClaimRef, deadline: Instant) -> Result<()> {
        self.arrivals.give_up(&claim.uid);
        let work = {
            let (driver, claim) = (self.clone(), claim.clone());
            move |attempt: &Attempt| {
                let _claim = driver.lock_claim(attempt, &claim.uid)?;
                driver.unprepare_locked(attempt, &claim)
            }
        };
        let span = tracing::info_span!("unprepare", driver = %self.name, %claim);
        let result = self
            .attempt(deadline)
            .run_retrying(&self.jobs, work)
            .instrument(span)
            .await;
        result.with_context(|| format!("cannot unprepare claim {claim}"))
    }

    pub(super) fn unprepare_locked(&self, attempt: &Attempt, claim: &ClaimRef) -> Result<()> {
        match self
            .ledger
            .get(&claim.uid)
            .or_else(|| self.rebuild_damaged(claim))
        {
            Some(record) => self.undo(attempt, &record),
            None => self.forget(&claim.uid),
        }
    }

    /// The claim's lock is held.
    pub(super) fn undo(&self, attempt: &Attempt, record: &Record) -> Result<()> {
        if !record.needs_unprepare {
            return self.undo_with(attempt, None, record);
        }
        let version = self.version_by_id_blocking(&record.version).with_context(|| {
            format!("cannot load the module that prepared it; `wasdra release --force {}` forgets the claim", record.uid())
        })?;
        let _devices = self.lock_devices(attempt, &version, record.bound.claim.devices())?;
        self.undo_with(attempt, Some(&version), record)
    }

    /// The claim's lock is held, and with a version its devices' too.
    pub(super) fn undo_with(
        &self,
        attempt: &Attempt,
        version: Option<&Version>,
        record: &Record,
    ) -> Result<()> {
        if let Some(version) = version.filter(|_| record.needs_unprepare) {
            let mut record = record.clone();
            // An unfinished prepare is undone by the next call as it stands, even on a full disk.
            if record.phase == Phase::Prepared {
                record.phase = Phase::Unpreparing;
                self.ledger.put(record.clone())?;
            }
            self.cdi.remove(record.uid())?;
            let (bound, state) = (record.bound.clone(), record.state.clone());
            let intent = Intent::new(&self.ledger, record);
            attempt.call_guest(&version.runner, async |turn| {
                version.guest().unprepare(turn, intent, bound, state).await
            })?;
        }
        self.forget(record.uid())?;
        tracing::info!("unprepared");
        Ok(())
    }

    /// The CDI file goes first: one without a record would mean that the record was lost.
    pub(super) fn forget(&self, uid: &ClaimUid) -> Result<()> {
        let was_damaged = self.ledger.is_damaged(uid);
        self.cdi.remove(uid)?;
        self.ledger.remove(uid)?;
        for reason in ["CdiFileWithheld", "StatusNotWritten", "ReleaseFailed"] {
            self.problems.clear(reason, uid.as_str());
        }
        if was_damaged {
            self.review_damage();
        }
        let some_were_missing = !self.offered.borrow().missing.is_empty();
        if some_were_missing {
            self.offer();
        }
        Ok(())
    }
}
