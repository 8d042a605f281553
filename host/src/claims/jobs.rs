//! Runs the work on a driver's claims as tasks, which their callers may stop waiting for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::guest::{GuestError, MAX_QUEUED_CALLS};
use crate::model::ClaimUid;
use crate::os::backoff::Backoff;
use crate::os::sync::lock;
use crate::os::tasks::spawn_detached;

/// Also the deadline for work that the host starts by itself.
pub const KUBELET_DEADLINE: Duration = Duration::from_secs(45);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Says whether the caller still wants a job. Only a job's waits can be cut short: once the guest
/// runs, the job goes on until the record says what happened.
#[derive(Clone)]
pub struct Attempt {
    pub deadline: Instant,
    given_up: CancellationToken,
}

impl Attempt {
    pub fn new(deadline: Instant, given_up: CancellationToken) -> Self {
        Self { deadline, given_up }
    }

    pub fn until(deadline: Instant) -> Self {
        Self::new(deadline, CancellationToken::new())
    }

    pub fn lasting(time: Duration) -> Self {
        Self::until(Instant::now() + time)
    }

    /// Waits for `what` for as long as the job is wanted.
    pub async fn wait<T>(&self, what: &str, wait: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.given_up.cancelled() => bail!("the call was given up, or overtaken by an unprepare"),
            () = sleep_until(self.deadline) => bail!("the deadline passed while it waited for {what}"),
            result = wait => result,
        }
    }

    /// Runs `work` again, with no lock held between, for as long as the guest says that may help.
    pub async fn retrying<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn() -> F,
    ) -> Result<T> {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            let (result, pause) = (work().await, backoff.next_wait());
            let may_help =
                |error: &anyhow::Error| error.downcast_ref().is_some_and(|e: &GuestError| e.retry);
            // Stopping early lets the guest's own words reach the kubelet, instead of a time-out.
            if !result.as_ref().is_err_and(may_help)
                || Instant::now() + pause * 2 >= self.deadline
                || self
                    .given_up
                    .run_until_cancelled(sleep(pause))
                    .await
                    .is_none()
            {
                return result;
            }
        }
    }
}

/// Runs `work` again for as long as the host would within one call of the kubelet.
pub async fn retrying_within_deadline<T, F: Future<Output = Result<T>>>(
    work: impl Fn() -> F,
) -> Result<T> {
    Attempt::lasting(KUBELET_DEADLINE).retrying(work).await
}

/// A driver's tasks.
#[derive(Default)]
pub struct Jobs {
    on_claims: TaskTracker,
    stop: CancellationToken,
}

impl Jobs {
    /// Runs `job` to its end, but waits for it only until the deadline. Dropping the future gives
    /// the attempt up.
    pub async fn run<T: Send + 'static>(
        &self,
        attempt: &Attempt,
        job: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        ensure!(
            self.on_claims.len() < MAX_QUEUED_CALLS,
            "{MAX_QUEUED_CALLS} calls are already waiting for this driver"
        );
        let _give_up = attempt.given_up.clone().drop_guard();
        let (answer, answered) = oneshot::channel();
        let job = async move {
            if let Err(Err(error)) = answer.send(job.await) {
                tracing::warn!("failed after its caller had left: {error:#}");
            }
        };
        self.on_claims.spawn(job.in_current_span());
        let result = timeout_at(attempt.deadline, answered)
            .await
            .context("the deadline passed")?;
        result.context("the task that served the claim failed")?
    }

    /// Runs background work until the driver stops.
    pub fn spawn(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let work = self.stop.clone().run_until_cancelled_owned(work);
        spawn_detached(name, async move { work.await.unwrap_or_default() });
    }

    pub fn count(&self) -> usize {
        self.on_claims.len()
    }

    pub fn is_idle(&self) -> bool {
        self.on_claims.is_empty()
    }

    pub async fn stop(&self, patience: Duration) {
        self.stop.cancel();
        self.on_claims.close();
        timeout(patience, self.on_claims.wait()).await.ok();
    }
}

/// Keeps one kind of background work from piling up on a claim.
#[derive(Default)]
pub struct OnePerClaim {
    /// For each claim whose work runs, whether it was asked for again meanwhile.
    running: Arc<Mutex<HashMap<ClaimUid, bool>>>,
}

impl OnePerClaim {
    /// Starts `work`. If it is running for this claim already, it runs once more afterwards.
    pub fn request<F: Future<Output = ()> + Send>(
        &self,
        jobs: &Jobs,
        uid: ClaimUid,
        work: impl Fn() -> F + Send + 'static,
    ) {
        if lock(&self.running).insert(uid.clone(), true).is_some() {
            return;
        }
        let running = self.running.clone();
        let is_requested = move || {
            let mut running = lock(&running);
            let is_requested = running.remove(&uid) == Some(true);
            running.extend(is_requested.then(|| (uid.clone(), false)));
            is_requested
        };
        jobs.spawn("work on a claim", async move {
            while is_requested() {
                work().await;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::{Semaphore, mpsc};

    use super::*;

    #[tokio::test]
    async fn many_requests_during_a_run_cause_one_more_run() {
        let (jobs, once, uid) = (
            Jobs::default(),
            OnePerClaim::default(),
            "a".parse::<ClaimUid>().unwrap(),
        );
        let (began, mut runs) = mpsc::unbounded_channel();
        let may_end = Arc::new(Semaphore::new(0));
        let request = || {
            let (began, may_end) = (began.clone(), may_end.clone());
            once.request(&jobs, uid.clone(), move || {
                began.send(()).unwrap();
                let ended = may_end.clone().acquire_owned();
                async { drop(ended.await) }
            });
        };
        request();
        runs.recv().await.unwrap();
        (0..10).for_each(|_| request());
        may_end.add_permits(1);
        drop(began);
        assert_eq!((runs.recv().await, runs.recv().await), (Some(()), None));
        assert!(lock(&once.running).is_empty());
    }

    #[tokio::test]
    async fn a_job_whose_caller_left_stops_waiting_but_runs_to_its_end() {
        let (jobs, attempt) = (Jobs::default(), Attempt::lasting(KUBELET_DEADLINE));
        let ((ended, end), waiter) = (oneshot::channel(), attempt.clone());
        let job = async move {
            let waited = waiter
                .wait("a lock", std::future::pending::<Result<()>>())
                .await;
            Ok(ended.send(waited.unwrap_err().to_string()))
        };
        assert!(futures::FutureExt::now_or_never(jobs.run(&attempt, job)).is_none());
        assert!(end.await.unwrap().contains("given up"));
    }
}
