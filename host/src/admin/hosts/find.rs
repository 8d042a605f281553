//! Finds the hosts behind a socket or in a cluster, and chooses among their nodes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use serde_json::Value;

use super::link::Route;
use super::{Hosts, Link, PATIENCE, Pace, Source};
use crate::admin::{AdminClient, Request};
use crate::cluster::{Cluster, HostPod};
use crate::model::LabelSelector;
use crate::model::shared::glob::name_matches;
use crate::model::text::quoted;

/// Which pods of a cluster are asked.
pub struct PodSearch {
    pub namespace: Option<String>,
    pub labels: LabelSelector,
}

/// Which nodes are asked. The default is all of them.
#[derive(Debug, Clone, Default)]
pub struct NodeChoice {
    /// Names, which may hold wildcards.
    pub names: Vec<String>,
    pub selector: Option<LabelSelector>,
}

impl NodeChoice {
    pub fn is_all(&self) -> bool {
        self.names.is_empty() && self.selector.is_none()
    }
}

impl Hosts {
    /// The nodes behind a socket whose client has been [greeted](AdminClient::greeted).
    pub async fn behind(socket: AdminClient, pace: Pace) -> Result<Self> {
        let mut hosts = Self::new(Source::Socket(socket.clone()), pace);
        let route = Route::Socket(socket.clone());
        if socket.is_fleet() {
            let list = route.list_nodes(hosts.patience()).await?;
            let nodes = list.nodes.iter().map(|node| node.name.to_string());
            hosts.links.push(Link::new(route, nodes.collect()));
            hosts.fleet_problems = list.problems;
        } else {
            // Every release answers this, and needs no API server for it.
            let status = Request::Status {
                driver: None,
                topology: false,
            };
            let status: Value = socket.ask(&status).await?;
            let node = status["node"]
                .as_str()
                .context("the wasdra process named no node")?;
            hosts.links.push(Link::new(route, vec![node.into()]));
        }
        Ok(hosts)
    }

    /// The nodes of every pod that `search` finds.
    pub async fn in_cluster(cluster: Cluster, search: &PodSearch, pace: Pace) -> Result<Self> {
        let PodSearch { namespace, labels } = search;
        let failure = match namespace {
            Some(name) => format!("cannot find the wasdra pods in {}", quoted(name)),
            None => "cannot find the wasdra pods (without rights in all namespaces, give --wasdra-namespace)".into(),
        };
        let pods = (cluster
            .host_pods(namespace.as_deref(), labels.as_str())
            .await)
            .context(failure)?;
        ensure!(
            !pods.is_empty(),
            "no pod with the labels {labels} runs wasdra in {}; is the chart installed, and does --pod-selector match its pods?",
            namespace
                .as_ref()
                .map_or("any namespace".into(), |name| quoted(name))
        );
        let mut hosts = Self::new(Source::Cluster(cluster.clone()), pace);
        let (fleets, pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.is_fleet);
        let staying = pods.iter().filter(|pod| !pod.is_terminating);
        let staying: BTreeSet<_> = staying.map(|pod| pod.node.clone()).collect();
        let route = |pod: HostPod| Route::Pod(cluster.clone(), Box::new(pod));
        for pod in pods {
            let node = pod.node.clone();
            hosts.links.push(Link {
                is_replaced: pod.is_terminating && staying.contains(&pod.node),
                ..Link::new(route(pod), vec![node])
            });
        }
        let fleets: Vec<_> = fleets.into_iter().map(route).collect();
        let lists = join_all(fleets.iter().map(|one| one.list_nodes(hosts.patience()))).await;
        for (route, list) in fleets.into_iter().zip(lists) {
            hosts.links.push(match list {
                Ok(list) => {
                    hosts.fleet_problems.extend(list.problems);
                    let nodes = list.nodes.iter().map(|node| node.name.to_string());
                    Link::new(route, nodes.collect())
                }
                Err(error) => {
                    let why = format!("{}: {error:#}", route.pod().unwrap_or_default());
                    Link {
                        has_unknown_nodes: true,
                        ..Link::new(Route::None(why), vec!["<fleet>".into()])
                    }
                }
            });
        }
        Ok(hosts)
    }

    /// The hosts on the chosen nodes. A name that no host serves stays among them, and fails each
    /// request, so that it is reported and does not stop the others.
    pub async fn choose(&self, choice: &NodeChoice) -> Result<Self> {
        let selected = match &choice.selector {
            Some(selector) => Some(self.nodes_matching(selector).await?),
            None => None,
        };
        let names = &choice.names;
        let mut chosen = self.only(|node| {
            selected.as_ref().is_none_or(|all| all.contains(node))
                && (names.is_empty() || names.iter().any(|name| name_matches(name, node)))
        });
        let nodes = self.nodes();
        if names.is_empty() {
            let selected = selected.into_iter().flatten();
            chosen.selected_without_host =
                selected.filter(|node| !nodes.contains(&**node)).collect();
        }
        let unserved = (names.iter())
            .filter(|name| !nodes.iter().any(|node| name_matches(name, node)))
            .collect::<BTreeSet<_>>();
        let is_complete = !names.is_empty() && names.iter().all(|name| nodes.contains(&**name));
        if !choice.is_all() && !is_complete {
            let silent_fleets = self.links.iter().filter(|link| link.has_unknown_nodes);
            chosen.links.retain(|link| !link.has_unknown_nodes);
            chosen.links.extend(silent_fleets.cloned());
        }
        let why = match self.source {
            Source::Socket(_) => {
                "the admin socket serves no such node; `wasdra status` lists its nodes, and --cluster reaches a cluster's"
            }
            Source::Cluster(_) => "no wasdra pod serves such a node",
        };
        let unserved = unserved.into_iter().map(|name| vec![name.clone()]);
        (chosen.links).extend(unserved.map(|nodes| Link::new(Route::None(why.into()), nodes)));
        match (&choice.selector, chosen.links.is_empty()) {
            (Some(selector), true) => bail!("no node that wasdra serves has the labels {selector}"),
            (None, true) => bail!("the fleet has no nodes yet"),
            (_, false) => Ok(chosen),
        }
    }

    async fn nodes_matching(&self, selector: &LabelSelector) -> Result<BTreeSet<String>> {
        match &self.source {
            Source::Cluster(cluster) => cluster.node_names(selector.as_str()).await,
            Source::Socket(socket) => {
                let route = Route::Socket(socket.clone());
                let nodes = route.list_nodes(self.patience()).await?.nodes.into_iter();
                let matching = nodes.filter(|node| selector.matches(&node.labels));
                Ok(matching.map(|node| node.name.to_string()).collect())
            }
        }
    }

    fn new(source: Source, pace: Pace) -> Self {
        Self {
            source,
            links: Vec::new(),
            fleet_problems: Vec::new(),
            selected_without_host: Vec::new(),
            pace,
        }
    }

    fn patience(&self) -> std::time::Duration {
        self.pace.patience.unwrap_or(PATIENCE)
    }
}
