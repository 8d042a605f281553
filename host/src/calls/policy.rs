//! A policy guest, with the settings that it runs under.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::clock::now_ms;
use super::rules::has_no_rules;
use crate::guest::source::Module;
use crate::guest::{Compiled, Decision, GuestError, PolicyEvent, PolicyGuest, Sandbox};
use crate::model::Digest;
use crate::model::document::Document;

/// A running policy and its settings. Clones share the instance.
#[derive(Clone)]
pub struct LoadedPolicy {
    pub(super) origin: String,
    pub(super) digest: Digest,
    pub(super) settings: Document,
    /// The highest N of the rules named `rN` so far, so that no ID is given out twice.
    pub(super) last_rule_number: u64,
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
                configure(&guest, &module.origin, settings).await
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
            last_rule_number: 0,
            guest,
        })
    }

    /// Why the guest would refuse these settings, if it would.
    pub async fn refusal(
        sandbox: &Sandbox,
        compiled: &Compiled,
        json: &str,
    ) -> Result<Option<GuestError>> {
        let runner = sandbox.serial_runner("a policy", "check", *sandbox.limits());
        Ok(compiled.describe(runner.turn().await?, json).await.err())
    }

    /// The same instance, so with its counts, under other settings.
    pub(super) async fn configured(&self, settings: Document) -> Result<Self> {
        configure(&self.guest, &self.origin, &settings)
            .await
            .map_err(|error| explained(&settings, &error))?;
        Ok(Self {
            settings,
            ..self.clone()
        })
    }

    /// Whether it lets everything pass, so that it need not be asked.
    pub(super) fn is_idle(&self) -> bool {
        has_no_rules(&self.origin, &self.settings)
    }

    pub(super) fn is_same_instance(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.guest, &other.guest)
    }

    pub(super) async fn decide(&self, event: PolicyEvent) -> Result<Decision> {
        Ok(self.guest.decide(event).await?)
    }

    pub(super) async fn report(&self) -> Result<Value> {
        if self.is_idle() {
            return Ok(Value::Null);
        }
        let json = self.guest.report(now_ms()).await?;
        if json.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_str(&json).context("the policy's report is not JSON")
    }
}

async fn configure(
    guest: &Arc<PolicyGuest>,
    origin: &str,
    settings: &Document,
) -> Result<(), GuestError> {
    match has_no_rules(origin, settings) {
        true => guest.configure_idle(settings.as_json(), now_ms()).await,
        false => guest.configure(settings.as_json(), now_ms()).await,
    }
}

fn explained(settings: &Document, error: &GuestError) -> anyhow::Error {
    anyhow!(settings.explain(error.field.as_deref(), &error.message))
}
