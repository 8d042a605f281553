//! Keeps each prepared claim's CDI file true: put back when lost, withheld while out of date.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::Instrument;

use super::attempt::Attempt;
use super::catalog::UnknownDevice;
use super::{Catalog, Driver};
use crate::claims::ledger::{Phase, Record};
use crate::model::{BoundClaim, ClaimUid, RepeatReason};
use crate::os::sync::lock;
use crate::os::watch::PathWatch;

/// Catches what raises no event, and retries what failed.
const FULL_CHECK: Duration = Duration::from_secs(10);
/// Lets an unprepare, which removes the file just before the record, finish.
const SETTLE: Duration = Duration::from_millis(100);

impl Driver {
    pub(super) async fn keep_cdi_files(self: Arc<Self>) {
        let watch = PathWatch::removals();
        let mut full_check = tokio::time::interval(FULL_CHECK);
        full_check.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            if watch.set(vec![self.cdi.path().into()]) {
                self.repair(None).await;
            }
            tokio::select! {
                _ = full_check.tick() => self.repair(None).await,
                () = watch.changed() => {
                    tokio::time::sleep(SETTLE).await;
                    let gone = watch.take();
                    let whole_folder = gone.iter().any(|path| self.cdi.path().starts_with(path));
                    let claims = gone.iter().filter_map(|path| self.cdi.claim_of(path));
                    self.repair((!whole_folder).then(|| claims.collect())).await;
                }
            }
        }
    }

    /// Withholds stale files at once, and starts a repair for each claim that needs one.
    /// `None` means every claim.
    pub(super) async fn repair(self: &Arc<Self>, only: Option<BTreeSet<ClaimUid>>) {
        let survey = self.offload(move |driver, _| {
            driver.ledger.catch_up()?;
            let records = match only {
                _ if !driver.leads() => Vec::new(),
                Some(uids) => uids
                    .iter()
                    .filter_map(|uid| driver.ledger.get(uid))
                    .collect(),
                None => driver.ledger.all(),
            };
            Ok(records
                .into_iter()
                .filter(|record| driver.needs_repair(record))
                .collect::<Vec<_>>())
        });
        for record in self
            .problems
            .track("LedgerUnreadable", "", survey.await)
            .unwrap_or_default()
        {
            let span =
                tracing::info_span!("repair", driver = %self.name, claim = %record.bound.claim.id);
            self.spawn(self.clone().repair_claim(record).instrument(span));
        }
    }

    fn needs_repair(&self, record: &Record) -> bool {
        match self.staleness(record) {
            _ if record.phase != Phase::Prepared => false,
            // Without the lock, since a slow call must not keep a wrong device on offer.
            Some(_) => self.cdi.remove(record.uid()).is_err() || self.is_of_this_boot(record),
            None => {
                !self.ledger.is_intact(record.uid())
                    || !self.cdi.holds(record.uid(), &self.spec(record))
            }
        }
    }

    async fn repair_claim(self: Arc<Self>, record: Arc<Record>) {
        let uid = record.uid().clone();
        let repair = self.offload(move |driver, attempt| {
            let _claim = driver.lock_claim(attempt, &uid)?;
            match driver
                .ledger
                .get(&uid)
                .filter(|record| record.phase == Phase::Prepared)
            {
                // After a reboot only the kubelet knows whether the claim is still wanted.
                Some(record) if !driver.is_of_this_boot(&record) => driver.cdi.remove(&uid),
                Some(record) => driver.bring_up_to_date(attempt, record).map(drop),
                None => Ok(()),
            }
        });
        let claim = &record.bound.claim.id;
        let result = repair
            .await
            .with_context(|| format!("no container can start with claim {claim}"));
        self.problems
            .track("CdiFileWithheld", claim.uid.as_str(), result);
    }

    /// Prepares again if that is due, then writes the CDI file. The claim's lock is held.
    pub(super) fn bring_up_to_date(
        self: &Arc<Self>,
        attempt: &Attempt,
        mut record: Arc<Record>,
    ) -> Result<Arc<Record>> {
        while let Some(reason) = self.staleness(&record) {
            self.cdi.remove(record.uid())?;
            let version = self.version_by_id_blocking(&record.version)?;
            let _devices = self.lock_devices(attempt, &version, record.bound.claim.devices())?;
            let bound = self.rebind(&record)?;
            record =
                self.call_prepare(attempt, &version, (*record).clone(), Some((reason, bound)))?;
        }
        if !self.ledger.is_intact(record.uid()) {
            tracing::warn!("the claim's record changed on disk; writing it again from memory");
            record = self.ledger.put((*record).clone())?;
        }
        self.cdi.write(record.uid(), &self.spec(&record))?;
        self.problems
            .clear("CdiFileWithheld", record.uid().as_str());
        Ok(record)
    }

    /// Why the guest must run again before the claim's CDI file may exist.
    pub(super) fn staleness(&self, record: &Record) -> Option<RepeatReason> {
        if !self.is_of_this_boot(record) {
            return Some(RepeatReason::Reboot);
        }
        let changed = self.catalog_for(record).is_some_and(|catalog| {
            let mut held = record.bound.claim.devices().zip(&record.bound.devices);
            held.any(|(id, was)| {
                let is_same = catalog
                    .device(id)
                    .is_ok_and(|now| now.fingerprint == was.fingerprint);
                !was.fingerprint.is_empty() && !is_same
            })
        });
        record
            .unfinished_repeat
            .or(changed.then_some(RepeatReason::DeviceChanged))
    }

    fn is_of_this_boot(&self, record: &Record) -> bool {
        record.boot_id == self.env.node.boot_id
    }

    /// The claim with its devices as they are now. One without a fingerprint cannot have changed.
    fn rebind(&self, record: &Record) -> Result<BoundClaim> {
        let catalog = self.catalog_for(record);
        let held = record.bound.claim.devices().zip(&record.bound.devices);
        let devices = held.map(|(id, was)| {
            let now = catalog.as_ref().and_then(|catalog| catalog.device(id).ok());
            let unchanging = was.fingerprint.is_empty().then(|| was.clone());
            now.or(unchanging).ok_or_else(|| UnknownDevice(id.clone()))
        });
        Ok(BoundClaim {
            claim: record.bound.claim.clone(),
            devices: devices.collect::<Result<_, _>>()?,
        })
    }

    /// What the claim's own version finds. `None` for an older one that has not been asked yet.
    fn catalog_for(&self, record: &Record) -> Option<Arc<Catalog>> {
        let current = Some(self.catalog()).filter(|current| current.version.id == record.version);
        current.or_else(|| lock(&self.older).get(&record.version).cloned())
    }
}
