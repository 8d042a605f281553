//! A lock for each name, among the tasks of this process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::sync::lock;

/// Releases its lock when dropped.
pub type NamedGuard = OwnedMutexGuard<()>;

/// Those who wait for one name get it in the order in which they asked, and hold no thread.
#[derive(Default)]
pub struct NamedLocks(Mutex<HashMap<String, Weak<AsyncMutex<()>>>>);

impl NamedLocks {
    pub async fn lock(&self, name: &str) -> NamedGuard {
        let mutex = {
            let mut in_use = lock(&self.0);
            in_use.retain(|_, mutex| mutex.strong_count() > 0);
            let known = in_use.entry(name.into()).or_default();
            let mutex = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&mutex);
            mutex
        };
        mutex.lock_owned().await
    }
}
