//! Prepares a claim, or gives the answer that it already had.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tracing::Instrument;

use super::attempt::Attempt;
use super::catalog::UnknownDevice;
use super::store::Intent;
use super::{Driver, Version};
use crate::claims::cdi::Spec;
use crate::claims::ledger::{Phase, Record};
use crate::model::{
    AnsweredDevice, BoundClaim, Claim, ClaimRef, ClaimUid, DeviceId, FetchError, PreparedDevice,
    RepeatReason,
};
use crate::os::sync::lock;

/// The prepares that have arrived and not ended, so that an unprepare can overtake them for good.
#[derive(Default)]
pub(super) struct Arrivals(Mutex<HashMap<ClaimUid, Vec<Arc<Attempt>>>>);

impl Arrivals {
    pub fn give_up(&self, uid: &ClaimUid) {
        lock(&self.0)
            .get(uid)
            .into_iter()
            .flatten()
            .for_each(|attempt| attempt.give_up());
    }
}

/// A prepare that has arrived. Dropping it gives it up.
pub struct PendingPrepare {
    driver: Arc<Driver>,
    claim: ClaimRef,
    attempt: Arc<Attempt>,
    fetched: Option<Result<Claim, FetchError>>,
}

impl PendingPrepare {
    /// The claim's devices, or none if it cannot be fetched.
    pub async fn devices(&mut self) -> Vec<DeviceId> {
        let fetched = self.fetch().await;
        self.fetched
            .insert(fetched)
            .iter()
            .flat_map(Claim::devices)
            .cloned()
            .collect()
    }

    /// Forgets the fetched claim, which a long wait may have outdated.
    pub fn refetch(&mut self) {
        self.fetched = None;
    }

    /// Prepares the claim. The answer is on disk when this returns it.
    pub async fn run(mut self) -> Result<Vec<AnsweredDevice>> {
        let span = tracing::info_span!("prepare", driver = %self.driver.name, claim = %self.claim);
        let prepare = async {
            let claim = Arc::new(self.fetch().await?);
            let driver = self.driver.clone();
            driver.learn_unknown_damage().await;
            let work = move |attempt: &Attempt| driver.prepare(attempt, &claim);
            match self
                .attempt
                .run_retrying(&self.driver.jobs, work.clone())
                .await
            {
                // Another host, or a hot-plug not yet seen here, may have offered the device.
                Err(error) if error.is::<UnknownDevice>() && self.driver.refresh().await => {
                    self.attempt.run_retrying(&self.driver.jobs, work).await
                }
                result => result,
            }
        };
        prepare
            .instrument(span)
            .await
            .with_context(|| format!("cannot prepare claim {}", self.claim))
    }

    async fn fetch(&mut self) -> Result<Claim, FetchError> {
        if let Some(fetched) = self.fetched.take() {
            return fetched;
        }
        let fetch = self.driver.env.claims.fetch(&self.driver.name, &self.claim);
        let fetched = tokio::time::timeout_at(self.attempt.deadline.into(), fetch).await;
        fetched.unwrap_or_else(|_| {
            Err(FetchError::Unavailable(
                "no answer before the deadline".into(),
            ))
        })
    }
}

impl Drop for PendingPrepare {
    fn drop(&mut self) {
        let mut arrivals = lock(&self.driver.arrivals.0);
        if let Some(attempts) = arrivals.get_mut(&self.claim.uid) {
            attempts.retain(|attempt| !Arc::ptr_eq(attempt, &self.attempt));
            if attempts.is_empty() {
                arrivals.remove(&self.claim.uid);
            }
        }
    }
}

impl Driver {
    /// Call it as the kubelet's call arrives: an unprepare that comes later cancels the prepare.
    pub fn begin_prepare(self: &Arc<Self>, claim: ClaimRef, deadline: Instant) -> PendingPrepare {
        let attempt = self.attempt(deadline);
        lock(&self.arrivals.0)
            .entry(claim.uid.clone())
            .or_default()
            .push(attempt.clone());
        PendingPrepare {
            driver: self.clone(),
            claim,
            attempt,
            fetched: None,
        }
    }

    fn prepare(self: &Arc<Self>, attempt: &Attempt, claim: &Claim) -> Result<Vec<AnsweredDevice>> {
        let _claim = self.lock_claim(attempt, &claim.id.uid)?;
        let record = match self.ledger.get(&claim.id.uid) {
            Some(record)
                if record.phase == Phase::Prepared && record.bound.claim.same_allocation(claim) =>
            {
                self.ledger.sync()?;
                self.note_consumers(record, &claim.consumers)
            }
            Some(record) => {
                self.undo(attempt, &record)
                    .context("an earlier prepare must be undone first")?;
                self.prepare_anew(attempt, claim)?
            }
            None => self.prepare_anew(attempt, claim)?,
        };
        let record = self.bring_up_to_date(attempt, record)?;
        Ok(self.spec(&record).into_answer())
    }

    fn prepare_anew(self: &Arc<Self>, attempt: &Attempt, claim: &Claim) -> Result<Arc<Record>> {
        let was_damaged = self.ledger.is_damaged(&claim.id.uid);
        ensure!(
            was_damaged || !self.is_retiring(),
            "the driver was removed from this host's config"
        );
        let catalog = self.catalog();
        let version = &catalog.version;
        let devices = claim
            .devices()
            .map(|id| catalog.device(id))
            .collect::<Result<_, _>>()?;
        let bound = BoundClaim {
            claim: claim.clone(),
            devices,
        };

        let devices_lock = self.lock_devices(attempt, version, claim.devices())?;
        self.check_free(&bound)?;
        let boot_id = self.env.node.boot_id.clone();
        let mut record = Record::new(
            bound,
            version.id.clone(),
            boot_id,
            version.description.needs_unprepare,
        );
        if was_damaged {
            // A pod may be using the claim, so this counts as a repeat, whose failure undoes nothing.
            record.phase = Phase::Prepared;
            record.prepared.devices = vec![PreparedDevice::default(); claim.allocations.len()];
            record.unfinished_repeat = Some(RepeatReason::Reboot);
            let record = self.ledger.put(record)?;
            self.review_damage();
            return Ok(record);
        }

        let prepared = self.call_prepare(attempt, version, record, None);
        if let (Err(_), Some(begun)) = (&prepared, self.ledger.get(&claim.id.uid)) {
            // If this fails too the record stays, and the next call tries again.
            if let Err(error) = self.undo_with(attempt, Some(version), &begun) {
                tracing::warn!("cannot undo the failed prepare yet: {error:#}");
            }
        }
        drop(devices_lock);
        prepared
    }

    /// Runs the guest, and stores its answer. The claim's and the devices' locks are held.
    pub(super) fn call_prepare(
        self: &Arc<Self>,
        attempt: &Attempt,
        version: &Version,
        record: Record,
        repeat: Option<(RepeatReason, BoundClaim)>,
    ) -> Result<Arc<Record>> {
        let (reason, bound) = match repeat {
            Some((reason, bound)) => (Some(reason), Arc::new(bound)),
            None => (None, record.bound.clone()),
        };
        let earlier_state = record.state.clone();
        let intent = Intent::new(
            &self.ledger,
            Record {
                unfinished_repeat: reason,
                bound: bound.clone(),
                ..record
            },
        );
        let repeat = reason.map(|reason| (reason, earlier_state.as_deref()));
        let (prepared, state) = attempt.call_guest(&version.runner, async |turn| {
            version
                .guest()
                .prepare(turn, intent.clone(), bound, repeat)
                .await
        })?;

        let mut record = intent.record();
        record.phase = Phase::Prepared;
        record.unfinished_repeat = None;
        record.boot_id.clone_from(&self.env.node.boot_id);
        record.prepared = prepared;
        record.state = state.or(record.state);
        let spec = self.spec(&record);

        record.cdi_ids = spec.ids();
        let record = self.ledger.put(record)?;
        tracing::info!(
            devices = record.bound.devices.len(),
            repeat = reason.is_some(),
            "prepared"
        );
        self.write_status(&record);
        Ok(record)
    }

    pub(super) fn spec(&self, record: &Record) -> Spec {
        Spec::new(
            &self.name,
            &record.bound.claim,
            &record.prepared,
            &record.cdi_ids,
        )
    }
}
