//! Sends one request to many hosts: the pods of a cluster, or the nodes of a fleet.

mod answers;
mod find;
mod first_release;
mod link;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, mpsc};

pub use answers::{Answer, Answers, Failure, FailureKind, Target, grouped, natural_order};
pub use find::{NodeChoice, PodSearch};

use self::link::{Message, Route};
use super::{AdminClient, Request};
use crate::cluster::Cluster;
use crate::observe::problems::Problem;

/// Even the longest names then fit in one request.
const MAX_NODES_IN_A_REQUEST: usize = 500;
const PATIENCE: Duration = Duration::from_secs(60);
/// For requests that pull and compile a module, or run a guest's `unprepare`.
const PATIENCE_FOR_GUESTS: Duration = Duration::from_secs(600);

type ShowProgress = fn(Option<&str>);

/// How hard the hosts are pressed, and how the user hears of the progress.
#[derive(Clone, Copy)]
pub struct Pace {
    /// How many sockets are asked at once.
    pub parallel: usize,
    /// How long each may be silent. The default depends on the request.
    pub patience: Option<Duration>,
    /// Gets a line at each period while replies are due, and `None` at the end.
    pub progress: Option<(Duration, ShowProgress)>,
}

/// The hosts that a command addresses.
#[derive(Clone)]
pub struct Hosts {
    source: Source,
    links: Vec<Link>,
    fleet_problems: Vec<Problem>,
    selected_without_host: Vec<String>,
    pub pace: Pace,
}

#[derive(Clone)]
enum Source {
    Socket(AdminClient),
    Cluster(Cluster),
}

/// A socket, and those of its nodes that are addressed.
#[derive(Clone)]
struct Link {
    route: Arc<Route>,
    nodes: Vec<String>,
    /// The pod is terminating and its node has another, so it need not answer.
    is_replaced: bool,
    /// The socket is a fleet's that did not list its nodes, so it may serve any.
    has_unknown_nodes: bool,
}

impl Hosts {
    /// The names of the nodes, each once.
    pub fn nodes(&self) -> BTreeSet<&str> {
        let nodes = self.links.iter().flat_map(|link| &link.nodes);
        nodes.map(String::as_str).collect()
    }

    /// Like [`nodes`](Self::nodes), without the names in angle brackets that stand for no Node.
    pub fn real_nodes(&self) -> BTreeSet<&str> {
        let mut nodes = self.nodes();
        nodes.retain(|name| !name.starts_with('<'));
        nodes
    }

    /// How many hosts there are. A node may have several.
    pub fn count(&self) -> usize {
        self.links.iter().map(|link| link.nodes.len()).sum()
    }

    /// The problems of the fleets as wholes.
    pub fn fleet_problems(&self) -> &[Problem] {
        &self.fleet_problems
    }

    /// The Nodes that the selector of [`choose`](Self::choose) matched, and that no host serves.
    pub fn selected_without_host(&self) -> &[String] {
        &self.selected_without_host
    }

    /// The same hosts, but only on the nodes that `keep` accepts.
    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut hosts = self.clone();
        hosts.links.retain_mut(|link| {
            link.nodes.retain(|node| keep(node));
            !link.nodes.is_empty()
        });
        hosts
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Answers<T> {
        self.ask_with(request, &[]).await
    }

    /// Sends a request and the bytes that it announces, and waits until each host has replied or
    /// run out of time.
    pub async fn ask_with<T: DeserializeOwned>(
        &self,
        request: &Request,
        attachments: &[Bytes],
    ) -> Answers<T> {
        let answers = RefCell::new(Vec::new());
        let collect = async |answer| answers.borrow_mut().push(answer);
        let exchange = self.exchange(request, attachments, false, &collect);
        match self.pace.progress {
            None => exchange.await,
            Some((period, show)) => {
                let report = async {
                    loop {
                        tokio::time::sleep(period).await;
                        show(Some(&self.progress(&answers.borrow())));
                    }
                };
                tokio::select! {
                    () = exchange => show(None),
                    never = report => never,
                }
            }
        }
        Answers::new(answers.into_inner())
    }

    /// Sends a request that has many replies, and passes them on until every host has failed.
    pub async fn follow<T: DeserializeOwned>(
        &self,
        request: &Request,
        to: mpsc::Sender<Answer<T>>,
    ) {
        let pass_on = async |answer| to.send(answer).await.unwrap_or_default();
        self.exchange(request, &[], true, &pass_on).await;
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        request: &Request,
        attachments: &[Bytes],
        is_endless: bool,
        each: &impl AsyncFn(Answer<T>),
    ) {
        let message = Message {
            request,
            attachments,
            patience: self.pace.patience.unwrap_or(match request {
                Request::Swap { .. } | Request::LoadPolicy(_) | Request::Release { .. } => {
                    PATIENCE_FOR_GUESTS
                }
                _ => PATIENCE,
            }),
        };
        let turns = &Semaphore::new(self.pace.parallel);
        let batches = self.links.iter().flat_map(|link| {
            (link.nodes.chunks(MAX_NODES_IN_A_REQUEST)).map(move |nodes| (link, nodes))
        });
        let batches = batches.map(|(link, nodes)| async move {
            let mut waiting = nodes.iter().cloned().collect();
            let exchange = async {
                let mut turn = Some(turns.acquire().await?);
                let exchange = link.route.start(nodes, message).await?;
                // An endless request takes a turn only to connect.
                turn.take_if(|_| is_endless);
                let each = async |node, reply: anyhow::Result<T>| {
                    each(link.answer(node, reply.map_err(|error| (&error).into()))).await;
                };
                exchange.receive(&mut waiting, is_endless, each).await
            };
            if let Err(error) = exchange.await {
                for node in waiting {
                    each(link.answer(node, Err((&error).into()))).await;
                }
            }
        });
        join_all(batches).await;
    }

    fn progress<T>(&self, answers: &[Answer<T>]) -> String {
        let answered: BTreeSet<_> = answers.iter().map(|answer| &answer.target).collect();
        let targets = (self.links.iter())
            .flat_map(|link| link.nodes.iter().map(|node| link.target(node.clone())));
        let silent: Vec<_> = targets.filter(|one| !answered.contains(one)).collect();
        let first: Vec<_> = silent.iter().take(2).map(|one| &*one.node).collect();
        format!(
            "{} of {} wasdra processes are done; waiting for {}{}",
            answers.len(),
            answers.len() + silent.len(),
            first.join(", "),
            if silent.len() > first.len() {
                ", ..."
            } else {
                ""
            }
        )
    }
}

impl Link {
    fn new(route: Route, nodes: Vec<String>) -> Self {
        Self {
            route: Arc::new(route),
            nodes,
            is_replaced: false,
            has_unknown_nodes: false,
        }
    }

    fn target(&self, node: String) -> Target {
        let pod = self.route.pod();
        Target { node, pod }
    }

    fn answer<T>(&self, node: String, mut reply: Result<T, Failure>) -> Answer<T> {
        if let (Err(failure), true) = (&mut reply, self.is_replaced) {
            failure.kind = FailureKind::Unconcerned;
        }
        let target = self.target(node);
        Answer { target, reply }
    }
}
