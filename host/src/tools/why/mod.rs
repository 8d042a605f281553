//! Explains a stuck pod, from what the API server and the hosts say of it.

mod claims;
mod devices;
mod hosts;
mod pod;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

pub use claims::ClaimReport;
pub use devices::DeviceReport;

use self::claims::PodClaim;
use self::devices::{Devices, Published};
use crate::admin::hosts::{Answers, Hosts};
use crate::admin::{Request, Status};
use crate::cluster::{Cluster, Objects, items, text};

/// What was found out about a pod.
#[derive(Default, Serialize)]
pub struct Report {
    /// As `namespace/name`.
    pub pod: String,
    pub phase: String,
    pub node: Option<String>,
    /// Whole sentences, the most specific first.
    pub reasons: Vec<String>,
    /// What could not be read. No conclusion rests on it.
    pub unknown: Vec<String>,
    pub events: Vec<String>,
    /// The problems, faults and errors of the hosts.
    pub hosts: Vec<String>,
    pub claims: Vec<ClaimReport>,
    /// The pod's own devices, and those that its waiting requests could get.
    pub devices: Vec<DeviceReport>,
}

/// All that was read. `None` stands for what could not be.
#[derive(Default)]
struct Facts {
    pod: Value,
    events: Vec<Value>,
    claims: Vec<PodClaim>,
    classes: Option<Vec<Value>>,
    published: Option<Published>,
    /// The nodes that the pod is on or may go to, unless that is all of them.
    nodes: Option<BTreeSet<String>>,
    hosts: Option<Answers<Status>>,
    unknown: Vec<String>,
}

/// `find_hosts` gets the pod's node, if it has one.
pub async fn explain(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    find_hosts: impl AsyncFnOnce(Option<&str>) -> Result<Hosts>,
) -> Result<Report> {
    let pods = Objects::core("pods").in_namespace(namespace);
    let pod = (cluster.look_up(&pods, name).await?)
        .with_context(|| format!("there is no pod {name} in the namespace {namespace}"))?;
    let mut facts = Facts {
        pod,
        ..Facts::default()
    };
    facts.read_objects(cluster).await;
    if !facts.claims.is_empty() || !pod::extended_resources(&facts.pod).is_empty() {
        let hosts = find_hosts(facts.pod["spec"]["nodeName"].as_str()).await;
        if let Some(hosts) = facts.known(hosts) {
            let hosts = hosts.only(|node| facts.may_use(node));
            let request = Request::Status {
                driver: None,
                topology: false,
            };
            facts.hosts = Some(hosts.ask(&request).await);
        }
    }
    Ok(facts.report())
}

impl Facts {
    async fn read_objects(&mut self, cluster: &Cluster) {
        let pod = self.pod.clone();
        let events = Objects::core("events")
            .in_namespace(text(&pod["metadata"]["namespace"]))
            .with_fields(&format!(
                "involvedObject.uid={}",
                text(&pod["metadata"]["uid"])
            ));
        self.events = (self.known(cluster.list_as(&events, Some).await)).unwrap_or_default();
        self.nodes = match (pod["spec"]["nodeName"].as_str(), pod::node_selector(&pod)) {
            (Some(node), _) => Some([node.to_owned()].into()),
            (None, Some(selector)) => self.known(cluster.node_names(&selector).await),
            (None, None) => None,
        };
        for claim in claims::read(cluster, &pod).await {
            let claim = self.known(claim);
            self.claims.extend(claim);
        }
        if !self.claims.is_empty() {
            let classes = cluster.list_as(&Objects::dra("deviceclasses"), Some).await;
            self.classes = self.known(classes);
            let taint_rules = self.known(cluster.device_taint_rules().await);
            let published = Published::read(cluster, self, taint_rules.unwrap_or_default()).await;
            self.published = self.known(published);
        }
    }

    fn known<T>(&mut self, read: Result<T>) -> Option<T> {
        read.map_err(|error| self.unknown.push(format!("{error:#}")))
            .ok()
    }

    fn may_use(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(node))
    }

    fn statuses(&self) -> impl Iterator<Item = &Status> {
        let answers = self.hosts.iter().flat_map(Answers::replies);
        answers.map(|(_, status)| status)
    }

    /// The drivers that the pod's claims and resources name, or `None` if any driver could serve it.
    fn drivers(&self) -> Option<BTreeSet<String>> {
        let resources = pod::extended_resources(&self.pod).into_keys();
        let mut drivers: BTreeSet<_> = resources
            .filter_map(|name| Some(name.split_once('/')?.0.to_owned()))
            .collect();
        for claim in self
            .claims
            .iter()
            .filter_map(|claim| claim.object.as_ref().ok())
        {
            let results = claims::results(claim);
            drivers.extend(results.iter().map(|one| text(&one["driver"]).to_owned()));
            if results.is_empty() {
                let classes = self.classes.as_deref()?;
                for request in claims::requests(claim, classes).into_iter().flatten() {
                    if request.has_class {
                        drivers.extend(request.drivers?);
                    }
                }
            }
        }
        Some(drivers)
    }

    fn report(&self) -> Report {
        let metadata = &self.pod["metadata"];
        let mut report = Report {
            pod: format!(
                "{}/{}",
                text(&metadata["namespace"]),
                text(&metadata["name"])
            ),
            phase: pod::phase(&self.pod).into(),
            node: self.pod["spec"]["nodeName"].as_str().map(Into::into),
            unknown: self.unknown.clone(),
            events: pod::warnings(&self.events),
            ..Report::default()
        };
        let devices = Devices::of(self);
        hosts::explain(self, &mut report);
        for claim in &self.claims {
            claims::explain(self, &devices, claim, &mut report);
        }
        pod::explain(self, &mut report);
        let mut seen = BTreeSet::new();
        (report.devices)
            .retain(|one| seen.insert([&one.driver, &one.pool, &one.name].map(String::clone)));
        report
    }
}

/// `2 devices`, or `1 device`.
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    items(list).iter().map(text)
}
