//! One try at blocking work, which its caller may stop waiting for.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio_util::task::TaskTracker;

use crate::claims::ledger::{Held, Locks};
use crate::guest::{CallEnv, ClaimStore, GuestError};
use crate::os::sync::lock;

/// The sandbox stops a guest at its limit. One that is still running this much later is blocked.
const STUCK_AFTER_LIMIT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Work that has its locks runs to its end whatever the caller does, so a claim is never left
/// halfway. Work that is given up before then never begins.
pub struct Attempt {
    pub deadline: Instant,
    call_time: Duration,
    given_up: AtomicBool,
    in_guest_since: Mutex<Option<Instant>>,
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
    pub fn new(deadline: Instant, call_time: Duration) -> Arc<Self> {
        Arc::new(Self {
            deadline,
            call_time,
            given_up: AtomicBool::new(false),
            in_guest_since: Mutex::default(),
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

    /// Makes one guest call, where [`Self::run`] can see that it is stuck.
    pub fn call_guest<T>(
        &self,
        store: Arc<dyn ClaimStore>,
        call: impl FnOnce(CallEnv) -> Result<T, GuestError>,
    ) -> Result<T> {
        *lock(&self.in_guest_since) = Some(Instant::now());
        // No deadline but the guest's own limit: cutting it short would only leave more to undo.
        let result = call(CallEnv {
            deadline: None,
            store,
        });
        *lock(&self.in_guest_since) = None;
        Ok(result?)
    }

    /// Runs `work` on a blocking thread. A thread that is stuck is left behind with its locks.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        jobs: &TaskTracker,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut waiting = GiveUpOnDrop(Some(self));
        let (attempt, span) = (self.clone(), tracing::Span::current());
        let mut job = jobs.spawn_blocking(move || span.in_scope(|| work(&attempt)));
        loop {
            let look_again = self.deadline.min(Instant::now() + STUCK_AFTER_LIMIT / 2);
            if let Ok(result) = tokio::time::timeout_at(look_again.into(), &mut job).await {
                waiting.0 = None;
                return result.context("a worker thread failed")?;
            }
            if lock(&self.in_guest_since)
                .is_some_and(|since| since.elapsed() > self.call_time + STUCK_AFTER_LIMIT)
            {
                bail!("the guest overran its time limit, blocked in a file operation");
            }
            ensure!(Instant::now() < self.deadline, "the deadline passed");
        }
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

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::driver::store::ReadOnly;

    #[tokio::test]
    async fn a_guest_blocked_in_the_kernel_fails_its_call_without_returning() {
        let (unblock, blocked) = mpsc::channel::<()>();
        let attempt = Attempt::new(
            Instant::now() + Duration::from_secs(600),
            Duration::from_millis(1),
        );
        let work = move |attempt: &Attempt| {
            attempt.call_guest(Arc::new(ReadOnly(None)), |_| Ok(blocked.recv()))
        };
        let error = attempt.run(&TaskTracker::new(), work).await.unwrap_err();
        assert!(
            error.to_string().contains("blocked in a file operation"),
            "{error}"
        );
        assert!(attempt.still_wanted().is_err());
        drop(unblock);
    }
}
