//! A scenario as it is written, and its checks.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Value, json};

use super::expectation::{Expectation, ExpectationSpec};
use super::nodes::Pick;
use crate::admin::hosts::NodeChoice;
use crate::calls::LoadedPolicy;
use crate::guest::{Sandbox, source};
use crate::model::document::{Document, closest};
use crate::model::text::quoted;
use crate::model::{JsonObject, LabelSelector, parse_time};

const MAX_STEPS: usize = 500;
const TIME_TO_MEET: Duration = Duration::from_secs(60);
const TIME_TO_RUN: Duration = Duration::from_secs(300);

/// A field's path below its step, and what is wrong with it.
pub type Mistake = (&'static str, String);

/// A scenario that has been checked.
pub struct Scenario {
    pub name: Option<String>,
    pub seed: Option<u64>,
    pub(super) steps: Vec<Step>,
    document: Document,
}

pub struct Step {
    pub name: String,
    /// Without a time, the step begins when the one before it ends.
    pub at: Option<Duration>,
    pub nodes: Nodes,
    pub action: Action,
}

pub enum Nodes {
    Chosen(NodeChoice, Option<Pick>),
    /// Those of the earlier step with this index.
    SameAs(usize),
}

pub enum Action {
    /// A rule of `builtin:rules`.
    Fault(JsonObject),
    /// Removes the fault of the step with this index.
    Clear(usize),
    Run {
        script: String,
        within: Duration,
    },
    Expect(Expectation),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a scenario, which has `steps`")]
struct File {
    name: Option<String>,
    seed: Option<u64>,
    steps: Vec<StepSpec>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a step, which has one of fault, clear, run and expect")]
struct StepSpec {
    name: Option<String>,
    at: Option<Time>,
    nodes: Option<OneOrMore<String>>,
    node_selector: Option<LabelSelector>,
    pick: Option<Pick>,
    same_nodes_as: Option<String>,
    fault: Option<JsonObject>,
    clear: Option<String>,
    run: Option<String>,
    expect: Option<ExpectationSpec>,
    within: Option<Time>,
    throughout: Option<Time>,
}

/// A list, or its only item.
#[derive(Deserialize)]
#[serde(try_from = "Value", bound = "T: serde::de::DeserializeOwned")]
pub struct OneOrMore<T>(pub Vec<T>);

impl<T: serde::de::DeserializeOwned> TryFrom<Value> for OneOrMore<T> {
    type Error = serde_json::Error;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let list = if value.is_array() {
            value
        } else {
            json!([value])
        };
        serde_json::from_value(list).map(Self)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Time(Duration);

impl TryFrom<Value> for Time {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value == 0 || value == "0s" {
            true => Ok(Self(Duration::ZERO)),
            false => parse_time(value.as_str().unwrap_or_default()).map(Self),
        }
    }
}

impl Scenario {
    /// Checks all that can be checked without a host. `builtin:rules` judges the faults.
    pub async fn check(document: Document, sandbox: &Sandbox) -> Result<Self> {
        let explain = |path: &str, message: &str| anyhow!(document.explain(Some(path), message));
        if let Some(path) = first_empty(&document.deserialize()?, String::new()) {
            return Err(explain(&path, "has no value; give one, or leave it out"));
        }
        let file: File = document.deserialize()?;
        if file.steps.len() > MAX_STEPS {
            return Err(explain("steps", &format!("give at most {MAX_STEPS}")));
        }
        let mut steps = Vec::new();
        for (index, spec) in file.steps.into_iter().enumerate() {
            let step = spec.check(&steps);
            let step =
                step.map_err(|(field, why)| explain(&format!("steps[{index}].{field}"), &why))?;
            steps.push(step);
        }
        let scenario = Self {
            name: file.name,
            seed: file.seed,
            steps,
            document,
        };
        scenario.check_faults(sandbox).await?;
        Ok(scenario)
    }

    async fn check_faults(&self, sandbox: &Sandbox) -> Result<()> {
        if !self
            .steps
            .iter()
            .any(|step| matches!(step.action, Action::Fault(_)))
        {
            return Ok(());
        }
        let rules = sandbox.load(&source::builtin("rules")?).await?;
        for (index, step) in self.steps.iter().enumerate() {
            let Action::Fault(rule) = &step.action else {
                continue;
            };
            let settings = json!({"rules": [rule]}).to_string();
            if let Some(refusal) = LoadedPolicy::refusal(sandbox, &rules, &settings).await? {
                let field = refusal.field.as_deref().unwrap_or_default();
                let field = format!(
                    "fault{}",
                    field.strip_prefix("rules[0]").unwrap_or_default()
                );
                return Err(self.mistake(index, &field, &refusal.message));
            }
        }
        Ok(())
    }

    /// An error that names the line of a step's field.
    pub(super) fn mistake(&self, step: usize, field: &str, why: &str) -> anyhow::Error {
        anyhow!(
            self.document
                .explain(Some(&format!("steps[{step}].{field}")), why)
        )
    }

    /// Whether a step reads from the API server.
    pub fn needs_cluster(&self) -> bool {
        let reads = |step: &Step| matches!(&step.action, Action::Expect(it) if it.needs_cluster());
        self.steps.iter().any(reads)
    }
}

impl StepSpec {
    fn check(mut self, earlier: &[Step]) -> Result<Step, Mistake> {
        let name = (self.name.take()).unwrap_or_else(|| format!("step {}", earlier.len() + 1));
        if earlier.iter().any(|step| step.name == name) {
            return Err(("name", format!("another step is named {}", quoted(&name))));
        }
        let action = self.action(earlier)?;
        let choice = NodeChoice {
            names: self.nodes.map(|names| names.0).unwrap_or_default(),
            selector: self.node_selector,
        };
        let chooses = !choice.is_all() || self.pick.is_some();
        let nodes = match (&action, &self.same_nodes_as) {
            (Action::Clear(fault), None) if !chooses => Nodes::SameAs(*fault),
            (Action::Clear(_), _) => {
                return Err((
                    "clear",
                    "removes a fault wherever it is, so choose no nodes".into(),
                ));
            }
            (_, Some(_)) if chooses => {
                return Err((
                    "sameNodesAs",
                    "cannot go with nodes, nodeSelector or pick".into(),
                ));
            }
            (_, Some(name)) => Nodes::SameAs(find(earlier, "sameNodesAs", name)?),
            (_, None) => Nodes::Chosen(choice, self.pick),
        };
        Ok(Step {
            name,
            at: self.at.map(|time| time.0),
            nodes,
            action,
        })
    }

    fn action(&mut self, earlier: &[Step]) -> Result<Action, Mistake> {
        let [within, throughout] = [self.within, self.throughout].map(|time| Some(time?.0));
        if throughout.is_some() && self.expect.is_none() {
            return Err(("throughout", "goes only with expect".into()));
        }
        if within.is_some() && self.expect.is_none() && self.run.is_none() {
            return Err((
                "within",
                "goes only with expect and run; a fault takes `for`".into(),
            ));
        }
        match (
            self.fault.take(),
            self.clear.take(),
            self.run.take(),
            self.expect.take(),
        ) {
            (Some(rule), None, None, None) if rule.contains_key("id") => Err((
                "fault.id",
                "a scenario names its own rules; give the step a name".into(),
            )),
            (Some(rule), None, None, None) => Ok(Action::Fault(rule)),
            (None, Some(name), None, None) => {
                let fault = find_fault(earlier, "clear", &name)?;
                if (earlier.iter())
                    .any(|step| matches!(step.action, Action::Clear(it) if it == fault))
                {
                    return Err(("clear", "an earlier step clears this fault already".into()));
                }
                // A step without a time begins no sooner than the last one above it that has one.
                let added = earlier[..=fault].iter().rev().find_map(|step| step.at);
                if self.at.is_some_and(|at| Some(at.0) < added) {
                    return Err(("at", "comes before the fault that the step clears".into()));
                }
                Ok(Action::Clear(fault))
            }
            (None, None, Some(script), None) => Ok(Action::Run {
                script,
                within: within.unwrap_or(TIME_TO_RUN),
            }),
            (None, None, None, Some(spec)) => {
                // What must stay true, such as "no errors", has to be true from the start.
                let within = within.unwrap_or(throughout.map_or(TIME_TO_MEET, |_| Duration::ZERO));
                spec.check(earlier, within, throughout.unwrap_or_default())
                    .map(Action::Expect)
            }
            _ => Err((
                "",
                "give a step exactly one of fault, clear, run and expect".into(),
            )),
        }
    }
}

fn find(earlier: &[Step], field: &'static str, name: &str) -> Result<usize, Mistake> {
    earlier
        .iter()
        .position(|step| step.name == name)
        .ok_or_else(|| {
            let guess = closest(name, earlier.iter().map(|step| &*step.name));
            let guess = guess.map_or(String::new(), |name| {
                format!("; did you mean {}?", quoted(name))
            });
            (
                field,
                format!("no earlier step is named {}{guess}", quoted(name)),
            )
        })
}

pub fn find_fault(earlier: &[Step], field: &'static str, name: &str) -> Result<usize, Mistake> {
    let index = find(earlier, field, name)?;
    match earlier[index].action {
        Action::Fault(_) => Ok(index),
        _ => Err((field, format!("the step {} has no fault", quoted(name)))),
    }
}

/// An unset variable in a template leaves a key empty. Read as absent, it would widen a fault to
/// every node, or weaken an expectation. The keys of a rule are left to the guest.
fn first_empty(value: &Value, path: String) -> Option<String> {
    match value {
        Value::Null => Some(path),
        Value::String(text) if text.trim().is_empty() => Some(path),
        Value::Array(items) if items.is_empty() => Some(path),
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(index, item)| first_empty(item, format!("{path}[{index}]"))),
        Value::Object(fields) => (fields
            .iter()
            .filter(|(key, rule)| *key != "fault" || rule.is_null()))
        .find_map(|(key, field)| first_empty(field, format!("{path}.{key}"))),
        _ => None,
    }
}
