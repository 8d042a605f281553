//! Turns each change over the admin socket into an Event on the Node.
//!
//! Unlike problems, changes are neither merged nor held back for minutes: together they are the
//! record of what was done to the node.

use std::time::Duration;

use http::Method;
use serde_json::Value;
use tokio::time::sleep;

use super::Cluster;
use super::api::with_retries;
use super::events::{PATH, event};
use crate::model::NodeName;
use crate::observe::changes::Change;
use crate::observe::problems::Problems;

const PAUSE: Duration = Duration::from_millis(100);

impl Cluster {
    /// Listens from the moment that it is called, not only once it is awaited.
    pub(super) fn send_changes(
        &self,
        node: NodeName,
        problems: &Problems,
    ) -> impl Future<Output = ()> + use<> {
        let (cluster, changes) = (self.clone(), problems.changes().clone());
        let mut queue = changes.subscribe();
        async move {
            while let Some(change) = queue.recv().await {
                let made = event_for(&node, &change);
                if !cluster.post_event(&made).await {
                    changes.count_lost(1);
                    continue;
                }
                let lost = changes.take_lost();
                if lost > 0 && !cluster.post_event(&gap(made, lost)).await {
                    changes.count_lost(lost);
                }
                sleep(PAUSE).await;
            }
        }
    }

    async fn post_event(&self, event: &Value) -> bool {
        let sent = with_retries(|| self.request(Method::POST, PATH, Some(event))).await;
        (sent.inspect_err(|error| tracing::warn!("cannot send the Event for a change: {error}")))
            .is_ok()
    }
}

fn event_for(node: &NodeName, change: &Change) -> Value {
    let mut event = event(node, &change.details);
    if !change.is_refused {
        event["type"] = "Normal".into();
    }
    for field in ["firstTimestamp", "lastTimestamp"] {
        event[field] = change.details.since.as_str().into();
    }
    event
}

/// The Event that says that the record has a gap, made from the one that was sent before it.
fn gap(mut event: Value, lost: usize) -> Value {
    event["type"] = "Warning".into();
    event["reason"] = "ChangesNotReported".into();
    event["message"] = format!("changes that have no Event, only a line in the log: {lost}").into();
    event
}
