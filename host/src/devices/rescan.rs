//! Says when `discover` is due again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::sleep;

use super::{Catalog, LoadedGuest, NodeChanges};
use crate::os::watch::PathWatch;

/// Lets the burst of changes that a plugged device or a batch of prepares causes end.
const SETTLE: Duration = Duration::from_millis(100);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(24 * 3600);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// Follows the paths and the interval that a guest asked for.
pub struct Rescan {
    watch: PathWatch,
    is_polling: bool,
    /// The guest whose paths were watched last.
    guest: Weak<LoadedGuest>,
}

impl Default for Rescan {
    fn default() -> Self {
        Self {
            watch: PathWatch::changes(),
            is_polling: false,
            guest: Weak::new(),
        }
    }
}

impl Rescan {
    /// Returns when something may have changed since `catalog` was made.
    pub async fn due(&mut self, catalog: &Catalog, changes: &NodeChanges, last_failed: bool) {
        let (guest, watch) = (&catalog.guest, self.watch.clone());
        let set_watch = async {
            let (turn, paths) = (
                guest.discovery_runner.turn().await?,
                catalog.inventory.watch.clone(),
            );
            guest
                .calls
                .watch_paths(turn, paths, move |real| watch.set(real))
                .await
        };
        let watch_began = set_watch.await;
        let was_polling = std::mem::replace(&mut self.is_polling, watch_began.is_err());
        if let (Err(error), false) = (&watch_began, was_polling) {
            tracing::warn!(driver = %guest.name, "cannot watch the guest's paths, so they are polled: {error}");
        }
        let longest = if last_failed || self.is_polling {
            AFTER_FAILURE
        } else {
            LONGEST_INTERVAL
        };
        let interval = catalog
            .inventory
            .rescan
            .unwrap_or(longest)
            .clamp(SHORTEST_INTERVAL, longest);
        // A swap's discovery may be older than a change that the previous guest's loop has taken.
        let previous = std::mem::replace(&mut self.guest, Arc::downgrade(guest));
        let is_swapped = !previous.ptr_eq(&self.guest) && !catalog.inventory.watch.is_empty();
        let changed = async {
            tokio::select! {
                            () = self.watch.changed() => {}
                            () = guest.calls.fact_changed() => {}
            () = changes.announced() => {}
                        }
        };
        if is_swapped
            || watch_began == Ok(true)
            || tokio::time::timeout(interval, changed).await.is_ok()
        {
            sleep(SETTLE).await;
        }
        self.watch.take();
    }
}
