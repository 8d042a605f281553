//! Keeps the config's entries fitted to this host's Node, whose labels may change.

use std::sync::Arc;

use futures::StreamExt;

use super::Agent;
use super::config::{Config, DriverEntry, Placement};
use super::reconcile::Entry;
use crate::model::{NodeLabels, NodeName};
use crate::os::sync::lock;
use crate::os::tasks::{self, Task};

const STALE_LABELS: &str = "NodeLabelsUnknown";

/// The config for all nodes, and what is known of this one.
#[derive(Default)]
pub(super) struct Placing {
    config: Config,
    /// The last labels that were seen, or why none ever were. `None` until the first answer.
    labels: Option<Result<NodeLabels, String>>,
    /// Runs only while an entry selects by labels, since the host may otherwise lack the right.
    watch: Option<Task>,
}

impl Placing {
    /// What this node should run. The policy's entry comes first.
    pub fn entries(&self, node: &NodeName) -> Vec<Entry> {
        let drivers = self.config.drivers.iter().filter_map(|entry| {
            let unplaced = |why| Some(Entry::Unplaced(Box::new(entry.clone()), why));
            let placed = |labels| {
                entry
                    .for_node(node, labels)
                    .map(Box::new)
                    .map(Entry::Driver)
            };
            match &self.labels {
                Some(Ok(labels)) => placed(labels),
                _ if !entry.reads_labels() => placed(&NO_LABELS),
                Some(Err(why)) => unplaced(Some(why.clone())),
                None => unplaced(None),
            }
        });
        let policy = Entry::Policy(self.config.policy.clone());
        std::iter::once(policy).chain(drivers).collect()
    }

    /// Says in the log what each entry with a placement comes to on this node.
    pub fn log(&self, node: &NodeName) {
        let known = self.labels.as_ref().and_then(|labels| labels.as_ref().ok());
        let labels = known.unwrap_or(&NO_LABELS);
        for (index, entry) in self.config.drivers.iter().enumerate() {
            if !has_placement(entry) || (known.is_none() && entry.reads_labels()) {
                continue;
            }
            let chosen = entry.placement.override_for(node, labels);
            match (entry.for_node(node, labels), chosen) {
                (None, _) => tracing::info!("drivers[{index}] does not select this node"),
                (_, None) => tracing::info!("this node runs drivers[{index}] with no override"),
                (_, Some(one)) => {
                    tracing::info!("this node runs drivers[{index}].overrides[{one}]")
                }
            }
        }
    }
}

static NO_LABELS: NodeLabels = NodeLabels::new();

fn has_placement(entry: &DriverEntry) -> bool {
    entry.placement != Placement::default()
}

impl Agent {
    /// Takes a new config, and starts or ends the watch of the Node as that config needs.
    pub(super) fn place(self: &Arc<Self>, placing: &mut Placing, mut config: Config) {
        if self.backend.is_publisher() && config.drivers.iter().any(has_placement) {
            tracing::warn!(
                "a publisher has no Node, so `nodeSelector` and `overrides` have no effect"
            );
            for entry in &mut config.drivers {
                entry.placement = Placement::default();
            }
        }
        if config.reads_labels() {
            let start = || tasks::spawn("node labels", self.clone().follow_labels());
            placing.watch.get_or_insert_with(start);
        } else if placing.watch.take().is_some() {
            placing.labels = None;
            self.problems.clear(STALE_LABELS, "");
        }
        placing.config = config;
    }

    async fn follow_labels(self: Arc<Self>) {
        let mut answers = self.backend.facts(&self.options.node_name).node_labels();
        while let Some(answer) = answers.next().await {
            if self.note_labels(answer) {
                self.update_workers(false);
            }
        }
    }

    /// Says whether the answer changes what is known. A failure never replaces labels.
    fn note_labels(&self, answer: Result<NodeLabels, String>) -> bool {
        let known = &mut lock(&self.wanted).placing.labels;
        if let (Err(why), Some(Ok(_))) = (&answer, &*known) {
            let message = format!("the drivers stay as the Node's last labels chose them: {why}");
            self.problems.report(STALE_LABELS, "", message);
            return false;
        }
        self.problems.clear(STALE_LABELS, "");
        known.replace(answer) != *known
    }
}
