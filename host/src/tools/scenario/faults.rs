//! Adds a scenario's faults, and sees to it that they go.
//!
//! The scenario removes them itself when it ends. In case it is killed, it also keeps a connection to
//! each host that gets one, and the host removes them when that connection closes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::nodes::lot;
use crate::admin::Request;
use crate::admin::hosts::{Answer, Answers, FailureKind, Hosts};
use crate::calls::FaultList;
use crate::model::JsonObject;
use crate::model::text::abridged;

const MAX_TIME_TO_CONNECT: Duration = Duration::from_secs(120);

/// The faults of one run. It must be used inside a `LocalSet`, whose end closes the connections.
pub struct Faults {
    /// Tells this run's rules from all others.
    prefix: String,
    /// The nodes with an open connection.
    guarded: Rc<RefCell<BTreeSet<String>>>,
    /// The nodes whose faults ended early, with their host or its connection.
    lost: Rc<RefCell<BTreeSet<String>>>,
    /// Where each step's rule may be, by the step's index.
    added: RefCell<BTreeMap<usize, Hosts>>,
}

impl Faults {
    pub fn new() -> Self {
        Self {
            prefix: format!("scenario-{:06x}-", fastrand::u32(..1 << 24)),
            guarded: Rc::default(),
            lost: Rc::default(),
            added: RefCell::default(),
        }
    }

    pub fn rule_id(&self, step: usize) -> String {
        format!("{}{}", self.prefix, step + 1)
    }

    /// Connects to those of the hosts that have no connection. This fails if one allows no faults.
    pub async fn guard(&self, hosts: &Hosts) -> Result<()> {
        let hosts = hosts.only(|node| !self.guarded.borrow().contains(node));
        let (count, request) = (
            hosts.count(),
            Request::RemoveFaultsOnClose(self.prefix.clone()),
        );
        let (sender, mut receiver) = mpsc::channel::<Answer<()>>(16);
        spawn_local(async move { hosts.follow(&request, sender).await });
        let mut first = BTreeMap::new();
        while first.len() < count {
            let answer = timeout(MAX_TIME_TO_CONNECT, receiver.recv())
                .await
                .ok()
                .flatten();
            let answer = answer.with_context(|| {
                format!("only {} of {count} wasdra processes answered", first.len())
            })?;
            first.insert(answer.target.clone(), answer);
        }
        let answers = Answers::new(first.into_values().collect());
        answers.ensure_all_replied()?;
        let (guarded, lost) = (self.guarded.clone(), self.lost.clone());
        (guarded.borrow_mut()).extend(answers.replies().map(|(target, _)| target.node.clone()));
        spawn_local(async move {
            while let Some(Answer { target, .. }) = receiver.recv().await {
                guarded.borrow_mut().remove(&target.node);
                lost.borrow_mut().insert(target.node);
            }
        });
        Ok(())
    }

    /// Adds a step's rule, and gives the devices that it picked.
    pub async fn add(
        &self,
        step: usize,
        hosts: &Hosts,
        mut rule: JsonObject,
    ) -> Result<Vec<String>> {
        let id = self.rule_id(step);
        rule.insert("id".into(), id.clone().into());
        self.guard(hosts).await?;
        self.added.borrow_mut().insert(step, hosts.clone());
        let added: Answers<String> = hosts.ask(&Request::AddFault(rule)).await;
        added.ensure_all_replied()?;
        let lists: Answers<FaultList> = hosts.ask(&Request::ListFaults).await;
        lists.ensure_all_replied()?;
        let faults = lists.replies().flat_map(|(_, list)| &list.faults);
        let own: Vec<_> = faults
            .filter(|one| one["id"] == id && one["state"] != "elsewhere")
            .collect();
        let warnings: Option<Vec<_>> = own.iter().map(|fault| fault["warning"].as_str()).collect();
        match warnings.as_deref() {
            Some([]) => bail!("the rule leaves out every one of the step's nodes"),
            Some([warning, ..]) => bail!("on every node, the rule {warning}"),
            None => {}
        }
        let devices = own
            .iter()
            .filter_map(|fault| fault["devices"].as_array())
            .flatten();
        let mut devices: Vec<_> = devices
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect();
        devices.dedup();
        Ok(devices)
    }

    /// Removes a step's rule wherever it still is.
    pub async fn remove(&self, step: usize) -> Result<()> {
        let Some(hosts) = self.added.borrow().get(&step).cloned() else {
            bail!("the fault has not been added yet, or was cleared already");
        };
        let mut answers: Answers<()> = hosts
            .ask(&Request::RemoveFaults(vec![self.rule_id(step)]))
            .await;
        // A host whose connection broke has removed the rule itself, or has taken it along.
        answers.0.retain(|Answer { target, reply }| match reply {
            Ok(()) => true,
            Err(failure) => {
                failure.kind == FailureKind::Failed && self.guarded.borrow().contains(&target.node)
            }
        });
        answers.ensure_all_replied()?;
        let removed: BTreeSet<_> = answers.replies().map(|(target, _)| &*target.node).collect();
        let nodes = hosts.nodes();
        (self.lost.borrow_mut()).extend(nodes.difference(&removed).map(|node| (*node).to_owned()));
        self.added.borrow_mut().remove(&step);
        Ok(())
    }

    /// Removes every rule that is left, and says what became of them.
    pub async fn remove_all(&self) -> Result<String> {
        let steps: Vec<_> = self.added.borrow().keys().copied().collect();
        let mut removed = Ok(());
        for step in &steps {
            removed = removed.and(self.remove(*step).await);
        }
        removed.context("a wasdra process that did not answer removes its faults once it notices that the scenario has gone")?;
        let lost = Vec::from_iter(self.lost.borrow().iter().cloned());
        Ok(match lost.is_empty() {
            true => format!("faults removed: {}", steps.len()),
            false => format!(
                "the faults on {} ended early: the wasdra process restarted, its connection broke, or something else removed them",
                abridged(&lost)
            ),
        })
    }
}

/// Makes a rule's random choices depend on the scenario's seed, and not on the order of calls.
pub fn seeded(rule: &JsonObject, seed: u64, step: &str) -> JsonObject {
    let mut rule = rule.clone();
    let own_seed = u32::from_str_radix(&lot(seed, step, "").as_str()[..8], 16).unwrap_or_default();
    rule.entry("seed").or_insert(own_seed.into());
    // On a call, drawing by names would make `times` and `after` count for each claim.
    let has = |key| rule.contains_key(key);
    if rule["point"] == "device" || (has("percent") && !has("times") && !has("after")) {
        rule.entry("draw").or_insert("names".into());
    }
    rule
}
