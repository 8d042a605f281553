//! Keeps a driver's node labels in a Node Feature Discovery feature file, or on the Node itself.
//!
//! Labels outlive the host. Each round compares what is there with what is wanted, so a restart
//! or a swap touches only the labels that differ.

mod feature_file;
mod node;
mod syntax;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, watch};

use crate::cluster::Cluster;
use crate::model::{DriverName, Inventory, NodeName};
use crate::observe::problems::Problems;
use crate::os::backoff::Backoff;
use crate::os::sync::{blocking, lock};
use crate::os::tasks::{self, Task};

type Labels = BTreeMap<String, String>;

const DEFAULT_NFD_DIR: &str = "/etc/kubernetes/node-feature-discovery/features.d";
/// How soon a label that somebody else removed comes back.
const RECHECK: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const NOT_WRITTEN: &str = "LabelsNotWritten";

/// The withdrawals that have not succeeded yet. They outlive their keepers, until they succeed or
/// their drivers come back.
static WITHDRAWALS: std::sync::Mutex<BTreeMap<WriterId, Task>> =
    std::sync::Mutex::new(BTreeMap::new());

type WriterId = (NodeName, DriverName);

/// Where labels go.
#[derive(Debug, Clone)]
pub struct LabelArgs {
    /// Node Feature Discovery's folder of feature files.
    pub nfd_dir: PathBuf,
    /// Write labels straight to the Node instead of to a feature file.
    pub label_node: bool,
}

impl Default for LabelArgs {
    fn default() -> Self {
        Self {
            nfd_dir: DEFAULT_NFD_DIR.into(),
            label_node: false,
        }
    }
}

/// Follows one driver's inventory. Dropping it leaves the labels in place.
pub struct LabelKeeper {
    writer: Arc<LabelWriter>,
    task: Task,
}

/// Starts keeping the labels of `inventory`, whose first value must be a real answer of the
/// guest: an empty placeholder would remove the labels of the host's last run.
pub fn keep(
    args: &LabelArgs,
    driver: DriverName,
    node: NodeName,
    cluster: Option<Cluster>,
    inventory: watch::Receiver<Arc<Inventory>>,
    problems: Problems,
) -> LabelKeeper {
    let writer = Arc::new(LabelWriter {
        args: args.clone(),
        driver,
        node,
        cluster,
        problems,
        round: Mutex::default(),
    });
    writer.end_withdrawal();
    let task = tasks::spawn("labels", follow(writer.clone(), inventory));
    LabelKeeper { writer, task }
}

impl LabelKeeper {
    /// Stops following the inventory and removes this driver's labels. If that fails, or the
    /// caller stops waiting, it is tried again in the background until it succeeds.
    pub async fn withdraw(&self) -> Result<()> {
        let retry = self.writer.clone().retry_withdrawal();
        lock(&WITHDRAWALS).insert(self.writer.id(), tasks::spawn("label withdrawal", retry));
        // A round that is cut short could still land its write after the removal.
        let _round = self.writer.round.lock().await;
        self.task.abort();
        self.writer.write(&Labels::new()).await?;
        self.writer.end_withdrawal();
        Ok(())
    }
}

async fn follow(writer: Arc<LabelWriter>, mut inventory: watch::Receiver<Arc<Inventory>>) {
    let mut backoff = Backoff::new(FIRST_RETRY, RECHECK);
    loop {
        let offered = inventory.borrow_and_update().labels.clone();
        let pause = if writer.converge(&offered).await {
            backoff.reset();
            (!offered.is_empty()).then_some(RECHECK)
        } else {
            Some(backoff.next_wait())
        };
        let changed = async {
            let differs = |inventory: &Arc<Inventory>| inventory.labels != offered;
            inventory.wait_for(differs).await.is_ok()
        };
        let driver_lives = match pause {
            Some(pause) => tokio::time::timeout(pause, changed).await.unwrap_or(true),
            None => changed.await,
        };
        if !driver_lives {
            return;
        }
    }
}

struct LabelWriter {
    args: LabelArgs,
    driver: DriverName,
    node: NodeName,
    cluster: Option<Cluster>,
    problems: Problems,
    /// Held during a write, so that writes land in order.
    round: Mutex<()>,
}

impl LabelWriter {
    fn id(&self) -> WriterId {
        (self.node.clone(), self.driver.clone())
    }

    async fn retry_withdrawal(self: Arc<Self>) {
        let mut backoff = Backoff::new(FIRST_RETRY, RECHECK);
        loop {
            tokio::time::sleep(backoff.next_wait()).await;
            let _round = self.round.lock().await;
            match self.write(&Labels::new()).await {
                Ok(()) => return self.end_withdrawal(),
                Err(error) => self
                    .problems
                    .report_error(NOT_WRITTEN, "withdrawal", &error),
            }
        }
    }

    fn end_withdrawal(&self) {
        lock(&WITHDRAWALS).remove(&self.id());
        self.problems.clear(NOT_WRITTEN, "withdrawal");
    }

    /// Writes the valid labels, reports the rest, and says whether the write succeeded.
    async fn converge(&self, offered: &Labels) -> bool {
        let _round = self.round.lock().await;
        let (valid, refused) = syntax::sift(offered);
        self.report_each("InvalidLabel", &refused);
        let written = self.write(&valid).await;
        self.problems.track(NOT_WRITTEN, "", written).is_some()
    }

    async fn write(&self, labels: &Labels) -> Result<()> {
        let mut in_file = labels.clone();
        if self.args.label_node {
            self.write_to_node(labels).await?;
            // A file from before the flag was set would go on labelling the Node.
            in_file.clear();
        }
        let (dir, driver) = (self.args.nfd_dir.clone(), self.driver.clone());
        blocking(move || feature_file::write(&dir, &driver, &in_file)).await
    }

    async fn write_to_node(&self, labels: &Labels) -> Result<()> {
        if self.cluster.is_none() && labels.is_empty() {
            return Ok(());
        }
        let cluster = (self.cluster.as_ref())
            .context("--label-node needs the API server: give --kubeconfig")?;
        let conflicts = node::write(cluster, &self.node, &self.driver, labels).await?;
        self.report_each("LabelConflict", &conflicts);
        Ok(())
    }

    fn report_each(&self, reason: &'static str, messages: &[String]) {
        if messages.is_empty() {
            self.problems.clear(reason, "");
        } else {
            self.problems.report(reason, "", messages.join("; "));
        }
    }
}
