//! Counts calls, pods and devices for an expectation.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::expectation::{CallsSpec, DeviceState, DevicesSpec, Observation, PodsSpec};
use super::nodes::Chosen;
use crate::admin::hosts::{Answers, Hosts, Target};
use crate::admin::{Request, Status};
use crate::calls::{CallFilter, CallRecord, Calls};
use crate::cluster::{Cluster, Objects, items, text};
use crate::model::text::abridged;
use crate::model::{DriverName, Health};

/// A place in a host's journal.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    epoch: u32,
    last_id: u64,
}

impl Mark {
    fn end_of(journal: &Calls) -> Self {
        Self {
            epoch: journal.epoch,
            last_id: journal.last_id,
        }
    }
}

/// Where each host's journal ended before the scenario began.
pub type Baseline = BTreeMap<Target, Mark>;

pub async fn baseline(hosts: &Hosts) -> Result<Baseline> {
    let none = CallFilter {
        since: Some(u64::MAX),
        ..CallFilter::default()
    };
    let answers: Answers<Calls> = hosts.ask(&Request::Calls(none)).await;
    answers.ensure_all_replied()?;
    let ends = (answers.replies()).map(|(target, journal)| (target.clone(), Mark::end_of(journal)));
    Ok(ends.collect())
}

/// Counts the calls that have matched since the scenario began. It remembers them, since a journal
/// forgets.
pub struct CallCounter<'a> {
    hosts: &'a Hosts,
    spec: &'a CallsSpec,
    /// The ID of the rule that must have hit a call.
    rule: Option<String>,
    /// Whether a count that is too low could pass for the truth.
    must_be_exact: bool,
    baseline: Baseline,
    read_up_to: Baseline,
    /// The calls that have ended. One that has not may yet stop matching.
    matched: BTreeSet<(Target, u64, String)>,
    /// A host that has lost its journal since the scenario began.
    forgetful: Option<Target>,
}

impl<'a> CallCounter<'a> {
    pub fn new(
        hosts: &'a Hosts,
        spec: &'a CallsSpec,
        rule: Option<String>,
        must_be_exact: bool,
        baseline: &Baseline,
    ) -> Self {
        let (mut baseline, nodes) = (baseline.clone(), hosts.nodes());
        baseline.retain(|target, _| nodes.contains(&*target.node));
        Self {
            hosts,
            spec,
            rule,
            must_be_exact,
            read_up_to: baseline.clone(),
            baseline,
            matched: BTreeSet::new(),
            forgetful: None,
        }
    }

    pub async fn look(&mut self) -> Result<Observation> {
        let answers = self.ask().await;
        if let Some(target) = self.forgetful.as_ref().filter(|_| self.must_be_exact) {
            bail!(
                "the wasdra process on {target} has restarted or its journal was reset, so calls may be \
                 missing; give only atLeast"
            );
        }
        let mut open = Vec::new();
        for (target, journal) in answers.replies() {
            let read = self.read_up_to.get(target).copied().unwrap_or_default();
            ensure!(
                journal.dropped <= read.last_id || !self.must_be_exact,
                "the journal of {target} has dropped calls that were not counted yet; \
                 begin this expectation earlier, or give only atLeast"
            );
            self.read_up_to
                .insert(target.clone(), Mark::end_of(journal));
            let first = self.baseline.get(target).copied().unwrap_or_default();
            for call in &journal.calls {
                if call.id <= first.last_id || !self.matches(call) {
                    continue;
                }
                if call.outcome.is_open() {
                    open.push(&*target.node);
                } else {
                    (self.matched).insert((target.clone(), call.id, call.time.clone()));
                }
            }
        }
        answers.ensure_all_replied()?;
        let ended = self.matched.iter().map(|(target, ..)| &*target.node);
        Ok(by_node("matching calls", ended.chain(open)))
    }

    /// Reads the journals, and from its beginning one that has begun anew.
    async fn ask(&mut self) -> Answers<Calls> {
        loop {
            let answers: Answers<Calls> = self.hosts.ask(&Request::Calls(self.filter())).await;
            let mut must_ask_again = false;
            for (target, journal) in answers.replies() {
                // Release 0.1.0 has no epoch, but it too numbers its calls from 1 at each start.
                let is_anew =
                    |read: &Mark| journal.epoch != read.epoch || journal.last_id < read.last_id;
                if self.read_up_to.get(target).is_some_and(is_anew) {
                    let start = Mark {
                        epoch: journal.epoch,
                        last_id: 0,
                    };
                    self.baseline.insert(target.clone(), start);
                    self.read_up_to.insert(target.clone(), start);
                    self.forgetful = Some(target.clone());
                    must_ask_again = true;
                }
            }
            if !must_ask_again {
                return answers;
            }
        }
    }

    fn filter(&self) -> CallFilter {
        let spec = self.spec;
        CallFilter {
            driver: spec.driver.as_ref().map(DriverName::to_string),
            point: spec.point,
            namespace: spec.namespace.clone(),
            claim: spec.claim.clone(),
            outcome: spec
                .outcome
                .iter()
                .flat_map(|all| &all.0)
                .copied()
                .collect(),
            faulted: self.rule.is_some(),
            since: self.baseline.values().map(|mark| mark.last_id).min(),
            ..CallFilter::default()
        }
    }

    fn matches(&self, call: &CallRecord) -> bool {
        let mut errors = (call.claims.iter().flat_map(|claim| &claim.error)).chain(&call.error);
        (self.spec.error.as_ref()).is_none_or(|part| errors.any(|error| error.contains(part)))
            && (self.rule.as_ref()).is_none_or(|id| call.faults.iter().any(|one| one.label == *id))
    }
}

pub async fn pods(cluster: &Cluster, spec: &PodsSpec, chosen: &Chosen) -> Result<Observation> {
    let namespace = spec
        .namespace
        .as_deref()
        .unwrap_or(cluster.default_namespace());
    let mut pods = Objects::core("pods").in_namespace(namespace);
    if let Some(selector) = &spec.selector {
        pods = pods.with_labels(selector.as_str());
    }
    let nodes = chosen.hosts.nodes();
    let pods = cluster.list_as(&pods, |pod| {
        let phase = match pod["metadata"]["deletionTimestamp"].is_null() {
            true => text(&pod["status"]["phase"]),
            false => "Terminating",
        };
        (chosen.is_all || nodes.contains(text(&pod["spec"]["nodeName"])))
            .then(|| (text(&pod["metadata"]["name"]).to_owned(), phase.to_owned()))
    });
    let pods = pods.await?;
    let Some(wanted) = spec.phase.map(|phase| format!("{phase:?}")) else {
        let text = format!("{} pods", pods.len());
        return Ok(Observation {
            matching: pods.len(),
            others: 0,
            text,
        });
    };
    let others = pods.iter().filter(|(_, phase)| *phase != wanted);
    let others: Vec<_> = others
        .map(|(name, phase)| format!("{name} is {phase}"))
        .collect();
    let matching = pods.len() - others.len();
    let mut text = format!("{matching} of {} pods {wanted}", pods.len());
    if !others.is_empty() {
        text += &format!(" ({})", abridged(&others));
    }
    Ok(Observation {
        matching,
        others: others.len(),
        text,
    })
}

/// The devices in the slices of the chosen nodes, and with no choice those of shared pools too.
pub async fn published(
    cluster: &Cluster,
    spec: &DevicesSpec,
    chosen: &Chosen,
) -> Result<Observation> {
    let mut slices = Objects::dra("resourceslices");
    if let Some(driver) = &spec.driver {
        slices = slices.with_fields(&format!("spec.driver={driver}"));
    }
    let nodes = chosen.hosts.nodes();
    let counts = cluster.list_as(&slices, |slice| {
        let node = slice["spec"]["nodeName"].as_str();
        (node.map_or(chosen.is_all, |node| nodes.contains(node)))
            .then(|| items(&slice["spec"]["devices"]).len())
    });
    let matching = counts.await?.iter().sum();
    let text = format!("{matching} devices published");
    Ok(Observation {
        matching,
        others: 0,
        text,
    })
}

/// The devices as their hosts see them.
pub async fn devices(spec: &DevicesSpec, hosts: &Hosts) -> Result<Observation> {
    let request = Request::Status {
        driver: spec.driver.clone(),
        topology: false,
    };
    let answers: Answers<Status> = hosts.ask(&request).await;
    answers.ensure_all_replied()?;
    // Two hosts on one node report the same devices.
    let mut found = BTreeMap::new();
    for (target, status) in answers.replies() {
        for driver in &status.drivers {
            let matching = driver.devices.iter().filter(|device| match spec.state {
                DeviceState::Published | DeviceState::Offered => device.offered,
                DeviceState::Held => !(device.claims.is_empty() && device.containers.is_empty()),
                DeviceState::Unhealthy => device.offered && device.health == Health::Unhealthy,
                DeviceState::Vanished => !device.offered,
            });
            found.extend(
                matching.map(|device| ((&driver.name, &device.pool, &device.name), &*target.node)),
            );
        }
    }
    let noun = format!("devices {:?}", spec.state).to_lowercase();
    Ok(by_node(&noun, found.into_values()))
}

/// `nodes` has the node of each thing that matched.
fn by_node<'a>(noun: &str, nodes: impl Iterator<Item = &'a str>) -> Observation {
    let mut counts = BTreeMap::new();
    for node in nodes {
        *counts.entry(node).or_insert(0) += 1;
    }
    let matching = counts.values().sum();
    let counts: Vec<_> = counts
        .iter()
        .map(|(node, count)| format!("{count} on {node}"))
        .collect();
    let text = match matching {
        0 => format!("0 {noun}"),
        _ => format!("{matching} {noun} ({})", abridged(&counts)),
    };
    Observation {
        matching,
        others: 0,
        text,
    }
}
