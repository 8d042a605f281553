//! Prepares a claim, or gives the answer that it already had.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Claims;
use super::cdi::{Spec, require_same_vendor_ids};
use super::intent::Intent;
use super::jobs::Attempt;
use super::ledger::{DeviceMetadata, LockedClaim, LockedDevices, Phase, Record};
use crate::devices::{LoadedGuest, UnknownDevice};
use crate::guest::{GuestError, Turn};
use crate::model::{
    AnsweredDevice, BoundClaim, Claim, ClaimRef, ClaimUid, FetchError, PreparedDevice, RepeatReason,
};
use crate::os::sync::lock;

/// The prepares that have arrived and not ended, so that an unprepare can overtake them for good.
#[derive(Default)]
pub(super) struct Arrivals(Mutex<HashMap<ClaimUid, Weak<CancellationToken>>>);

impl Arrivals {
    pub fn overtake(&self, uid: &ClaimUid) {
        if let Some(overtaken) = lock(&self.0).remove(uid).and_then(|token| token.upgrade()) {
            overtaken.cancel();
        }
    }

    fn arrive(&self, uid: &ClaimUid) -> Arc<CancellationToken> {
        let mut arrivals = lock(&self.0);
        arrivals.retain(|_, token| token.strong_count() > 0);
        let known = arrivals.entry(uid.clone()).or_default();
        let token = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&token);
        token
    }
}

/// A prepare that has arrived. Dropping it gives it up.
pub struct PendingPrepare {
    claims: Arc<Claims>,
    claim: ClaimRef,
    attempt: Attempt,
    fetched: Option<Result<Claim, FetchError>>,
    _arrival: Arc<CancellationToken>,
}

impl PendingPrepare {
    /// The claim, or none if it cannot be fetched. [`Self::run`] then gives that error.
    pub async fn fetched(&mut self) -> Option<&Claim> {
        let fetched = self.fetch().await;
        self.fetched.insert(fetched).as_ref().ok()
    }

    /// Forgets the fetched claim, which a long wait may have outdated.
    pub fn refetch(&mut self) {
        self.fetched = None;
    }

    /// Prepares the claim. The answer is on disk when this returns it.
    pub async fn run(mut self) -> Result<Vec<AnsweredDevice>> {
        let span =
            tracing::info_span!("prepare", driver = %self.claims.name(), claim = %self.claim);
        let prepare = async {
            let claim = self.fetch().await?;
            self.claims.recover_unknown_claims().await?;
            self.claims.release_former_holders(&claim).await?;
            let (claims, attempt) = (self.claims.clone(), self.attempt.clone());
            let job = async move {
                let prepare = || attempt.retrying(|| claims.prepare(&attempt, &claim));
                match prepare().await {
                    // Another host, or a hot-plug not yet seen here, may have offered the device.
                    Err(error) if error.is::<UnknownDevice>() && claims.devices.refresh().await => {
                        prepare().await
                    }
                    result => result,
                }
            };
            self.claims.jobs.run(&self.attempt, job).await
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
        let fetch = self
            .claims
            .env
            .claims
            .fetch(self.claims.name(), &self.claim);
        let fetched = tokio::time::timeout_at(self.attempt.deadline, fetch).await;
        fetched.unwrap_or_else(|_| {
            Err(FetchError::Unavailable(
                "no answer before the deadline".into(),
            ))
        })
    }
}

impl Claims {
    /// Call it as the kubelet's call arrives: an unprepare that comes later cancels the prepare.
    pub fn begin_prepare(self: &Arc<Self>, claim: ClaimRef, deadline: Instant) -> PendingPrepare {
        let arrival = self.arrivals.arrive(&claim.uid);
        PendingPrepare {
            claims: self.clone(),
            claim,
            attempt: Attempt::new(deadline.into(), arrival.child_token()),
            fetched: None,
            _arrival: arrival,
        }
    }

    async fn prepare(
        self: &Arc<Self>,
        attempt: &Attempt,
        claim: &Claim,
    ) -> Result<Vec<AnsweredDevice>> {
        let locked = self.lock_claim(attempt, &claim.id.uid).await?;
        let record = match locked.record() {
            Some(record)
                if (record.phase == Phase::Prepared || self.can_resume(&record))
                    && record.bound.claim.same_allocation(claim) =>
            {
                let (own, consumers) = (locked.clone(), claim.consumers.clone());
                let repeat = move |claims: &Self| {
                    claims.ledger.sync()?;
                    Ok(super::release::note_consumers(&own, record, &consumers))
                };
                match self.on_thread(repeat).await? {
                    record if record.phase == Phase::Prepared => record,
                    record => self.resume(attempt, &locked, &record).await?,
                }
            }
            Some(record) => {
                let undone = self.undo(attempt, &locked, record).await;
                undone.context("an earlier prepare must be undone first")?;
                self.prepare_anew(attempt, &locked, claim).await?
            }
            None => self.prepare_anew(attempt, &locked, claim).await?,
        };
        let record = self.repeat_while_stale(attempt, &locked, record).await?;
        let applied = self.apply_runtime_edits(&record.prepared.runtime);
        attempt.wait("the container runtime", applied).await?;
        let spec = self.write_cdi_file(&locked, record.clone()).await?;
        let mut answer = spec.into_answer();
        self.metadata.add_ids(&record, &mut answer);
        Ok(answer)
    }

    async fn prepare_anew(
        self: &Arc<Self>,
        attempt: &Attempt,
        locked: &LockedClaim,
        claim: &Claim,
    ) -> Result<Arc<Record>> {
        let was_damaged = self.ledger.is_damaged(locked.uid());
        ensure!(
            was_damaged || !self.devices.is_retiring(),
            "the driver was removed from wasdra's config on this node"
        );
        let catalog = self.devices.catalog();
        let guest = &catalog.guest;
        let devices = claim
            .devices()
            .map(|id| catalog.device(id))
            .collect::<Result<_, _>>()?;
        let bound = BoundClaim {
            claim: claim.clone(),
            devices,
        };
        let locked = attempt
            .wait("its devices' locks", locked.lock_devices(claim, guest))
            .await?;
        self.review_damage().await?;
        self.check_free(&locked, &bound)?;

        let mut record = self.new_record(bound, guest);
        if guest.device_metadata {
            record.device_metadata = Some(DeviceMetadata::plan(claim, &self.ledger.all())?);
        }
        if was_damaged {
            // A pod may be using the claim, so this counts as a repeat, whose failure undoes nothing.
            record.phase = Phase::Prepared;
            record.prepared.devices = vec![PreparedDevice::default(); claim.allocations.len()];
            record.unfinished_repeat = Some(RepeatReason::Reboot);
            let record = self.on_thread(move |_| locked.put(record)).await?;
            self.review_damage().await?;
            return Ok(record);
        }
        self.prepare_or_undo(attempt, &locked, guest, record).await
    }

    /// Whether the guest asked to be called again. A reboot has lost what it was waiting for.
    fn can_resume(&self, record: &Record) -> bool {
        record.not_finished
            && record.phase != Phase::Unpreparing
            && self.versions.is_of_this_boot(record)
    }

    /// Goes on with a first prepare, with the version and the devices that it began with.
    async fn resume(
        self: &Arc<Self>,
        attempt: &Attempt,
        locked: &LockedClaim,
        record: &Record,
    ) -> Result<Arc<Record>> {
        let guest = attempt
            .wait("its module", self.versions.get(&record.version))
            .await?;
        let devices = locked.lock_devices(&record.bound.claim, &guest);
        let locked = attempt.wait("its devices' locks", devices).await?;
        self.prepare_or_undo(attempt, &locked, &guest, record.clone())
            .await
    }

    async fn prepare_or_undo(
        self: &Arc<Self>,
        attempt: &Attempt,
        locked: &LockedDevices,
        guest: &LoadedGuest,
        draft: Record,
    ) -> Result<Arc<Record>> {
        let turn = attempt.wait("its turn", self.turn(guest)).await?;
        let prepared = self.call_prepare(turn, locked, guest, draft).await;
        // A guest that is blocked in the kernel keeps the locks, and a later call undoes its work.
        let has_ended = |error: &anyhow::Error| {
            error
                .downcast_ref()
                .is_none_or(|e: &GuestError| !e.still_running && !e.not_finished)
        };
        if let Some(begun) = locked
            .claim
            .record()
            .filter(|_| prepared.as_ref().is_err_and(has_ended))
        {
            let undo = async {
                self.call_unprepare(self.turn(guest).await?, locked, guest, begun)
                    .await
            };
            // If this fails too the record stays, and the next call tries again.
            if let Err(error) = undo.await {
                tracing::warn!("cannot undo the failed prepare yet: {error:#}");
            }
        }
        prepared
    }

    /// Runs the guest again if the node has rebooted or a device has changed. Until it has, the
    /// claim has no CDI file, so that no container starts with the wrong device.
    pub(super) async fn repeat_while_stale(
        self: &Arc<Self>,
        attempt: &Attempt,
        locked: &LockedClaim,
        mut record: Arc<Record>,
    ) -> Result<Arc<Record>> {
        while let Some(reason) = self.versions.staleness(&record) {
            self.withhold_cdi_file(locked).await?;
            let guest = attempt
                .wait("its module", self.versions.get(&record.version))
                .await?;
            let locked = attempt
                .wait(
                    "its devices' locks",
                    locked.lock_devices(&record.bound.claim, &guest),
                )
                .await?;
            let turn = attempt.wait("its turn", self.turn(&guest)).await?;
            let mut draft = (*record).clone();
            if !self.can_resume(&record) {
                draft.unfinished_repeat = Some(reason);
                draft.bound = Arc::new(self.versions.rebind(&record)?);
            }
            record = self.call_prepare(turn, &locked, &guest, draft).await?;
        }
        Ok(record)
    }

    /// Runs the guest, and stores its answer.
    async fn call_prepare(
        self: &Arc<Self>,
        turn: Turn,
        locked: &LockedDevices,
        guest: &LoadedGuest,
        mut draft: Record,
    ) -> Result<Arc<Record>> {
        if let Some(refusal) = &guest.module.refusal {
            bail!("its module may only unprepare, since {refusal}");
        }
        let resumes = self.can_resume(&draft);
        // Once the guest changes something again, a crash leaves work that its state may not describe.
        draft.not_finished = false;
        // A reboot has put the links back, and they may have other settings now.
        if !self.versions.is_of_this_boot(&draft) {
            draft.prepared.runtime.links.clear();
        }
        let intent = Intent::new(locked, draft.clone(), self.devices.changes());
        let reason = (resumes.then_some(RepeatReason::NotFinished)).or(draft.unfinished_repeat);
        let repeat = reason.map(|reason| (reason, draft.state.as_deref()));
        let answer = guest
            .calls
            .prepare(turn, intent.clone(), draft.bound.clone(), repeat)
            .await;
        if let Err(error) = &answer
            && (error.not_finished || resumes && !error.still_running)
        {
            let record = Record {
                not_finished: error.not_finished,
                boot_id: self.env.node.boot_id.clone(),
                ..intent.record()
            };
            if locked.claim.record().as_deref() != Some(&record) {
                let locked = locked.clone();
                (self.on_thread(move |_| locked.put(record)).await)
                    .with_context(|| error.to_string())?;
            }
        }
        let (prepared, state) = answer?;

        let mut record = intent.record();
        if !record.cdi_ids.is_empty() {
            require_same_vendor_ids(&record.prepared, &prepared)?;
        }
        (self.take_links_back(&locked.claim, &record, &prepared.runtime)).await?;
        let admission = self.admit(&locked.claim, &prepared.runtime).await?;
        if let Some(metadata) = &mut record.device_metadata {
            metadata.generation += u64::from(record.phase == Phase::Prepared);
        }
        record.phase = Phase::Prepared;
        record.unfinished_repeat = None;
        record.boot_id.clone_from(&self.env.node.boot_id);
        record.prepared = prepared;
        record.state = state.or(record.state);
        record.cdi_ids = self.spec(&record).ids();
        let locked = locked.clone();
        let record = self.on_thread(move |_| locked.put(record)).await?;
        drop(admission);
        tracing::info!(
            devices = record.bound.devices.len(),
            repeat = draft.unfinished_repeat.is_some(),
            "prepared"
        );
        self.write_status(&record);
        Ok(record)
    }

    /// Writes the claim's CDI file. It never stands without its record, so a lost one is written first.
    pub(super) async fn write_cdi_file(
        self: &Arc<Self>,
        locked: &LockedClaim,
        record: Arc<Record>,
    ) -> Result<Spec> {
        let locked = locked.clone();
        self.on_thread(move |claims| {
            super::repair::restore_record(&locked, &record)?;
            let spec = claims.spec(&record);
            claims.metadata.write(&record)?;
            claims.cdi.write(locked.uid(), &spec)?;
            claims
                .problems
                .clear("CdiFileWithheld", locked.uid().as_str());
            Ok(spec)
        })
        .await
    }

    pub(super) async fn withhold_cdi_file(self: &Arc<Self>, locked: &LockedClaim) -> Result<()> {
        let locked = locked.clone();
        self.on_thread(move |claims| claims.cdi.remove(locked.uid()))
            .await
    }

    pub(super) fn new_record(&self, bound: BoundClaim, guest: &LoadedGuest) -> Record {
        let boot_id = self.env.node.boot_id.clone();
        let record = Record::new(
            bound,
            guest.id().clone(),
            boot_id,
            guest.description.needs_unprepare,
        );
        Record {
            limits: guest.limits,
            ..record
        }
    }

    pub(super) fn spec(&self, record: &Record) -> Spec {
        Spec::new(
            self.name(),
            &record.bound.claim,
            &record.prepared,
            &record.cdi_ids,
        )
    }
}
