//! The changes that an operator makes by hand, over the admin socket.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::Agent;
use super::config::DriverEntry;
use crate::calls::LoadedPolicy;
use crate::devices::LoadedGuest;
use crate::guest::source::{Module, ModuleRef};
use crate::model::document::Document;
use crate::model::text::quoted;
use crate::model::{Digest, DriverName};
use crate::observe::metrics;
use crate::os::sync::lock;

impl Agent {
    /// Replaces a driver's module until a restart, or until its config entry changes.
    pub async fn swap(
        self: &Arc<Self>,
        name: Option<&DriverName>,
        module: Module,
        settings: Option<Document>,
    ) -> Result<Arc<LoadedGuest>> {
        let driver = self.driver(name)?;
        let applied = || lock(&driver.source).applied.clone();
        let (applied_before, current) = (applied(), driver.devices().guest());
        // A driver that has left the config has only the entry that it last had.
        let entry =
            (self.progress().into_iter()).find(|entry| entry.name.as_ref() == Some(driver.name()));
        let last_pin = (applied_before.as_ref()).and_then(|(entry, _)| entry.sha256.clone());
        check_pin(
            driver.name().as_str(),
            entry.map_or(last_pin, |entry| entry.pin),
            &module,
        )?;
        let partial_grants = lock(&driver.source).partial_grants;
        let entry = DriverEntry {
            name: Some(current.name.clone()),
            api: current.api,
            settings: settings.unwrap_or_else(|| current.settings.clone()),
            grants: Some(lock(&driver.source).ceiling.clone()),
            partial_grants,
            device_metadata: current.device_metadata,
            limits: current.limits,
            ..DriverEntry::new(ModuleRef::Stdin)
        };
        drop(current);
        // The driver is locked only after the compile, which must not delay a reload.
        let guest = LoadedGuest::load(self.sandbox(), &self.env.node, module, &entry).await;
        let guest = guest.inspect_err(|_| metrics::swap(driver.name().as_str(), false))?;
        let locked = self.lock_driver(driver.name()).await;
        ensure!(
            applied() == applied_before
                && self
                    .find(driver.name())
                    .is_some_and(|now| Arc::ptr_eq(&now, &driver)),
            "the config of {} changed while the module was loading; try again",
            driver.name()
        );
        self.swap_guest(locked, driver.clone(), guest.clone(), None)
            .await?;
        Ok(guest)
    }

    /// Replaces the policy until a restart, or until its config entry changes.
    pub async fn load_policy(&self, module: &Module, settings: &Document) -> Result<()> {
        let entry = self.progress().into_iter().find(|entry| entry.is_policy);
        check_pin("the policy", entry.and_then(|entry| entry.pin), module)?;
        let policy = LoadedPolicy::load(self.sandbox(), module, settings).await?;
        self.faults.replace_policy(Some(policy)).await
    }

    /// Releases the claim with that UID, `namespace/name` or name. Gives a line for each release.
    pub async fn release(
        &self,
        claim: &str,
        driver: Option<&DriverName>,
        force: bool,
    ) -> Result<Vec<String>> {
        let drivers = match driver {
            Some(_) => vec![self.driver(driver)?],
            None => self.drivers(),
        };
        let mut found = Vec::new();
        for driver in &drivers {
            let Some(claims) = driver.claims() else {
                continue;
            };
            claims.catch_up().await?;
            for held in claims.list().await {
                let id = &held.claim;
                if !claim.is_empty()
                    && [id.uid.as_str(), &id.to_string(), &id.name].contains(&claim)
                {
                    found.push((claims, held));
                }
            }
        }
        let Some((_, first)) = found.first() else {
            bail!(
                "no claim {} is held on this node; `wasdra status` lists those that are",
                quoted(claim)
            );
        };
        let uids: Vec<_> = found
            .iter()
            .map(|(_, held)| held.claim.uid.as_str())
            .collect();
        ensure!(
            uids.iter().all(|uid| *uid == first.claim.uid.as_str()),
            "several claims are named {}; give one's UID: {}",
            quoted(claim),
            uids.join(", ")
        );
        let mut lines = Vec::new();
        for (claims, held) in &found {
            claims.release(held, force).await?;
            let how = if force { " by force" } else { "" };
            let message = format!("released the claim {}{how}", held.claim);
            (self.problems.of(claims.devices().name())).changed("ClaimReleased", message);
            lines.push(format!("{} from {}", held.claim, claims.devices().name()));
        }
        Ok(lines)
    }
}

fn check_pin(what: &str, pin: Option<Digest>, module: &Module) -> Result<()> {
    match pin.filter(|pin| *pin != module.digest) {
        Some(pin) => bail!(
            "{} has the SHA-256 {}, but {what} is pinned to {pin}; change its `sha256` first",
            module.origin,
            module.digest
        ),
        None => Ok(()),
    }
}
