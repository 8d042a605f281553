//! Keeps the files true to what the host knows. Lost files are put back, and the CDI file of a
//! claim that is out of date is withheld.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tracing::Instrument;

use super::Claims;
use super::ledger::{LockedClaim, Phase, Record};
use crate::guest::GuestError;
use crate::model::{Api, ClaimRef, ClaimUid};
use crate::os::backoff::jittered;
use crate::os::watch::PathWatch;

/// Catches what raises no event, and retries what failed.
const FULL_CHECK: Duration = Duration::from_secs(10);
/// Lets an unprepare, which removes the file just before the record, finish.
const SETTLE: Duration = Duration::from_millis(100);
/// A repeat that changes the node causes a discovery, which may ask for the next repeat. This pause
/// keeps a guest whose devices never settle from running without a break.
const AFTER_REPEAT: Duration = Duration::from_secs(1);
/// Only the current version's paths are watched, and they may not cover an older one's devices.
const OLDER_RESCAN: Duration = Duration::from_secs(5);
const SIMULATED_CHECK: Duration = Duration::from_secs(120);

impl Claims {
    pub(super) async fn keep_repairing(self: Arc<Self>) {
        let mut paths = vec![self.ledger.presence.path().to_owned()];
        paths.extend(self.ledger.store.folders());
        paths.extend((self.devices.api() == Api::Dra).then(|| self.cdi.path().to_owned()));
        let (watch, mut full_check) = (PathWatch::removals(), interval(FULL_CHECK));
        full_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut discoveries = self.devices.discoveries();
        let mut inventory = Arc::downgrade(&discoveries.borrow().inventory);
        loop {
            let (setter, watched) = (watch.clone(), paths.clone());
            if self
                .on_thread(move |_| Ok(setter.set(watched)))
                .await
                .unwrap_or(true)
            {
                self.repair_all().await;
                full_check.reset();
            }
            tokio::select! {
                _ = full_check.tick() => self.repair_all().await,
                Ok(()) = discoveries.changed() => {
                    let found = Arc::downgrade(&discoveries.borrow_and_update().inventory);
                    if !std::mem::replace(&mut inventory, found).ptr_eq(&inventory) {
                        self.repair_claims(None).await;
                    }
                }
                () = watch.changed() => {
                    sleep(SETTLE).await;
                    let gone = watch.take();
                    let is_cdi_file = |path: &std::path::PathBuf| path.parent() == Some(self.cdi.path());
                    if gone.iter().all(is_cdi_file) {
                        let claim_of = |path: &std::path::PathBuf| self.cdi.claim_of(path).or_else(|| self.metadata.claim_of(path));
                        let claims = gone.iter().filter_map(claim_of).collect();
                        self.repair_claims(Some(claims)).await;
                    } else {
                        self.repair_all().await;
                    }
                }
            }
        }
    }

    /// All the upkeep of a simulated node. Nobody else touches its files, so a node whose devices do
    /// not change wakes only to retry what failed.
    pub(super) async fn keep_following_devices(self: Arc<Self>) {
        let (mut discoveries, mut has_older) = (self.devices.discoveries(), false);
        loop {
            let pause = if has_older {
                OLDER_RESCAN
            } else {
                jittered(SIMULATED_CHECK)
            };
            timeout(pause, discoveries.changed()).await.ok();
            if has_older || self.count() > 0 {
                has_older = Box::pin(self.versions.discover_older()).await;
                Box::pin(self.repair_claims(None)).await;
            }
        }
    }

    /// This has a task of its own, since a version may have been swapped out for hanging.
    pub(super) async fn keep_older_versions(self: Arc<Self>) {
        let mut discoveries = self.devices.discoveries();
        loop {
            self.versions.load_needed().await;
            timeout(OLDER_RESCAN, discoveries.changed()).await.ok();
            if self.versions.discover_older().await {
                self.repair_claims(None).await;
            }
        }
    }

    async fn repair_all(self: &Arc<Self>) {
        self.repair_claims(None).await;
        let attempt = self.own_attempt();
        let stored = attempt
            .wait("the lock on the kept modules", self.versions.repair_store())
            .await;
        self.problems.track("StateNotWritten", "modules", stored);
        if self.devices.api() == Api::Dra {
            self.problems.track(
                "LedgerUnreadable",
                "lost records",
                self.find_lost_records().await,
            );
        }
    }

    /// Withholds stale files at once, and starts a repair for each claim that needs one.
    /// `None` means every claim.
    async fn repair_claims(self: &Arc<Self>, only: Option<BTreeSet<ClaimUid>>) {
        let survey = self.on_thread(move |claims| {
            let ledger = &claims.ledger;
            ledger.catch_up()?;
            let mut records = match only {
                _ if !ledger.presence.leads()? => Vec::new(),
                Some(uids) => uids.iter().filter_map(|uid| ledger.get(uid)).collect(),
                None => ledger.all(),
            };
            records.retain(|record| claims.needs_repair(record));
            Ok(records)
        });
        for record in self
            .problems
            .track("LedgerUnreadable", "", survey.await)
            .unwrap_or_default()
        {
            let (claims, id) = (self.clone(), record.bound.claim.id.clone());
            self.repairs.request(&self.jobs, id.uid.clone(), move || {
                claims.clone().repair(id.clone())
            });
        }
    }

    fn needs_repair(&self, record: &Record) -> bool {
        // A call may have prepared the claim again since the survey began.
        let Some(record) = &self.ledger.get(record.uid()) else {
            return false;
        };
        let is_true = match self.versions.staleness(record) {
            _ if record.phase != Phase::Prepared => true,
            // Without the lock, since a slow call must not keep a wrong device on offer.
            Some(_) => {
                self.cdi.remove(record.uid()).is_ok() && !self.versions.is_of_this_boot(record)
            }
            None => self.cdi.holds(record.uid(), &self.spec(record)) && self.metadata.holds(record),
        };
        !is_true || !self.ledger.is_intact(record.uid())
    }

    async fn repair(self: Arc<Self>, claim: ClaimRef) {
        let attempt = self.own_attempt();
        let (claims, own, uid) = (self.clone(), attempt.clone(), claim.uid.clone());
        let job = async move {
            let locked = claims.lock_claim(&own, &uid).await?;
            let Some(record) = locked.record() else {
                return Ok(false);
            };
            let (restored, whole) = (locked.clone(), record.clone());
            claims
                .on_thread(move |_| restore_record(&restored, &whole))
                .await?;
            // After a reboot only the kubelet knows whether the claim is still wanted.
            if record.phase != Phase::Prepared || !claims.versions.is_of_this_boot(&record) {
                return claims.withhold_cdi_file(&locked).await.map(|()| false);
            }
            let is_stale = claims.versions.staleness(&record).is_some();
            let record = claims.repeat_while_stale(&own, &locked, record).await?;
            claims
                .write_cdi_file(&locked, record)
                .await
                .map(|_| is_stale)
        };
        let span = tracing::info_span!("repair", driver = %self.name(), %claim);
        let result = self.jobs.run(&attempt, job).instrument(span).await;
        let guest_ran = match &result {
            Ok(was_stale) => *was_stale,
            Err(error) => error.is::<GuestError>(),
        };
        let result = result.with_context(|| format!("no container can start with claim {claim}"));
        self.problems
            .track("CdiFileWithheld", claim.uid.as_str(), result);
        if guest_ran {
            sleep(AFTER_REPEAT).await;
        }
    }
}

/// Writes the record again from memory if its file was lost or changed. It blocks.
pub(super) fn restore_record(locked: &LockedClaim, record: &Record) -> Result<()> {
    if !locked.ledger().is_intact(locked.uid()) {
        tracing::warn!("the claim's record changed on disk; writing it again from memory");
        locked.update(record.clone())?;
    }
    Ok(())
}
