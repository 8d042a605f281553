//! Keeps the cluster's slices equal to a driver's inventory.

mod cache;
mod reconciler;
mod report;

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use self::cache::SliceCache;
pub(super) use self::cache::{LONGEST_SILENCE, LONGEST_WATCH, events};
use self::reconciler::Reconciler;
use self::report::StatusReporter;
use super::api::with_retries;
use super::slices::Step;
use super::{Cluster, Scope};
use crate::model::{DriverName, HeldDevices, Inventory};
use crate::observe::problems::Problems;
use crate::os::tasks::{self, Task};

/// Lets the rest of the host hold back or fail a publisher's writes.
pub trait PublishGate: Send + Sync {
    /// False while a newer host leads. Asked before each write, and every 500 ms while one waits.
    fn may_write(&self) -> BoxFuture<'_, Result<bool>>;

    /// The `publish` fault point, passed once for each round of writes.
    fn before_write(&self, request: Value) -> BoxFuture<'_, Result<(), String>>;

    /// The held devices that consume counters, or `None` if this host cannot know. It never blocks.
    fn held_devices(&self) -> Option<HeldDevices> {
        None
    }
}

/// The state of a publisher, for `wasdra status` and the readiness probe.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PublishStatus {
    /// True if the slices matched the inventory when last seen, or a newer host writes them.
    pub published: bool,
    pub slices: usize,
    pub last_error: Option<String>,
}

/// A running publisher. Dropping it stops it and leaves the slices.
pub struct Publisher {
    owned: OwnedSlices,
    gate: Arc<dyn PublishGate>,
    status: watch::Receiver<PublishStatus>,
    task: tokio::sync::Mutex<Option<Task>>,
}

/// The slices that one publisher owns: those of one driver in one scope.
#[derive(Clone)]
struct OwnedSlices {
    cluster: Cluster,
    driver: DriverName,
    scope: Scope,
}

impl Cluster {
    /// Publishes the pools in `scope`, now and whenever they or their slices change.
    pub fn publish(
        &self,
        driver: DriverName,
        scope: Scope,
        inventory: watch::Receiver<Arc<Inventory>>,
        gate: Arc<dyn PublishGate>,
        problems: Problems,
    ) -> Publisher {
        let (reporter, status) = StatusReporter::new(driver.clone(), problems);
        let owned = OwnedSlices {
            cluster: self.clone(),
            driver,
            scope,
        };
        let reconciler = Reconciler::new(owned.clone(), inventory, gate.clone(), reporter);
        Publisher {
            owned,
            gate,
            status,
            task: Some(tasks::spawn("slice publisher", reconciler.run())).into(),
        }
    }

    /// Deletes a driver's slices in `scope`, with no publisher running.
    pub async fn withdraw(&self, driver: DriverName, scope: Scope) -> Result<()> {
        let owned = OwnedSlices {
            cluster: self.clone(),
            driver,
            scope,
        };
        owned.delete_all().await
    }
}

impl Publisher {
    pub fn status(&self) -> PublishStatus {
        self.status.borrow().clone()
    }

    /// Stops publishing and deletes the slices, unless a newer host leads. It may be called again
    /// after a failure.
    pub async fn withdraw(&self) -> Result<()> {
        if let Some(task) = self.task.lock().await.take() {
            task.abort();
            task.await.ok();
        }
        match self.gate.may_write().await? {
            true => self.owned.delete_all().await,
            false => Ok(()),
        }
    }
}

impl OwnedSlices {
    async fn delete_all(&self) -> Result<()> {
        with_retries(|| async {
            let mut cache = SliceCache::list(self).await?;
            if self.scope == Scope::Shared && cache.slice_count() == 0 {
                tracing::warn!(driver = %self.driver, "there are no shared slices to withdraw");
            }
            for slice in cache.slices() {
                cache.apply(&Step::Delete(slice)).await?;
            }
            Ok(())
        })
        .await
        .with_context(|| format!("cannot delete the slices of {}", self.driver))
    }
}
