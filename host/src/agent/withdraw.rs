//! Takes back the slices and labels of a driver that was removed, or that moved to another API.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use super::apply::LockedDriver;
use super::running::{RunningDriver, WITHDRAW_TIMEOUT};
use super::{Agent, Backend};
use crate::claims::state_dir;
use crate::cluster::{Cluster, Scope};
use crate::model::{Api, DriverName};
use crate::os::backoff::Backoff;
use crate::os::folder::{Durability, Folder};
use crate::os::sync::{blocking, lock};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// An empty file in the state folder. A device plugin may lack the right to ask the API server.
const HAS_SLICES: &str = "has-slices";

impl Agent {
    /// Notes that a DRA driver has slices. A device plugin withdraws those that it had under DRA.
    pub(super) async fn track_slices(self: &Arc<Self>, driver: &RunningDriver) {
        let name = driver.name();
        match (&self.backend, driver.devices().api()) {
            (Backend::Cluster(_), Api::Dra) => {
                let folder = self.state_folder(name);
                let noted = blocking(move || folder.write_contended(HAS_SLICES, b"")).await;
                self.problems
                    .of(name)
                    .track("StateNotWritten", HAS_SLICES, noted);
            }
            (Backend::Cluster(cluster), Api::DevicePlugin) => self.spawn(
                "withdrawal",
                self.clone()
                    .keep_withdrawing_slices(cluster.clone(), name.clone()),
            ),
            _ => {}
        }
    }

    /// Stops the driver and withdraws its slices and labels. A withdrawal that fails is tried again.
    pub(super) async fn remove(
        self: &Arc<Self>,
        locked: LockedDriver,
        driver: Arc<RunningDriver>,
    ) -> Result<()> {
        let agent = self.clone();
        self.uninterrupted(async move {
            let (_locked, name) = (locked, driver.name().clone());
            let withdrawn = driver.withdraw().await;
            driver.stop().await;
            lock(&agent.running).remove(&name);
            agent.update_nri();
            agent.problems.of(&name).clear_all();
            tracing::info!(driver = %name, "removed");
            if !agent.finish_removal(&driver, withdrawn).await {
                agent.spawn("withdrawal", agent.clone().keep_withdrawing(driver));
            }
            Ok(())
        })
        .await
    }

    async fn keep_withdrawing(self: Arc<Self>, removed: Arc<RunningDriver>) {
        let (name, mut backoff) = (removed.name(), Backoff::new(FIRST_RETRY, LONGEST_RETRY));
        loop {
            sleep(backoff.next_wait()).await;
            let _locked = self.lock_driver(name).await;
            // A successor takes over the labels and the slices.
            let withdrawn = match self.find(name) {
                Some(_) => Ok(()),
                None => removed.withdraw().await,
            };
            if self.finish_removal(&removed, withdrawn).await {
                return;
            }
        }
    }

    /// The last good version stays until all is withdrawn, so that a restart goes on from there.
    async fn finish_removal(&self, removed: &RunningDriver, withdrawn: Result<()>) -> bool {
        let finish = async {
            withdrawn.context("cannot withdraw the slices or labels")?;
            let Some(claims) = removed
                .claims()
                .filter(|_| self.find(removed.name()).is_none())
            else {
                return Ok(());
            };
            if !claims.leads().await? {
                return Ok(());
            }
            if removed.publish_status().is_some() {
                self.forget_slices(removed.name()).await?;
            }
            match removed.devices().is_retiring() && claims.count() == 0 {
                true => claims.set_last_good(None).await,
                false => Ok(()),
            }
        };
        self.problems
            .of(removed.name())
            .track("WithdrawalFailed", "", finish.await)
            .is_some()
    }

    async fn keep_withdrawing_slices(self: Arc<Self>, cluster: Cluster, name: DriverName) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            let withdraw = async {
                let (_locked, folder) = (self.lock_driver(&name).await, self.state_folder(&name));
                let is_on_dra = self
                    .find(&name)
                    .is_some_and(|driver| driver.devices().api() == Api::Dra);
                if is_on_dra
                    || blocking(move || Ok(folder.read(HAS_SLICES)?))
                        .await?
                        .is_none()
                {
                    return Ok(());
                }
                let withdraw =
                    cluster.withdraw(name.clone(), Scope::Node(self.options.node_name.clone()));
                timeout(WITHDRAW_TIMEOUT, withdraw)
                    .await
                    .context("the API server did not answer")??;
                self.forget_slices(&name).await
            };
            let withdrawn = withdraw
                .await
                .context("cannot withdraw the slices that the driver had under DRA");
            if self
                .problems
                .of(&name)
                .track("WithdrawalFailed", HAS_SLICES, withdrawn)
                .is_some()
            {
                return;
            }
            sleep(backoff.next_wait()).await;
        }
    }

    async fn forget_slices(&self, name: &DriverName) -> Result<()> {
        let folder = self.state_folder(name);
        blocking(move || folder.remove(HAS_SLICES, Durability::Cached)).await
    }

    fn state_folder(&self, name: &DriverName) -> Folder {
        Folder::private(state_dir(&self.options.kubelet_dir, name))
    }
}
