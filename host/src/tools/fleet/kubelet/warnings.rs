//! A pod's Warning Events, counted and limited as a kubelet's are.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::cluster::fleet::{BoundPod, PodWarning};
use crate::model::text::clipped;

const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);
const MAX_MESSAGE_BYTES: usize = 8192;

#[derive(Default)]
pub struct Warnings {
    last: Option<PodWarning>,
    sent: u32,
    last_sent: Option<Instant>,
}

impl Warnings {
    /// A warning that repeats the last one raises its count. After the first 25, one goes out every
    /// five minutes.
    pub async fn send(
        &mut self,
        cluster: &Cluster,
        pod: &BoundPod,
        reason: &'static str,
        message: &str,
    ) {
        let message = clipped(message, MAX_MESSAGE_BYTES);
        (self.last).take_if(|last| last.reason != reason || last.message != message);
        let warning = self.last.get_or_insert(PodWarning {
            reason,
            message,
            count: 0,
            sent_as: None,
        });
        warning.count = warning.count.saturating_add(1);
        if self.sent >= BURST && self.last_sent.is_some_and(|sent| sent.elapsed() < REFILL) {
            return;
        }
        (self.sent, self.last_sent) = (self.sent.saturating_add(1), Some(Instant::now()));
        if let Err(error) = Box::pin(cluster.warn_of_pod(pod, warning)).await {
            tracing::info!(pod = format!("{}/{}", pod.namespace, pod.name), "{error:#}");
        }
    }
}
