//! Edits the settings of `builtin:rules`. Only the guest knows what a rule means. The host knows
//! that there is a list of rules, and that each has an ID.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Faults, LoadedPolicy};
use crate::guest::Sandbox;
use crate::guest::source;
use crate::model::JsonObject;
use crate::model::document::Document;
use crate::model::text::{one_line, quoted};
use crate::os::sync::lock;

const RULES: &str = "rules";
const RULES_ORIGIN: &str = "builtin:rules";

impl Faults {
    /// Adds a rule, loading `builtin:rules` if there is no policy, and gives the rule's ID. It returns
    /// once the rule has met every driver's devices, so that the list of faults shows what it hit.
    pub async fn add_rule(&self, sandbox: &Sandbox, mut rule: JsonObject) -> Result<String> {
        let _turn = self.turn_to_change().await?;
        let mut policy = match self.rules_policy()? {
            Some(policy) => policy,
            None => {
                LoadedPolicy::load(sandbox, &source::builtin(RULES)?, &Document::empty()).await?
            }
        };
        let mut rules = rules_with_ids(&mut policy).await?;
        // The host names the rule, since the guest forgets its numbers whenever it has no rules.
        let next = || format!("r{}", policy.last_rule_number + 1).into();
        let id = match rule.entry("id").or_insert_with(next) {
            Value::String(id) => id.clone(),
            number => number.to_string(),
        };
        let added = Value::from(rule);
        rules.push(added.clone());
        self.set_rules(&policy, rules).await?;
        tracing::info!(rule = %one_line(&added.to_string()), "added a fault");
        if let Some(active) = self.current() {
            self.device_lists.decided(active.revision).await;
        }
        Ok(id)
    }

    /// Removes all of these rules, or none if one of them does not exist.
    pub async fn remove_rules(&self, ids: &[String]) -> Result<()> {
        let _turn = self.turn_to_change().await?;
        let mut policy = self.rules_policy()?.context("there are no rules")?;
        let mut rules = rules_with_ids(&mut policy).await?;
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

    /// The IDs that begin with `prefix`, of the rules that were given one.
    pub fn rule_ids(&self, prefix: &str) -> Result<Vec<String>> {
        let Some(active) = self
            .current()
            .filter(|active| active.policy.origin == RULES_ORIGIN)
        else {
            return Ok(Vec::new());
        };
        let settings: Value = active.policy.settings.deserialize()?;
        let rules = settings[RULES].as_array().into_iter().flatten();
        let ids = rules.filter_map(|rule| rule["id"].as_str());
        Ok(ids
            .filter(|id| id.starts_with(prefix))
            .map(str::to_owned)
            .collect())
    }

    /// Removes every rule.
    pub async fn clear_rules(&self) -> Result<()> {
        let _turn = self.turn_to_change().await?;
        if let Some(mut policy) = self.rules_policy()? {
            // This only notes the IDs in use. Faults must end even if the guest cannot list them.
            rules_with_ids(&mut policy).await.ok();
            self.set_rules(&policy, Vec::new()).await?;
            tracing::info!("removed all faults");
        }
        Ok(())
    }

    /// Logs each warning that the guest gives about a rule, when it first gives it.
    pub(super) async fn log_rule_warnings(&self, policy: &LoadedPolicy) {
        // A report that fails is a problem in `status`, which asks for one itself.
        if policy.origin == RULES_ORIGIN
            && let Ok(report) = policy.report().await
        {
            let rules = report["faults"].as_array().into_iter().flatten();
            let warnings: BTreeSet<_> = rules.filter_map(rule_warning).collect();
            let mut logged = lock(&self.logged_warnings);
            for warning in warnings.difference(&logged) {
                tracing::warn!("{warning}");
            }
            *logged = warnings;
        }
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

    async fn set_rules(&self, policy: &LoadedPolicy, rules: Vec<Value>) -> Result<()> {
        let settings = Document::from_flags(&json!({ RULES: rules }));
        let policy = policy.configured(settings).await?;
        self.activate(Some(policy), true);
        Ok(())
    }
}

/// The warning in an entry of a policy's `faults`, as a sentence, if it has one.
pub fn rule_warning(fault: &Value) -> Option<String> {
    let (id, warning) = (fault["id"].as_str()?, fault["warning"].as_str()?);
    Some(one_line(&format!("the rule {id} {warning}")))
}

/// Whether the policy is `builtin:rules` with an empty list. A document's JSON has only one form.
pub(super) fn has_no_rules(origin: &str, settings: &Document) -> bool {
    origin == RULES_ORIGIN
        && matches!(
            settings.as_json(),
            "{}" | r#"{"rules":[]}"# | r#"{"rules":null}"#
        )
}

/// The rules in force. The guest names those that came without an ID, and reports them in order.
async fn rules_with_ids(policy: &mut LoadedPolicy) -> Result<Vec<Value>> {
    let report = policy.report().await?;
    let settings: Value = policy.settings.deserialize()?;
    let mut rules = settings[RULES].as_array().cloned().unwrap_or_default();
    for (index, rule) in rules.iter_mut().enumerate() {
        if let Some(rule) = rule.as_object_mut() {
            rule.insert("id".into(), report["faults"][index]["id"].clone());
        }
    }
    let number = |rule: &Value| rule["id"].as_str()?.strip_prefix('r')?.parse::<u32>().ok();
    let numbers = rules.iter().filter_map(number).map(u64::from);
    policy.last_rule_number = numbers.fold(policy.last_rule_number, u64::max);
    Ok(rules)
}
