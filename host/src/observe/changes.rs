//! The changes that operators make over the admin socket, on their way to becoming Events.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::mpsc;

use super::problems::Problem;

const MAX_WAITING: usize = 1024;

/// Something that was done to the host, or that the host refused.
pub struct Change {
    /// Its `since` is the time of the change.
    pub details: Problem,
    pub is_refused: bool,
}

/// A bounded queue, which exists only once somebody takes from it.
#[derive(Default)]
pub struct Changes {
    queue: OnceLock<mpsc::Sender<Change>>,
    lost: AtomicUsize,
}

impl Changes {
    pub(super) fn add(&self, change: Change) {
        if (self.queue.get()).is_some_and(|queue| queue.try_send(change).is_err()) {
            self.count_lost(1);
        }
    }

    /// Each change from now on. Only the first caller gets any.
    pub fn subscribe(&self) -> mpsc::Receiver<Change> {
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        self.queue.set(sender).ok();
        receiver
    }

    /// Counts changes that did not become Events.
    pub fn count_lost(&self, count: usize) {
        self.lost.fetch_add(count, Ordering::Relaxed);
    }

    /// How many were lost since the last call.
    pub fn take_lost(&self) -> usize {
        self.lost.swap(0, Ordering::Relaxed)
    }
}
