//! Drivers that the config no longer loads: their last good versions, and their end.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::Agent;
use super::served::{Served, Source};
use crate::claims::ledger::{Kept, Presence};
use crate::driver::{Version, state_dir};
use crate::guest::source::ModuleRef;
use crate::model::{Digest, DriverName};
use crate::os::folder::Folder;
use crate::os::sync::lock;

/// A driver that this config once ran.
pub(super) struct Remembered {
    pub name: DriverName,
    version: Digest,
}

impl Agent {
    /// Records the driver's version as its last good one, if the config named that version.
    pub(super) async fn remember(&self, served: &Served) {
        if lock(&served.source).applied.is_some() {
            let stored = served
                .driver()
                .set_last_good(self.options.instance.clone())
                .await;
            self.problems
                .of(served.driver().name())
                .track("StateNotWritten", "", stored);
        }
    }

    pub(super) fn remembered(&self) -> Vec<Remembered> {
        let names = Folder::private(self.options.kubelet_dir.join("plugins"))
            .names()
            .unwrap_or_default();
        let remembered = names.iter().filter_map(|name| {
            let name: DriverName = name.parse().ok()?;
            let last_good = self.kept(&name).last_good()?;
            (self.options.instance == Some(last_good.instance)).then_some(Remembered {
                name,
                version: last_good.version,
            })
        });
        remembered.collect()
    }

    /// The name that a bundled guest last gave itself, for when it now fails before giving one.
    pub(super) fn last_name_of(
        &self,
        module: &ModuleRef,
        taken: &BTreeSet<DriverName>,
    ) -> Option<DriverName> {
        let mut known = self
            .remembered()
            .into_iter()
            .filter(|known| !taken.contains(&known.name));
        let is_it = |known: &Remembered| {
            self.kept(&known.name)
                .version(&known.version)
                .is_ok_and(|kept| kept.origin == module.to_string())
        };
        Some(known.find(is_it)?.name)
    }

    pub(super) async fn revive(
        &self,
        known: &Remembered,
        retiring: bool,
        serve: bool,
    ) -> Result<()> {
        let folder = state_dir(&self.options.kubelet_dir, &known.name);
        let version = Version::restore(
            self.sandbox(),
            &self.env.node,
            &known.name,
            &folder,
            &known.version,
        )
        .await?;
        let source = Source::new(None, &version);
        self.add(version, source, retiring, serve).await.map(drop)
    }

    /// Serves unprepare for drivers that left the config while no host of theirs ran.
    pub(super) async fn adopt_removed(&self, configured: &BTreeSet<DriverName>) {
        for known in self.remembered() {
            let name = &known.name;
            if !configured.contains(name)
                && !Presence::is_served(&state_dir(&self.options.kubelet_dir, name))
            {
                let revived = self
                    .revive(&known, true, true)
                    .await
                    .context("cannot serve the removed driver's claims");
                self.problems
                    .of(name)
                    .track("LoadFailed", "removed", revived);
            }
        }
    }

    /// Ends each removed driver whose ledger is empty. Says whether others still wait.
    pub(super) async fn finish_retiring(&self) -> bool {
        let mut waiting = false;
        for served in self
            .drivers()
            .iter()
            .filter(|served| served.driver().is_retiring())
        {
            let driver = served.driver();
            if driver.is_idle().await {
                self.remove(served).await;
                if driver.leads() && driver.claims().is_empty() {
                    let forgotten = driver.set_last_good(None).await;
                    self.problems.track("StateNotWritten", "", forgotten);
                }
            } else {
                waiting = true;
            }
        }
        waiting
    }

    pub(super) async fn remove(&self, served: &Served) {
        let driver = served.driver();
        if let Err(error) = served.withdraw().await {
            tracing::warn!(driver = %driver.name(), "cannot withdraw the slices or labels: {error:#}");
        }
        served.stop().await;
        lock(&self.served).remove(driver.name());
        self.problems.of(driver.name()).clear_all();
        tracing::info!(driver = %driver.name(), "removed");
    }

    fn kept(&self, name: &DriverName) -> Kept {
        Kept::new(&state_dir(&self.options.kubelet_dir, name))
    }
}
