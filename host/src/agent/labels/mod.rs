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
use tokio::task::JoinHandle;

use crate::cluster::Cluster;
use crate::model::{DriverName, Inventory, NodeName};
use crate::observe::problems::Problems;
use crate::os::sync::blocking;

type Labels = BTreeMap<String, String>;

const DEFAULT_NFD_DIR: &str = "/etc/kubernetes/node-feature-discovery/features.d";
/// How soon a label that somebody else removed comes back.
const RECHECK: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(500);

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
    writer: Arc<Writer>,
    task: JoinHandle<()>,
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
    let writer = Arc::new(Writer {
        args: args.clone(),
        driver,
        node,
        cluster,
        problems,
        round: Mutex::default(),
    });
    let task = tokio::spawn(follow(writer.clone(), inventory));
    LabelKeeper { writer, task }
}

impl LabelKeeper {
    /// Stops following the inventory and removes this driver's labels.
    pub async fn withdraw(&self) -> Result<()> {
        // A round that is cut short could still land its write after the removal.
        let _round = self.writer.round.lock().await;
        self.task.abort();
        self.writer.write(&Labels::new()).await
    }
}

impl Drop for LabelKeeper {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn follow(writer: Arc<Writer>, mut inventory: watch::Receiver<Arc<Inventory>>) {
    let mut retry = FIRST_RETRY;
    loop {
        let offered = inventory.borrow_and_update().labels.clone();
        let pause = if writer.converge(&offered).await {
            retry = FIRST_RETRY;
            (!offered.is_empty()).then_some(RECHECK)
        } else {
            let pause = retry;
            retry = RECHECK.min(retry * 2);
            Some(pause)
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

struct Writer {
    args: LabelArgs,
    driver: DriverName,
    node: NodeName,
    cluster: Option<Cluster>,
    problems: Problems,
    round: Mutex<()>,
}

impl Writer {
    /// Writes the valid labels, reports the rest, and says whether the write succeeded.
    async fn converge(&self, offered: &Labels) -> bool {
        let _round = self.round.lock().await;
        let (valid, refused) = syntax::sift(offered);
        self.report_each("InvalidLabel", &refused);
        let written = self.write(&valid).await;
        self.problems
            .track("LabelsNotWritten", "", written)
            .is_some()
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
