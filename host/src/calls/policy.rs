//! A policy guest, with the settings that it runs under.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::clock::now_ms;
use crate::guest::source::Module;
use crate::guest::{Decision, GuestError, PolicyEvent, PolicyGuest, Sandbox};
use crate::model::Digest;
use crate::model::document::Document;

/// A running policy and its settings. Clones share the instance.
#[derive(Clone)]
pub struct LoadedPolicy {
    pub(super) origin: String,
    pub(super) digest: Digest,
    pub(super) settings: Document,
    guest: Arc<PolicyGuest>,
}

impl LoadedPolicy {
    /// Compiles the module, and has it check and take the settings.
    pub async fn load(sandbox: &Sandbox, module: &Module, settings: &Document) -> Result<Self> {
        let load = async {
            let compiled = sandbox.load(module).await?;
            let runner =
                sandbox.serial_runner(&module.origin, module.digest.as_str(), *sandbox.limits());
            let (guest, json) = (compiled.policy(runner.clone())?, settings.json());
            let configure = async {
                compiled.describe(runner.turn().await?, &json).await?;
                guest.configure(&json, now_ms()).await
            };
            configure
                .await
                .map_err(|error| explained(settings, &error))?;
            anyhow::Ok(guest)
        };
        let guest = load
            .await
            .with_context(|| format!("cannot load the policy {}", module.origin))?;
        Ok(Self {
            origin: module.origin.clone(),
            digest: module.digest.clone(),
            settings: settings.clone(),
            guest,
        })
    }

    /// The same instance, so with its counts, under other settings.
    pub(super) async fn configured(&self, settings: Document) -> Result<Self> {
        self.guest
            .configure(&settings.json(), now_ms())
            .await
            .map_err(|error| explained(&settings, &error))?;
        Ok(Self {
            settings,
            ..self.clone()
        })
    }

    pub(super) fn is_same_instance(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.guest, &other.guest)
    }

    pub(super) async fn decide(&self, event: PolicyEvent) -> Result<Decision> {
        Ok(self.guest.decide(event).await?)
    }

    pub(super) async fn report(&self) -> Result<Value> {
        let json = self.guest.report(now_ms()).await?;
        if json.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_str(&json).context("the policy's report is not JSON")
    }
}

fn explained(settings: &Document, error: &GuestError) -> anyhow::Error {
    anyhow!(settings.explain(error.field.as_deref(), &error.message))
}
