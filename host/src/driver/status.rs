//! Writes what a guest said of its devices to the claim's status, without delaying the pod.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::Driver;
use crate::claims::ledger::{Phase, Record};
use crate::model::{DeviceStatus, StatusDropped};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

impl Driver {
    /// Keeps trying in the background for as long as the claim stays prepared.
    pub(super) fn write_status(self: &Arc<Self>, record: &Record) {
        if statuses(record).is_empty() {
            return;
        }
        let (driver, claim) = (self.clone(), record.bound.claim.id.clone());
        self.spawn(async move {
            let mut pause = FIRST_RETRY;
            while let Some(record) = driver
                .ledger
                .get(&claim.uid)
                .filter(|record| record.phase == Phase::Prepared)
            {
                let written = driver
                    .env
                    .claims
                    .write_status(&driver.name, &claim, &statuses(&record))
                    .await;
                if written
                    .as_ref()
                    .is_err_and(anyhow::Error::is::<StatusDropped>)
                {
                    return driver.problems.report(
                        "FieldsDropped",
                        "status.devices",
                        StatusDropped,
                    );
                }
                let written = written
                    .with_context(|| format!("cannot write the device status of claim {claim}"));
                if driver
                    .problems
                    .track("StatusNotWritten", claim.uid.as_str(), written)
                    .is_some()
                {
                    return;
                }
                tokio::time::sleep(pause.mul_f64(1.0 + fastrand::f64())).await;
                pause = LONGEST_RETRY.min(pause * 2);
            }
            driver
                .problems
                .clear("StatusNotWritten", claim.uid.as_str());
        });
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
