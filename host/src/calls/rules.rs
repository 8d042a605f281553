//! Edits the settings of `builtin:rules`. Only the guest knows what a rule means. The host knows
//! that there is a list of rules, and that each has an ID.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Faults, LoadedPolicy};
use crate::guest::Sandbox;
use crate::guest::source;
use crate::model::JsonObject;
use crate::model::document::Document;
use crate::model::text::{one_line, quoted};

const RULES: &str = "rules";
const RULES_ORIGIN: &str = "builtin:rules";

impl Faults {
    /// Adds a rule, loading `builtin:rules` if there is no policy, and gives the rule's ID.
    pub async fn add_rule(&self, sandbox: &Sandbox, rule: JsonObject) -> Result<String> {
        let _turn = self.turn_to_change().await?;
        let policy = match self.rules_policy()? {
            Some(policy) => policy,
            None => {
                LoadedPolicy::load(sandbox, &source::builtin(RULES)?, &Document::empty()).await?
            }
        };
        let mut rules = rules_with_ids(&policy).await?;
        rules.push(rule.into());
        let policy = self.set_rules(&policy, rules).await?;
        let rules = rules_with_ids(&policy).await?;
        let added = rules.last().cloned().unwrap_or_default();
        // The ID goes into the settings too, so that the rule keeps it if the guest is restarted.
        self.set_rules(&policy, rules).await?;
        let id = added["id"].as_str().context("the new rule has no ID")?;
        tracing::info!(rule = %one_line(&added.to_string()), "added a fault");
        Ok(id.to_owned())
    }

    /// Removes all of these rules, or none if one of them does not exist.
    pub async fn remove_rules(&self, ids: &[String]) -> Result<()> {
        let _turn = self.turn_to_change().await?;
        let policy = self.rules_policy()?.context("there are no rules")?;
        let mut rules = rules_with_ids(&policy).await?;
        for id in ids {
            ensure!(
                rules.iter().any(|rule| rule["id"] == *id),
                "there is no rule {}: `wasdra fault list` shows the IDs",
                quoted(id)
            );
        }
        rules.retain(|rule| !ids.iter().any(|id| rule["id"] == *id));
        self.set_rules(&policy, rules).await?;
        tracing::info!(?ids, "removed faults");
        Ok(())
    }

    /// Removes every rule.
    pub async fn clear_rules(&self) -> Result<()> {
        let _turn = self.turn_to_change().await?;
        if let Some(policy) = self.rules_policy()? {
            self.set_rules(&policy, Vec::new()).await?;
            tracing::info!("removed all faults");
        }
        Ok(())
    }

    fn rules_policy(&self) -> Result<Option<LoadedPolicy>> {
        match self.current() {
            Some(active) if active.policy.origin != RULES_ORIGIN => bail!(
                "the policy is {}, and only {RULES_ORIGIN} has rules to edit: \
                 run `wasdra policy clear` first",
                active.policy.origin
            ),
            active => Ok(active.map(|active| active.policy.clone())),
        }
    }

    async fn set_rules(&self, policy: &LoadedPolicy, rules: Vec<Value>) -> Result<LoadedPolicy> {
        let settings = Document::from_flags(&json!({ RULES: rules }));
        let policy = policy.configured(settings).await?;
        self.activate(Some(policy.clone()), true);
        Ok(policy)
    }
}

/// The rules in force. The guest names those that came without an ID, and reports them in order.
async fn rules_with_ids(policy: &LoadedPolicy) -> Result<Vec<Value>> {
    let report = policy.report().await?;
    let settings: Value = policy.settings.deserialize()?;
    let mut rules = settings[RULES].as_array().cloned().unwrap_or_default();
    for (index, rule) in rules.iter_mut().enumerate() {
        if let Some(rule) = rule.as_object_mut() {
            rule.insert("id".into(), report["faults"][index]["id"].clone());
        }
    }
    Ok(rules)
}
