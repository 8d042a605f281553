//! The check of a driver's `setup`, which comes before its discovery.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::report::{Check, Report};
use crate::claims::retrying_within_deadline;
use crate::devices::LoadedGuest;
use crate::guest::ClaimStore;
use crate::model::BoundClaim;

const SETUP: Check = Check {
    name: "setup",
    advice: "Make setup succeed on this node, also where it finds its own earlier work.",
};

/// A driver without a `setup` passes, and gets no line in the report.
pub async fn check(version: &LoadedGuest, report: &mut Report) -> Option<()> {
    if !version.calls.has_setup() {
        return Some(());
    }
    let twice = async {
        run(version).await?;
        (run(version).await).context("when it runs a second time")?;
        Ok("it succeeds, and again on the node that it has set up".into())
    };
    report.run(&SETUP, twice).await
}

/// Runs the guest's `setup`, if it has one, and again for as long as the host would.
pub async fn run(version: &LoadedGuest) -> Result<()> {
    retrying_within_deadline(|| async {
        let turn = version.runner.turn().await?;
        Ok(version.calls.setup(turn, Arc::new(NoClaims)).await?)
    })
    .await
}

struct NoClaims;

impl ClaimStore for NoClaims {
    fn before_write(&self) -> Result<()> {
        Ok(())
    }

    fn save(&self, _: &str) -> Result<()> {
        bail!("state may be saved only in prepare and unprepare")
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        Vec::new()
    }
}
