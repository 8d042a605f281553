//! What sets a host in a fleet apart from one on a real node.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{OnceCell, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Agent;
use crate::adapters::PodResources;
use crate::guest::source::{Module, ModuleRef};
use crate::model::Digest;
use crate::os::sync::lock;

/// For so long, a failure to get a module is every node's answer. Then one of them tries again.
const FAILURE_LASTS: Duration = Duration::from_secs(5);

/// A simulated host's ties to its fleet and to its kubelet.
#[derive(Clone)]
pub struct Simulated {
    pub modules: Arc<SharedModules>,
    /// Where the ledgers of all nodes keep their modules.
    pub store: PathBuf,
    pub pods: PodResources,
    /// The host sends here whenever a device's health may have changed.
    pub health_changed: watch::Sender<()>,
    /// The host cancels this where a real one would crash.
    pub crashed: CancellationToken,
}

/// A reference and its pin.
type Wanted = (String, Option<Digest>);
type Fetched = OnceCell<Result<Module, (String, Instant)>>;

/// The modules of a fleet's config. Each is read or pulled once, and is in memory once.
#[derive(Default)]
pub struct SharedModules(Mutex<HashMap<Wanted, Arc<Fetched>>>);

impl SharedModules {
    /// Call it when the config is saved, since a module's file may have changed with it.
    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    fn entry(&self, reference: &ModuleRef, pin: Option<&Digest>) -> Arc<Fetched> {
        let mut modules = lock(&self.0);
        let entry = modules
            .entry((reference.to_string(), pin.cloned()))
            .or_default();
        if matches!(entry.get(), Some(Err((_, failed))) if failed.elapsed() > FAILURE_LASTS) {
            *entry = Arc::default();
        }
        entry.clone()
    }
}

impl Agent {
    /// Gets a module that the config names.
    pub async fn fetch(&self, reference: &ModuleRef, pin: Option<&Digest>) -> Result<Module> {
        let fetch = || Box::pin(self.fetcher.fetch(reference, pin));
        let Some(simulated) = &self.options.simulated else {
            return fetch().await;
        };
        let entry = simulated.modules.entry(reference, pin);
        let fetched = entry.get_or_init(|| async {
            (fetch().await).map_err(|error| (format!("{error:#}"), Instant::now()))
        });
        (fetched.await.clone()).map_err(|(message, _)| anyhow::Error::msg(message))
    }
}
