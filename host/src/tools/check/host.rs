//! The real host with the driver under test, and the claims that it holds.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::direct::{self, OfferedDevice};
use super::{DescribedGuest, Subject};
use crate::agent::config::Config;
use crate::guest::source::ModuleRef;
use crate::model::{AnsweredDevice, ClaimRef};

use crate::tools::rehearsal::Rehearsal;

pub struct TestHost {
    pub rehearsal: Rehearsal,
    pub driver: String,
    claim_config: Option<Value>,
    /// How many claims have been made.
    claims: AtomicUsize,
    /// A copy of a module from standard input or a registry, which the host loads again at each restart.
    _module_file: Option<tempfile::NamedTempFile>,
}

impl TestHost {
    pub async fn start(
        subject: &Subject,
        loaded: &DescribedGuest,
        claim_config: Option<Value>,
    ) -> Result<Self> {
        let mut entry = loaded.entry.clone();
        let mut module_file = None;
        if !subject.module.bundled
            && !matches!(&entry.module, ModuleRef::Path(path) if path.is_file())
        {
            let file = module_file.insert(tempfile::NamedTempFile::new()?);
            std::fs::write(&file, &subject.module.bytes)?;
            entry.module = ModuleRef::Path(file.path().into());
        }
        let driver = entry
            .name
            .as_ref()
            .context("the driver has no name")?
            .to_string();
        let config = Config {
            drivers: vec![entry],
            policy: None,
        };
        let rehearsal = Rehearsal::start(config, |options| {
            options.limits = *subject.sandbox.limits();
            options.sandbox = Some(subject.sandbox.clone());
        });
        Ok(Self {
            rehearsal: rehearsal.await.context("cannot start wasdra")?,
            driver,
            claim_config,
            claims: AtomicUsize::new(0),
            _module_file: module_file,
        })
    }

    /// Allocates the devices to a new claim.
    pub fn claim(&self, devices: &[OfferedDevice]) -> ClaimRef {
        let name = format!(
            "check-claim-{}",
            self.claims.fetch_add(1, Ordering::Relaxed)
        );
        let bound = direct::claim(&name, devices, self.claim_config.as_ref());
        self.rehearsal.claims().insert(bound.claim)
    }

    /// Prepares as the kubelet does. Gives the answer, and the CDI file in which its IDs resolve.
    pub async fn prepare(&self, claim: &ClaimRef) -> Result<(Vec<AnsweredDevice>, Value)> {
        let answer = self
            .rehearsal
            .kubelet()
            .prepare(&self.driver, claim)
            .await?;
        let spec = self.cdi_file(claim)?.unwrap_or_default();
        let kind = spec["kind"].as_str().unwrap_or_default();
        let defined: Vec<_> = (spec["devices"].as_array().into_iter().flatten())
            .filter_map(|device| Some(format!("{kind}={}", device["name"].as_str()?)))
            .collect();
        // The host itself looks up the IDs of vendors.
        let own_kind = format!("wasdra.{}/claim=", self.driver);
        let ids = answer.iter().flat_map(|device| &device.cdi_ids);
        for id in ids.filter(|id| id.starts_with(&own_kind)) {
            ensure!(defined.contains(id), "no CDI file defines {id}");
        }
        Ok((answer, spec))
    }

    pub async fn unprepare(&self, claim: &ClaimRef) -> Result<()> {
        self.rehearsal
            .kubelet()
            .unprepare(&self.driver, claim)
            .await?;
        ensure!(
            self.cdi_file(claim)?.is_none(),
            "the claim's CDI file is still there"
        );
        Ok(())
    }

    /// Frees every device, by force if need be, so that one failure does not cause the next.
    pub async fn release_claims(&self) -> Result<()> {
        let agent = self.rehearsal.agent();
        for held in agent.driver(None)?.held_claims().await {
            agent.release(held.claim.uid.as_str(), None, true).await?;
        }
        Ok(())
    }

    fn cdi_file(&self, claim: &ClaimRef) -> Result<Option<Value>> {
        let mut files = self.rehearsal.cdi_files()?.into_iter();
        Ok(files
            .find(|(name, _)| name.ends_with(&format!("-claim_{}.json", claim.uid)))
            .map(|(_, spec)| spec))
    }
}
