//! One driver, joined to the kubelet and the cluster.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Agent, Backend};
use crate::adapters::{Endpoint, Registration};
use crate::agent::config::DriverEntry;
use crate::agent::labels::{self, LabelKeeper};
use crate::calls::Gate;
use crate::cluster::{PublishGate, PublishStatus, Publisher, Scope};
use crate::driver::{Driver, Version};
use crate::guest::Grants;
use crate::model::{Api, Digest};
use crate::os::sync::lock;

const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(10);

/// A driver that this host runs.
pub struct Served {
    driver: Arc<Driver>,
    gate: Arc<Gate>,
    outlets: OnceCell<Outlets>,
    pub(super) source: Mutex<Source>,
}

struct Outlets {
    endpoint: Endpoint,
    publisher: Option<Publisher>,
    labels: Option<LabelKeeper>,
}

/// Where the driver's version came from.
pub(super) struct Source {
    /// The config entry that last loaded well, with its module's digest.
    pub applied: Option<(DriverEntry, Digest)>,
    /// The most that a swap over the admin socket may ask for.
    pub ceiling: Grants,
    pub is_swapped: bool,
}

impl Source {
    /// Without an entry, the version is a kept one.
    pub fn new(entry: Option<&DriverEntry>, version: &Version) -> Self {
        Self {
            applied: entry.map(|entry| (entry.clone(), version.digest.clone())),
            ceiling: entry
                .and_then(|entry| entry.grants.clone())
                .unwrap_or_else(|| version.grants.clone()),
            is_swapped: false,
        }
    }
}

impl Served {
    pub(super) async fn new(agent: &Agent, driver: Arc<Driver>, source: Source) -> Arc<Self> {
        let gate = Gate::new(driver.clone(), agent.faults.clone()).await;
        Arc::new(Self {
            driver,
            gate,
            outlets: OnceCell::new(),
            source: Mutex::new(source),
        })
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    pub fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    /// `None` until the sockets are up.
    pub fn registration(&self) -> Option<Registration> {
        Some(self.outlets.get()?.endpoint.registration())
    }

    /// `None` where no slices are published.
    pub fn publish_status(&self) -> Option<PublishStatus> {
        Some(self.outlets.get()?.publisher.as_ref()?.status())
    }

    /// Whether the version came over the admin socket, and so lasts only until a restart.
    pub fn is_swapped(&self) -> bool {
        lock(&self.source).is_swapped
    }

    pub async fn reregister(&self) -> Result<()> {
        self.outlets
            .get()
            .context("the driver has no sockets yet")?
            .endpoint
            .reregister()
            .await
    }

    /// Binds the sockets and begins to publish, unless that is done.
    pub(super) async fn serve(&self, agent: &Agent) -> Result<()> {
        let open = || async {
            let (name, node) = (self.driver.name(), &agent.options.node_name);
            let problems = agent.problems.of(name);
            // First, since this is what refuses a second host of the driver.
            let endpoint = Endpoint::serve(
                self.gate.clone(),
                &agent.options.endpoint(),
                problems.clone(),
            )
            .await?;
            self.driver.start();
            let publisher = agent
                .backend
                .cluster()
                .filter(|_| self.driver.api() == Api::Dra)
                .map(|cluster| {
                    let (scope, gate) = (
                        Scope::Node(node.clone()),
                        Arc::new(Publishing(self.gate.clone())),
                    );
                    cluster.publish(
                        name.clone(),
                        scope,
                        self.gate.inventory(),
                        gate,
                        problems.clone(),
                    )
                });
            let (args, cluster) = (&agent.options.labels, agent.backend.cluster().cloned());
            let labels = (!matches!(agent.backend, Backend::Claims(_))).then(|| {
                labels::keep(
                    args,
                    name.clone(),
                    node.clone(),
                    cluster,
                    self.driver.inventory(),
                    problems,
                )
            });
            let version = self.driver.version();
            let devices = self.driver.catalog().inventory.devices().count();
            tracing::info!(driver = %name, module = version.origin, api = %version.api, devices, "serving");
            anyhow::Ok(Outlets {
                endpoint,
                publisher,
                labels,
            })
        };
        self.outlets.get_or_try_init(open).await.map(drop)
    }

    /// Finishes the calls in flight and removes the sockets. Slices and labels stay for a successor.
    pub(super) async fn stop(&self) {
        if let Some(outlets) = self.outlets.get() {
            outlets.endpoint.shutdown().await;
        }
        self.driver.stop().await;
    }

    /// Takes back the slices and labels of a driver that is going for good.
    pub(super) async fn withdraw(&self) -> Result<()> {
        let Some(outlets) = self.outlets.get().filter(|_| self.driver.leads()) else {
            return Ok(());
        };
        let withdraw = async {
            if let Some(publisher) = &outlets.publisher {
                publisher.withdraw().await?;
            }
            if let Some(labels) = &outlets.labels {
                labels.withdraw().await?;
            }
            Ok(())
        };
        tokio::time::timeout(WITHDRAW_TIMEOUT, withdraw)
            .await
            .context("the API server did not answer")?
    }
}

struct Publishing(Arc<Gate>);

impl PublishGate for Publishing {
    fn may_write(&self) -> bool {
        self.0.driver().leads()
    }

    fn before_write(&self, request: Value) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.0.before_publish(request))
    }
}
