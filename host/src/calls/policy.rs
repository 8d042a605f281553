//! A policy guest, reached without blocking the async thread.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::guest::source::Module;
use crate::guest::{Decision, GuestError, PolicyEvent, PolicyGuest, Sandbox};
use crate::model::Digest;
use crate::model::document::Document;

/// Calls queue behind a policy that overruns on each of them. This bounds the queue.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(5);

/// The most claims and devices that a bundled policy is shown on the async thread.
const MAX_SUBJECTS_IN_PLACE: usize = 256;

/// A running policy and its settings. Clones share the instance.
#[derive(Clone)]
pub struct LoadedPolicy {
    pub(super) origin: String,
    pub(super) digest: Digest,
    pub(super) settings: Document,
    bundled: bool,
    guest: Arc<Mutex<PolicyGuest>>,
}

impl LoadedPolicy {
    /// Compiles the module, and has it check and take the settings.
    pub async fn load(sandbox: &Sandbox, module: &Module, settings: &Document) -> Result<Self> {
        let load = async {
            let compiled = sandbox.load(module).await?;
            let settings = settings.clone();
            spawn_blocking(move || {
                let mut guest = compiled.policy()?;
                let json = settings.json();
                (compiled.describe(&json))
                    .and_then(|_| guest.configure(&json, now_ms()))
                    .map_err(|error| explained(&settings, &error))?;
                anyhow::Ok(guest)
            })
            .await?
        };
        let guest = load
            .await
            .with_context(|| format!("cannot load the policy {}", module.origin))?;
        Ok(Self {
            origin: module.origin.clone(),
            digest: module.digest.clone(),
            settings: settings.clone(),
            bundled: module.bundled,
            guest: Arc::new(Mutex::new(guest)),
        })
    }

    /// The same instance, so with its counts, under other settings.
    pub(super) async fn configured(&self, settings: Document) -> Result<Self> {
        let json = settings.json();
        self.call(move |guest| guest.configure(&json, now_ms()))
            .await?
            .map_err(|error| explained(&settings, &error))?;
        Ok(Self {
            settings,
            ..self.clone()
        })
    }

    pub(super) fn is_same_instance(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.guest, &other.guest)
    }

    /// Decides with no change of thread, which would cost more than the decision. Only the bundled
    /// policies are known to be that quick.
    pub(super) fn decide_in_place(&self, event: &PolicyEvent) -> Option<Result<Decision>> {
        if !self.bundled || event.claims.len() + event.devices.len() > MAX_SUBJECTS_IN_PLACE {
            return None;
        }
        let mut guest = self.guest.try_lock().ok()?;
        Some(guest.decide(event).map_err(Into::into))
    }

    pub(super) async fn decide(&self, event: PolicyEvent) -> Result<Decision> {
        match self.decide_in_place(&event) {
            Some(decision) => decision,
            None => Ok(self.call(move |guest| guest.decide(&event)).await??),
        }
    }

    pub(super) async fn report(&self) -> Result<Value> {
        let json = self.call(|guest| guest.report(now_ms())).await??;
        if json.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_str(&json).context("the policy's report is not JSON")
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut PolicyGuest) -> T + Send + 'static,
    ) -> Result<T> {
        let mut guest = timeout(MAX_WAIT_FOR_TURN, self.guest.clone().lock_owned())
            .await
            .map_err(|_| anyhow!("the policy was busy for {MAX_WAIT_FOR_TURN:?}"))?;
        Ok(spawn_blocking(move || call(&mut guest)).await?)
    }
}

fn explained(settings: &Document, error: &GuestError) -> anyhow::Error {
    anyhow!(settings.explain(error.field.as_deref(), &error.message))
}

/// Milliseconds since 1970.
pub(super) fn now_ms() -> u64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(since_1970.as_millis()).unwrap_or(u64::MAX)
}
