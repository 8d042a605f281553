//! Takes one pod from its binding to its removal.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::join;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Kubelet;
use super::warnings::Warnings;
use crate::cluster::fleet::{BoundPod, Ending, PodStage, PodTimes, PodsOfNode, RUN_FOR};
use crate::model::parse_time;
use crate::model::text::quoted;
use crate::os::backoff::Backoff;
use crate::os::sync::lock;

/// A pod that starts sooner goes straight to Running, which saves a write.
const QUICK_START: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

pub struct PodWorker {
    kubelet: Arc<Kubelet>,
    pods: watch::Receiver<PodsOfNode>,
    /// As it was last seen.
    pod: Arc<BoundPod>,
    is_gone: bool,
    times: PodTimes,
    /// What was last written to the status, and the resource version that it made.
    shown: Option<(PodStage, u128)>,
    warnings: Warnings,
}

/// Why a pod did not start.
enum Hindrance {
    Prepare(String),
    Runtime(String),
}

impl PodWorker {
    pub fn new(
        kubelet: Arc<Kubelet>,
        pods: watch::Receiver<PodsOfNode>,
        pod: Arc<BoundPod>,
    ) -> Self {
        Self {
            times: PodTimes {
                admitted: pod.start_time.unwrap_or_else(SystemTime::now),
                running: pod.running_since,
            },
            kubelet,
            pods,
            pod,
            is_gone: false,
            shown: None,
            warnings: Warnings::default(),
        }
    }

    /// The status says that the pod has ended only after its claims are unprepared, since their
    /// devices may then go to another pod.
    pub async fn run(mut self) {
        let uid = self.pod.uid.clone();
        lock(&self.kubelet.active).insert(uid.clone(), self.pod.clone());
        // Boxed, so that a pod which runs keeps no room for the work before and after.
        let ending = match Box::pin(self.start()).await {
            true => self.keep_running().await,
            false if self.times.running.is_some() => Ending::Killed,
            false => Ending::NeverStarted,
        };
        Box::pin(self.unprepare()).await;
        lock(&self.kubelet.active).remove(&uid);
        self.finish(ending).await;
    }

    /// Tries until the pod has its devices. False if it must end first.
    async fn start(&mut self) -> bool {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        while !self.must_end() {
            let (kubelet, pod) = (self.kubelet.clone(), self.pod.clone());
            let mut attempt = std::pin::pin!(async {
                kubelet.prepare(&pod).await.map_err(Hindrance::Prepare)?;
                kubelet
                    .resolve_cdi_ids(&pod)
                    .await
                    .map_err(Hindrance::Runtime)
            });
            // A deletion does not cut a prepare short, as with a real kubelet.
            let result = match timeout(QUICK_START, &mut attempt).await {
                Ok(result) => result,
                Err(_) if self.shown.is_none() => {
                    join(attempt, self.show(PodStage::Creating)).await.0
                }
                Err(_) => attempt.await,
            };
            let (stage, reason, message) = match result {
                Ok(()) => return !self.must_end(),
                Err(Hindrance::Prepare(error)) => (
                    PodStage::Creating,
                    "FailedPrepareDynamicResources",
                    format!(
                        "Failed to prepare dynamic resources: prepare dynamic resources: {error}"
                    ),
                ),
                Err(Hindrance::Runtime(error)) => (
                    PodStage::Refused(error.clone()),
                    "Failed",
                    format!("Error: {error}"),
                ),
            };
            self.show(stage).await;
            self.warn(reason, &message).await;
            let ended = async {
                while !self.must_end() {
                    self.changed().await;
                }
            };
            timeout(backoff.next_wait(), ended).await.ok();
        }
        false
    }

    /// Keeps the status true until the pod must end, or its time is over.
    async fn keep_running(&mut self) -> Ending {
        let began = *self.times.running.get_or_insert_with(SystemTime::now);
        let mut health_changed = self.kubelet.health_changed.subscribe();
        let (mut backoff, mut run_for) = (Backoff::new(FIRST_RETRY, LONGEST_RETRY), (None, None));
        while !self.must_end() {
            if run_for.0 != self.pod.run_for {
                run_for = (self.pod.run_for.clone(), self.read_run_for().await);
            }
            let stage = PodStage::Running {
                is_ready: !self.pod.has_closed_gate,
                health: self.kubelet.health_of(&self.pod),
            };
            let is_shown = self.show(stage).await;
            let left = (run_for.1)
                .map(|time: Duration| time.saturating_sub(began.elapsed().unwrap_or_default()));
            tokio::select! {
                () = sleep(left.unwrap_or_default()), if left.is_some() => return Ending::Completed,
                () = sleep(backoff.next_wait()), if !is_shown => {}
                () = self.changed() => {}
                _ = health_changed.changed() => {}
            }
        }
        Ending::Killed
    }

    async fn read_run_for(&mut self) -> Option<Duration> {
        let text = self.pod.run_for.clone()?;
        let time = parse_time(&text);
        if let Err(mend) = &time {
            let message = format!(
                "the pod runs until it is deleted, since its annotation {RUN_FOR} is {}: {mend}",
                quoted(&text)
            );
            self.warn("InvalidAnnotation", &message).await;
        }
        time.ok()
    }

    async fn unprepare(&mut self) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        while let Err(error) = self.kubelet.unprepare(&self.pod).await {
            self.log(&error);
            sleep(backoff.next_wait()).await;
        }
    }

    /// Reports the end, and removes the pod's object once somebody has deleted it.
    async fn finish(&mut self, ending: Ending) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            self.refresh();
            if self.is_gone {
                return;
            }
            if !self.show(PodStage::Ended(ending)).await {
                sleep(backoff.next_wait()).await;
            } else if !self.pod.is_deleted {
                self.changed().await;
            } else if let Err(error) = Box::pin(self.kubelet.cluster.remove_pod(&self.pod)).await {
                self.log(&format!("{error:#}"));
                sleep(backoff.next_wait()).await;
            } else {
                return;
            }
        }
    }

    /// Writes the status unless it says so already. False if that must be tried again.
    async fn show(&mut self, stage: PodStage) -> bool {
        let is_current = self.shown.as_ref().is_some_and(|(shown, version)| {
            // The controller manager marks the pods of a Node that it takes for dead as not ready.
            let was_undone = matches!(stage, PodStage::Running { is_ready, .. }
                if self.pod.version > *version && self.pod.is_ready != is_ready);
            *shown == stage && !was_undone
        });
        // A pod never goes back a phase. It may have run under an earlier fleet.
        let is_waiting = matches!(stage, PodStage::Creating | PodStage::Refused(_));
        if is_current
            || self.is_gone
            || self.pod.has_ended()
            || (is_waiting && self.pod.phase == "Running")
        {
            return true;
        }
        let write = self
            .kubelet
            .cluster
            .write_pod_status(&self.pod, &stage, self.times);
        match Box::pin(write).await {
            Ok(version) => self.shown = Some((stage, version.unwrap_or(u128::MAX))),
            Err(error) => {
                self.log(&format!("{error:#}"));
                return false;
            }
        }
        true
    }

    async fn warn(&mut self, reason: &'static str, message: &str) {
        (self
            .warnings
            .send(&self.kubelet.cluster, &self.pod, reason, message))
        .await;
    }

    fn log(&self, error: &str) {
        let pod = format!("{}/{}", self.pod.namespace, self.pod.name);
        tracing::warn!(pod, "will be tried again: {error}");
    }

    fn must_end(&mut self) -> bool {
        self.refresh();
        self.is_gone || self.pod.is_deleted || self.pod.has_ended()
    }

    fn refresh(&mut self) {
        match self.pods.borrow().get(&self.pod.uid) {
            Some(pod) => self.pod = pod.clone(),
            None => self.is_gone = true,
        }
    }

    /// Waits until the pod differs from how it was last seen.
    async fn changed(&mut self) {
        let seen = &self.pod;
        let differs = |pods: &PodsOfNode| {
            pods.get(&seen.uid)
                .is_none_or(|pod| !Arc::ptr_eq(pod, seen))
        };
        if self.pods.wait_for(differs).await.is_err() {
            pending::<()>().await;
        }
    }
}
