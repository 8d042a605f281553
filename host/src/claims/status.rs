//! Writes what a guest said of its devices to the claim's status, without delaying the pod.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::Claims;
use super::ledger::{Phase, Record};
use crate::model::{ClaimUid, DeviceStatus, StatusDropped};
use crate::os::backoff::Backoff;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

impl Claims {
    /// Keeps trying in the background for as long as the claim stays prepared.
    pub(super) fn write_status(self: &Arc<Self>, record: &Record) {
        if !statuses(record).is_empty() {
            let (claims, uid) = (self.clone(), record.uid().clone());
            self.status_writes
                .request(&self.jobs, uid.clone(), move || {
                    claims.clone().keep_writing_status(uid.clone())
                });
        }
    }

    async fn keep_writing_status(self: Arc<Self>, uid: ClaimUid) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        while let Some(record) = self
            .ledger
            .get(&uid)
            .filter(|record| record.phase == Phase::Prepared)
        {
            let claim = &record.bound.claim.id;
            let written = self
                .env
                .claims
                .write_status(self.name(), claim, &statuses(&record))
                .await;
            if written
                .as_ref()
                .is_err_and(anyhow::Error::is::<StatusDropped>)
            {
                return self
                    .problems
                    .report("FieldsDropped", "status.devices", StatusDropped);
            }
            let written =
                written.with_context(|| format!("cannot write the device status of claim {claim}"));
            if self
                .problems
                .track("StatusNotWritten", uid.as_str(), written)
                .is_some()
            {
                return;
            }
            tokio::time::sleep(backoff.next_wait()).await;
        }
        self.problems.clear("StatusNotWritten", uid.as_str());
    }
}

fn statuses(record: &Record) -> Vec<DeviceStatus> {
    let pairs = record
        .bound
        .claim
        .allocations
        .iter()
        .zip(&record.prepared.devices);
    let statuses = pairs.filter_map(|(allocation, prepared)| {
        let fields = prepared.status.clone()?;
        Some(DeviceStatus {
            device: allocation.device.clone(),
            share_id: allocation.share_id.clone(),
            fields,
        })
    });
    statuses.collect()
}
