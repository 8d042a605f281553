//! Small helpers for threads and tasks.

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
