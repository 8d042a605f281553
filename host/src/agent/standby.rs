//! Begins to serve a driver: at once, or for a device plugin once the older host has stopped.
//!
//! The kubelet knows one plugin for each resource. When any of that resource's streams ends, it may
//! drop the resource without telling the other host. So in a rolling update the old pod keeps its
//! device plugins to the end, and a new pod that fails or is rolled back never touches them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;

use super::{Agent, RunningDriver};
use crate::model::{Api, DriverName};
use crate::os::sync::lock;

/// A host that ends causes no file event, so its lock is probed.
const PROBE_PERIOD: Duration = Duration::from_millis(100);

impl Agent {
    pub(super) async fn begin_serving(self: &Arc<Self>, driver: &RunningDriver) -> Result<()> {
        if !self.must_stand_by(driver).await {
            return self.serve_now(driver).await;
        }
        if !driver.is_standing_by.swap(true, Ordering::SeqCst) {
            tracing::info!(driver = %driver.name(), "standing by until the older wasdra process stops");
            self.spawn("standby", self.clone().take_over(driver.name().clone()));
        }
        Ok(())
    }

    /// A driver that cannot serve stops running.
    async fn serve_now(self: &Arc<Self>, driver: &RunningDriver) -> Result<()> {
        let served = driver.serve(self).await;
        driver.is_standing_by.store(false, Ordering::SeqCst);
        match served {
            Ok(()) => {
                self.update_nri();
                self.remember(driver).await;
                self.track_slices(driver).await;
            }
            Err(_) => drop(lock(&self.running).remove(driver.name())),
        }
        served
    }

    /// If we cannot tell whether an older host lives, we wait.
    async fn must_stand_by(&self, driver: &RunningDriver) -> bool {
        let applies =
            self.options.device_plugin_standby && driver.devices().api() == Api::DevicePlugin;
        let Some(claims) = driver.claims().filter(|_| applies) else {
            return false;
        };
        let (problems, is_oldest) = (self.problems.of(driver.name()), claims.is_oldest().await);
        problems.track("LedgerUnreadable", "standby", is_oldest) != Some(true)
    }

    async fn take_over(self: Arc<Self>, name: DriverName) {
        loop {
            tokio::time::sleep(PROBE_PERIOD).await;
            let locked = self.lock_driver(&name).await;
            let Some(driver) = self.find(&name).filter(|driver| driver.is_standing_by()) else {
                return;
            };
            if self.must_stand_by(&driver).await {
                continue;
            }
            // Nothing has watched the node meanwhile.
            driver.devices().refresh().await;
            let agent = self.clone();
            let serve = async move {
                let _locked = locked;
                agent.serve_now(&driver).await
            };
            if self.uninterrupted(serve).await.is_err() {
                // The driver's entry is applied again, which reports why.
                self.saved.send_replace(());
            }
            return;
        }
    }
}
