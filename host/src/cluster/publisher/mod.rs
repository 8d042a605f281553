//! Keeps the cluster's slices equal to a driver's inventory.

mod mirror;
mod report;
mod task;

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::mirror::Mirror;
use self::report::Reporter;
use super::api::with_retries;
use super::slices::Step;
use super::{Cluster, Scope};
use crate::model::{DriverName, Inventory};
use crate::observe::problems::Problems;

/// What the rest of the host has to say about writes.
pub trait PublishGate: Send + Sync {
    /// False while a newer host leads. Asked before each write, and every 500 ms while one waits.
    fn may_write(&self) -> bool;

    /// The `publish` fault point, passed once for each round of writes.
    fn before_write(&self, request: Value) -> BoxFuture<'_, Result<(), String>>;
}

/// How publishing goes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PublishStatus {
    /// The slices, as last seen, say what the inventory does, or are a newer host's to write.
    pub published: bool,
    pub slices: usize,
    pub last_error: Option<String>,
}

/// A running publisher. Dropping it stops it and leaves the slices.
pub struct Publisher {
    target: Target,
    gate: Arc<dyn PublishGate>,
    status: watch::Receiver<PublishStatus>,
    task: tokio::sync::Mutex<Option<AbortOnDropHandle<()>>>,
}

/// Whose slices, and where.
#[derive(Clone)]
struct Target {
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
        let (reporter, status) = Reporter::new(driver.clone(), problems);
        let target = Target {
            cluster: self.clone(),
            driver,
            scope,
        };
        let task = task::Task::new(target.clone(), inventory, gate.clone(), reporter);
        Publisher {
            target,
            gate,
            status,
            task: Some(AbortOnDropHandle::new(tokio::spawn(task.run()))).into(),
        }
    }

    /// Deletes a driver's slices in `scope`, with no publisher running.
    pub async fn withdraw(&self, driver: DriverName, scope: Scope) -> Result<()> {
        let target = Target {
            cluster: self.clone(),
            driver,
            scope,
        };
        target.delete_all(|| true).await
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
        self.target.delete_all(|| self.gate.may_write()).await
    }
}

impl Target {
    async fn delete_all(&self, may_write: impl Fn() -> bool + Sync) -> Result<()> {
        with_retries(|| async {
            let mut mirror = Mirror::list(self).await?;
            for slice in mirror.slices() {
                if may_write() {
                    mirror.apply(&Step::Delete(slice)).await?;
                }
            }
            Ok(())
        })
        .await
        .with_context(|| format!("cannot delete the slices of {}", self.driver))
    }
}
