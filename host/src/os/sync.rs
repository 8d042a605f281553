//! Small helpers for threads and tasks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

/// Locks a mutex. A panic in one call must not fail every later one, so poisoning is ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs blocking work off the async thread.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .context("a worker thread failed")?
}

/// A group commit: one flush to disk serves all the callers that were waiting when it began.
#[derive(Debug, Default)]
pub struct SharedFlush {
    begun: AtomicU64,
    /// Held during a flush.
    last: Mutex<LastFlushes>,
}

/// Flushes are numbered from 1.
#[derive(Debug, Default)]
struct LastFlushes {
    good: u64,
    /// What the last good one flushed.
    target: u64,
    failed: Option<u64>,
}

impl SharedFlush {
    /// Returns once a flush of `target` that began after this call has succeeded, or its own has failed.
    pub fn join<E>(&self, target: u64, flush: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        self.join_after(self.begun.load(Ordering::SeqCst), target, flush)
    }

    fn join_after<E>(
        &self,
        seen: u64,
        target: u64,
        flush: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let mut last = lock(&self.last);
        // A failed flush may have dropped this caller's data, and a later one would not tell.
        if last.good <= seen || last.target != target || last.failed >= Some(seen) {
            let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
            flush().inspect_err(|_| last.failed = Some(number))?;
            (last.good, last.target) = (number, target);
        }
        Ok(())
    }
}

/// Runs `work` on this thread, which must be one that may block. `None` means that time ran out.
pub fn block_within<T>(
    limit: std::time::Duration,
    work: impl Future<Output = T>,
) -> anyhow::Result<Option<T>> {
    // A runtime of its own keeps the work's I/O off the async thread.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    Ok(runtime.block_on(async { tokio::time::timeout(limit, work).await.ok() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(shared: &SharedFlush) -> u64 {
        shared.begun.load(Ordering::SeqCst)
    }

    fn must_flush(shared: &SharedFlush, seen: u64) -> bool {
        shared.join_after(seen, 1, || Err(())).is_err()
    }

    #[test]
    fn a_flush_serves_only_those_who_came_before_it() {
        let shared = SharedFlush::default();
        let (before, mut during) = (arrive(&shared), 0);
        let flush = || {
            during = arrive(&shared);
            Ok::<_, ()>(())
        };
        shared.join(1, flush).unwrap();
        assert!(!must_flush(&shared, before) && must_flush(&shared, during));
    }

    #[test]
    fn a_flush_of_another_target_serves_nobody() {
        let shared = SharedFlush::default();
        let waiting = arrive(&shared);
        shared.join(2, || Ok::<_, ()>(())).unwrap();
        assert!(must_flush(&shared, waiting));
    }

    #[test]
    fn nobody_who_waited_through_a_failure_is_served_by_a_later_flush() {
        let shared = SharedFlush::default();
        let waiting = arrive(&shared);
        shared.join(1, || Err(())).unwrap_err();
        shared.join(1, || Ok::<_, ()>(())).unwrap();
        assert!(must_flush(&shared, waiting));
    }
}
