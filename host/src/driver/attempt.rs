//! One try at blocking work, which its caller may stop waiting for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio_util::task::TaskTracker;

use crate::claims::ledger::{Held, Locks};
use crate::guest::{GuestError, Runner, Turn};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Work that has its locks runs to its end whatever the caller does, so a claim is never left
/// halfway. Work that is given up before then never begins.
pub struct Attempt {
    pub deadline: Instant,
    given_up: AtomicBool,
}

struct GiveUpOnDrop<'a>(Option<&'a Attempt>);

impl Drop for GiveUpOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(attempt) = self.0 {
            attempt.give_up();
        }
    }
}

impl Attempt {
    pub fn new(deadline: Instant) -> Arc<Self> {
        Arc::new(Self {
            deadline,
            given_up: AtomicBool::new(false),
        })
    }

    pub fn give_up(&self) {
        self.given_up.store(true, Ordering::SeqCst);
    }

    pub fn still_wanted(&self) -> Result<()> {
        ensure!(
            !self.given_up.load(Ordering::SeqCst),
            "the call was given up, or overtaken by an unprepare"
        );
        ensure!(
            Instant::now() < self.deadline,
            "the deadline passed before the work could begin"
        );
        Ok(())
    }

    pub fn acquire<'a>(&self, locks: &'a Locks, names: BTreeSet<String>) -> Result<Held<'a>> {
        locks.acquire(names, || self.still_wanted())
    }

    /// Makes one guest call from a blocking thread.
    pub fn call_guest<T>(
        &self,
        runner: &Runner,
        call: impl AsyncFnOnce(Turn) -> Result<T, GuestError>,
    ) -> Result<T> {
        Ok(tokio::runtime::Handle::current()
            .block_on(async { call(runner.turn().await?).await })?)
    }

    /// Runs `work` on a blocking thread. A thread that is stuck is left behind with its locks.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        jobs: &TaskTracker,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut waiting = GiveUpOnDrop(Some(self));
        let (attempt, span) = (self.clone(), tracing::Span::current());
        let job = jobs.spawn_blocking(move || span.in_scope(|| work(&attempt)));
        let result = tokio::time::timeout_at(self.deadline.into(), job)
            .await
            .context("the deadline passed")?;
        waiting.0 = None;
        result.context("a worker thread failed")?
    }

    /// Runs `work` again, with no lock held between, for as long as the guest says that may help.
    pub async fn run_retrying<T: Send + 'static>(
        self: &Arc<Self>,
        jobs: &TaskTracker,
        work: impl FnOnce(&Self) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let mut pause = FIRST_RETRY;
        loop {
            let result = self.run(jobs, work.clone()).await;
            let may_help = result
                .as_ref()
                .is_err_and(|error| error.downcast_ref().is_some_and(|e: &GuestError| e.retry));
            // Stopping early lets the guest's own words reach the kubelet, instead of a time-out.
            if !may_help || Instant::now() + pause * 2 >= self.deadline {
                return result;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }
}
