//! Corrects the containers that are already running.
//!
//! NRI lets a plugin send updates unasked, but that can deadlock containerd 1.7. Updates in the answer
//! to Synchronize are safe, and the runtime calls it on each new connection. So a review connects a
//! second time. It needs no list of containers of its own, and sees whether its updates took.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use prost::Message;

use super::NriPlugin;
use super::connection::{Connection, Event, RuntimeCall};
use crate::adapters::client::within;
use crate::claims::RuntimeClaims;
use crate::model::text::{abridged, one_line};
use crate::model::{ClaimTag, CpuSet, PinnedCpus};

pub const NOT_APPLIED: &str = "CpusNotApplied";
/// A round may fail for a container that is just starting or ending.
const MAX_ROUNDS: usize = 4;
const ROUND_TIME: Duration = Duration::from_secs(10);
/// A plugin that names no event gets all of them, so this one names a rare one.
const EVENTS: &[Event] = &[Event::PostUpdateContainer];

/// All that the containers' CPUs follow from.
#[derive(PartialEq)]
pub struct Inputs {
    pinned: Vec<PinnedCpus>,
    damaged: Vec<ClaimTag>,
    online: CpuSet,
    is_static: Option<bool>,
}

impl NriPlugin {
    pub(super) fn ask_for_review(&self) {
        self.is_review_due.store(true, Ordering::SeqCst);
        self.wake.notify_one();
    }

    /// Returns once the running containers are as the ledgers say. Callers that wait share one review.
    pub(super) async fn review(&self) -> Result<()> {
        let mut reviewed = self.reviewed.lock().await;
        let review = async {
            let node = self.ledgers.read(&self.sandbox).await?;
            if !node.online.is_empty() {
                // A conflict is reported there, and then the containers are left alone.
                self.cpu_manager.check().await.ok();
            }
            if self.is_review_due.swap(false, Ordering::SeqCst)
                || *reviewed != Some(self.inputs(&node))
            {
                *reviewed = None;
                *reviewed = Some(self.correct_until_right().await?);
            }
            anyhow::Ok(())
        };
        let result = review
            .await
            .context("cannot give the running containers their CPUs");
        match &result {
            Ok(()) => self.problems.clear(NOT_APPLIED, ""),
            Err(error) => self.problems.report_error(NOT_APPLIED, "", error),
        }
        result
    }

    async fn correct_until_right(&self) -> Result<Inputs> {
        // The runtime takes one new connection at a time. So once it calls on the next, it has made
        // the updates of the last, which stays open until then.
        let (mut _last, mut wrong) = (None, Vec::new());
        for _ in 0..MAX_ROUNDS {
            let (connection, inputs);
            (connection, inputs, wrong) = within(ROUND_TIME, self.correct_once()).await?;
            if wrong.is_empty() {
                return Ok(inputs);
            }
            _last = Some(connection);
        }
        bail!(
            "the runtime does not update {}; its log says why",
            abridged(&wrong)
        )
    }

    /// Also names the containers that had to be corrected.
    async fn correct_once(&self) -> Result<(Connection, Inputs, Vec<String>)> {
        let connection = Connection::open(&self.socket, "wasdra-review", EVENTS).await;
        let mut connection = connection.with_context(|| self.unavailable())?;
        let (stream, RuntimeCall::Synchronize(all)) = connection.next().await? else {
            bail!("the runtime did not list its containers");
        };
        let node = self.ledgers.read(&self.sandbox).await?;
        let (inputs, corrections) = (self.inputs(&node), self.synchronize(&node, &all).await);
        connection
            .answer(
                stream,
                corrections.clone().map(|found| found.encode_to_vec()),
            )
            .await?;

        let updates = corrections.map_err(Error::msg)?.updates;
        let wrong = (all.containers.iter()).filter(|container| {
            updates
                .iter()
                .any(|update| update.container_id == container.id)
        });
        let names = wrong.map(|container| {
            let pod = all.pods.iter().find(|pod| pod.id == container.pod_id);
            format!(
                "{} in pod {}",
                one_line(&container.name),
                pod.map(|pod| pod.full_name()).unwrap_or_default()
            )
        });
        Ok((connection, inputs, names.collect()))
    }

    fn inputs(&self, node: &RuntimeClaims) -> Inputs {
        Inputs {
            pinned: node
                .claims
                .iter()
                .flat_map(|claim| claim.record.prepared.runtime.cpus.clone())
                .collect(),
            damaged: node.damaged.clone(),
            online: node.online.clone(),
            is_static: self.cpu_manager.is_static(),
        }
    }
}
