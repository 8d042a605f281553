//! What the probes and the metrics say of a host.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Agent;
use crate::observe::{DriverGauges, Observed};
use crate::os::mounts::Mounts;
use crate::os::sync::{blocking, lock};

const MOUNT_CHECK: Duration = Duration::from_secs(10);

impl Agent {
    /// Fails `/healthz` once a folder that the host shares with the node is no longer the node's.
    pub(super) async fn watch_mounts(&self) -> Result<()> {
        let in_kubelet = ["plugins", "plugins_registry", "pod-resources"];
        let mut folders = in_kubelet
            .map(|name| self.options.kubelet_dir.join(name))
            .to_vec();
        folders.extend(self.options.endpoint().device_plugin_folders());
        folders.extend([
            self.options.cdi_dir.clone(),
            self.options.labels.nfd_dir.clone(),
        ]);
        let (mounts, problems) = (
            Arc::new(blocking(move || Mounts::of(&folders)).await?),
            self.problems.clone(),
        );
        self.spawn("mounts", async move {
            loop {
                tokio::time::sleep(MOUNT_CHECK).await;
                let mounts = mounts.clone();
                let replaced = blocking(move || mounts.replaced()).await;
                for point in problems.track("StateUnreadable", "mounts", replaced).unwrap_or_default() {
                    let point = point.display().to_string();
                    let message = format!(
                        "the folder that is mounted at {point} was deleted or moved on the node, so nobody sees \
                         what wasdra writes there; restart wasdra to mount the new one"
                    );
                    problems.report_fatal("MountReplaced", &point, message);
                }
            }
        });
        Ok(())
    }
}

impl Observed for Agent {
    /// A rollout must not count a host as ready while a driver of its config runs in no version.
    /// Under strict readiness, a last good version does not count either.
    fn not_ready(&self) -> Vec<String> {
        // A DaemonSet replaces a pod that is not ready without surge, so a label must not cause that.
        let is_strict = self.options.strict_readiness && !lock(&self.wanted).was_in_force;
        let mut reasons = Vec::new();
        for entry in self.progress() {
            let runs = entry.is_policy
                || entry
                    .name
                    .as_ref()
                    .is_some_and(|name| self.find(name).is_some());
            if !runs || (is_strict && !entry.is_in_force()) {
                let state = if entry.is_loading {
                    "is still loading"
                } else {
                    "did not load"
                };
                reasons.push(format!("{} {state}", entry.subject));
            }
        }
        for driver in Agent::drivers(self)
            .iter()
            .filter(|driver| !driver.devices().is_retiring())
        {
            let name = driver.name();
            if driver.is_refused() {
                reasons.push(format!("{name} has no signed module"));
            }
            if driver.claims().is_some()
                && !driver.is_standing_by()
                && !driver
                    .registration()
                    .is_some_and(|registration| registration.registered)
            {
                reasons.push(format!("{name} is not registered with the kubelet"));
            }
            if driver
                .publish_status()
                .map_or(self.backend.is_publisher(), |status| !status.published)
            {
                reasons.push(format!("{name} has not published its slices"));
            }
        }
        if self.nri.as_ref().is_some_and(|nri| nri.is_missed()) {
            reasons.push("the container runtime's NRI is unreachable".into());
        }
        reasons
    }

    fn drivers(&self) -> Vec<DriverGauges> {
        Agent::drivers(self)
            .iter()
            .map(|driver| driver.gauges())
            .collect()
    }
}
