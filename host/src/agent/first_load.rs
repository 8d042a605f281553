//! Decides when a host that is starting has loaded enough to serve.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, timeout_at};

use super::Agent;

/// At the start, how long a driver that has loaded waits for the others, and for the policy whose
/// faults it should meet from its first call.
const WAIT_FOR_DRIVERS: Duration = Duration::from_secs(1);
const WAIT_FOR_POLICY: Duration = Duration::from_secs(30);

impl Agent {
    /// Waits for the config to load, and binds nothing, so that bad input ends the host before a
    /// socket appears. Under a config file, one driver that runs is enough: the file can be mended
    /// while the host runs, and a slow entry follows later.
    pub async fn loaded(self: &Arc<Self>) -> Result<()> {
        let is_mendable = self.options.instance.is_some() || self.backend.is_publisher();
        let can_go_on = || is_mendable && !self.drivers().is_empty();
        let (mut progressed, mut first_ran) = (self.progressed.subscribe(), None);
        while let Some(loading) = self.progress().into_iter().find(|entry| entry.is_loading) {
            let patience = if loading.is_policy {
                WAIT_FOR_POLICY
            } else {
                WAIT_FOR_DRIVERS
            };
            if !can_go_on() {
                progressed.changed().await?;
            } else if timeout_at(
                *first_ran.get_or_insert_with(Instant::now) + patience,
                progressed.changed(),
            )
            .await
            .is_err()
            {
                if !self.may_offer_held_devices().await {
                    break;
                }
                first_ran = None;
            }
        }
        let mut failures = self
            .progress()
            .into_iter()
            .filter_map(|entry| entry.failure);
        match failures.find(|failure| failure.is_overlap || !can_go_on()) {
            Some(fatal) => bail!(fatal.message),
            None => Ok(()),
        }
    }
}
