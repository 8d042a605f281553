//! Says when `discover` is due again.

use std::time::Duration;

use tokio::time::sleep;

use super::Catalog;
use crate::os::watch::PathWatch;

/// Lets the burst of changes that one plugged device causes end.
const SETTLE: Duration = Duration::from_millis(100);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(24 * 3600);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// Follows the paths and the interval that a guest asked for.
pub struct Rescan(PathWatch);

impl Default for Rescan {
    fn default() -> Self {
        Self(PathWatch::changes())
    }
}

impl Rescan {
    /// Returns when something may have changed since `catalog` was made.
    pub async fn due(&mut self, catalog: &Catalog, last_failed: bool) {
        let (guest, watch) = (&catalog.guest, self.0.clone());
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
        // A path that blocks the watch fails the next discovery too, which reports it.
        let longest = if last_failed || watch_began.is_err() {
            AFTER_FAILURE
        } else {
            LONGEST_INTERVAL
        };
        let interval = catalog
            .inventory
            .rescan
            .unwrap_or(longest)
            .clamp(SHORTEST_INTERVAL, longest);
        if watch_began == Ok(true)
            || tokio::time::timeout(interval, self.0.changed())
                .await
                .is_ok()
        {
            sleep(SETTLE).await;
        }
        self.0.take();
    }
}
