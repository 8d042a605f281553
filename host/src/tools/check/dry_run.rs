//! Takes a driver through the life of a claim on stand-ins, to learn which paths it uses.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::direct::{self, DirectClaim, OfferedDevice};
use super::progress::Progress;
use super::trace::Trace;
use super::{DescribedGuest, Subject, setup};
use crate::devices::LoadedGuest;
use crate::model::{Api, RepeatReason};
use crate::tools::rehearsal::NODE_NAME;

pub struct DryRun {
    pub trace: Arc<Trace>,
    /// How many devices the driver offered once it had set the node up.
    pub devices: usize,
    /// The first call that failed, and so may not have used all that it would.
    pub failure: Option<anyhow::Error>,
}

/// The subject's sandbox must be one of stand-ins, since the guest's changes are carried out.
pub async fn dry_run(
    subject: &Subject,
    loaded: &DescribedGuest,
    claim_config: Option<&Value>,
    max_devices: usize,
    progress: Arc<Progress>,
) -> Result<DryRun> {
    let (grants, files) = (&loaded.description.grants, subject.sandbox.inspector());
    let trace = Arc::new(Trace::new(grants.clone(), files, false, progress.clone()));
    let subject = subject.in_sandbox(subject.sandbox.with_observer(trace.clone()));
    let version = (subject.driver(loaded, NODE_NAME.parse()?, "dry-run")).await?;

    let mut failure = setup::run(&version).await.context("setup").err();
    let inventory = direct::discover(&version).await?;
    for device in direct::offered(&inventory).iter().take(max_devices) {
        let about = format!("the device {}", device.0);
        progress.step(about.clone());
        let lived = trace.trial(live(&version, device, claim_config)).await;
        failure = failure.or(lived.context(about).err());
    }
    Ok(DryRun {
        trace,
        devices: inventory.devices().count(),
        failure,
    })
}

async fn live(
    version: &Arc<LoadedGuest>,
    device: &OfferedDevice,
    claim_config: Option<&Value>,
) -> Result<()> {
    let bound = |name| direct::claim(name, std::slice::from_ref(device), claim_config);
    let claim = DirectClaim::new(version, bound("dry-run"));
    let prepared = claim.prepare(None).await.context("prepare");
    if version.api != Api::Dra {
        return prepared;
    }
    // These may read other files than a first prepare. Judging them is up to the checks.
    if prepared.is_ok() {
        direct::discover(version).await.ok();
        for reason in [RepeatReason::DeviceChanged, RepeatReason::Reboot] {
            claim.prepare(Some(reason)).await.ok();
        }
        let admin = DirectClaim::new(version, direct::with_admin_access(bound("dry-run-admin")));
        admin.set_other_claim(Some(&claim));
        admin.prepare(None).await.ok();
        admin.unprepare().await.ok();
    }
    prepared.and(claim.unprepare().await.context("unprepare"))
}
