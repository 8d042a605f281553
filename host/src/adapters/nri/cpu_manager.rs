//! Tells whether the kubelet pins containers itself. Its static CPU manager would undo every pinning.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use crate::adapters::PodResources;
use crate::observe::problems::Problems;
use crate::os::sync::lock;

/// The kubelet limits the rate of calls, and its policy changes only when it restarts.
const ANSWER_LASTS: Duration = Duration::from_secs(10);
const CONFLICT: &str = "the kubelet's static CPU manager pins containers too; drain the node, set \
    cpuManagerPolicy: none in the kubelet's config, delete its cpu_manager_state file, and restart it";

pub struct CpuManager {
    kubelet: PodResources,
    problems: Problems,
    asked: tokio::sync::Mutex<Option<Instant>>,
    is_static: Mutex<Option<bool>>,
}

impl CpuManager {
    pub fn new(kubelet: PodResources, problems: Problems) -> Self {
        Self {
            kubelet,
            problems,
            asked: Default::default(),
            is_static: Mutex::default(),
        }
    }

    /// What the kubelet last said, if it ever has.
    pub fn is_static(&self) -> Option<bool> {
        *lock(&self.is_static)
    }

    /// Fails unless the kubelet leaves CPUs alone.
    pub async fn check(&self) -> Result<()> {
        let mut asked = self.asked.lock().await;
        if asked.is_none_or(|asked| asked.elapsed() > ANSWER_LASTS) {
            let resources = self.kubelet.allocatable().await;
            let resources =
                resources.context("cannot tell whether the kubelet pins containers too")?;
            // Under the policy `none` the kubelet has no CPUs to hand out.
            *lock(&self.is_static) = Some(!resources.cpu_ids.is_empty());
            *asked = Some(Instant::now());
        }
        let verdict = || {
            ensure!(self.is_static() == Some(false), CONFLICT);
            Ok(())
        };
        self.problems.track("CpuManagerConflict", "", verdict());
        verdict()
    }

    pub fn clear_problem(&self) {
        self.problems.clear("CpuManagerConflict", "");
    }
}
