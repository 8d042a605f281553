//! Passes a request to the nodes behind a socket: a host's only node, or many of a fleet's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::connection::{Caller, Connection, Incoming};
use super::{Hello, ListedNode, NodeList, Request, SocketRequest, commands};
use crate::agent::Agent;
use crate::model::{NodeLabels, NodeName};
use crate::observe::problems::Problems;

/// Bounds the memory and the guest calls that one command on a large fleet takes.
const MAX_NODES_AT_ONCE: usize = 16;

/// How the refusal begins for a node that has no host now, and so none of a former host's rules.
pub(super) const NO_HOST: &str = "this node has no wasdra process";

/// Many nodes in one process.
pub trait Fleet: Send + Sync {
    /// The nodes that are served now. It must not block.
    fn nodes(&self) -> Vec<FleetNode>;
}

/// One node of a [`Fleet`].
pub struct FleetNode {
    pub name: NodeName,
    pub labels: NodeLabels,
    /// Absent while the host starts, as it does again after a `crash` fault.
    pub agent: Option<Arc<Agent>>,
}

/// What is behind a socket.
#[derive(Clone)]
pub(super) enum Served {
    Host(Arc<Agent>),
    Fleet(Arc<dyn Fleet>, Problems),
}

impl Served {
    pub fn problems(&self) -> &Problems {
        match self {
            Self::Host(agent) => agent.problems(),
            Self::Fleet(_, problems) => problems,
        }
    }

    /// Reads the connection's request, and answers it.
    pub async fn answer(self, connection: Connection) {
        if let Err(error) = self.try_to_answer(&connection).await {
            connection.caller().refuse(&error).await;
        }
    }

    async fn try_to_answer(&self, connection: &Connection) -> Result<()> {
        let client = connection.caller();
        match (connection.request().await?, self) {
            (Incoming::ToSocket(SocketRequest::Hello), _) => client.reply(self.hello()).await,
            (Incoming::ToSocket(SocketRequest::Nodes), _) => client.reply(self.list().await?).await,
            (Incoming::ToSocket(SocketRequest::OnNodes { nodes, request }), _) => {
                self.run_on(nodes.clone(), request.clone(), connection)
                    .await;
                self.remove_faults_on_close(&nodes, &request, &client).await;
                Ok(())
            }
            (Incoming::ToHost(request), Self::Host(agent)) => {
                commands::run(agent, request.clone(), &client).await?;
                let node = [agent.options().node_name.clone()];
                self.remove_faults_on_close(&node, &request, &client).await;
                Ok(())
            }
            (Incoming::ToHost(_), Self::Fleet(..)) => bail!(
                "this is a fleet's socket, and your wasdra is too old to address a fleet: \
                 upgrade it to the fleet's version, {}",
                env!("CARGO_PKG_VERSION")
            ),
        }
    }

    fn hello(&self) -> Hello {
        Hello::of_this_release(matches!(self, Self::Fleet(..)))
    }

    async fn list(&self) -> Result<NodeList> {
        Ok(match self {
            Self::Host(agent) => NodeList {
                nodes: vec![ListedNode {
                    name: agent.options().node_name.clone(),
                    labels: agent.read_node_labels().await?,
                }],
                problems: Vec::new(),
            },
            Self::Fleet(fleet, problems) => NodeList {
                nodes: (fleet.nodes().into_iter())
                    .map(|FleetNode { name, labels, .. }| ListedNode { name, labels })
                    .collect(),
                problems: problems.list(),
            },
        })
    }

    fn agents(&self) -> BTreeMap<NodeName, Option<Arc<Agent>>> {
        match self {
            Self::Host(agent) => [(agent.options().node_name.clone(), Some(agent.clone()))].into(),
            Self::Fleet(fleet, _) => (fleet.nodes().into_iter())
                .map(|node| (node.name, node.agent))
                .collect(),
        }
    }

    /// A fleet may restart a node's agent meanwhile, so the agents are looked up only at the end.
    async fn remove_faults_on_close(
        &self,
        nodes: &[NodeName],
        request: &Request,
        client: &Caller<'_>,
    ) {
        let Request::RemoveFaultsOnClose(prefix) = request else {
            return;
        };
        client.closed().await;
        let agents = self.agents();
        for node in nodes {
            if let Some(Some(agent)) = agents.get(node)
                && let Err(error) = commands::remove_faults_named(agent, prefix).await
            {
                tracing::warn!(%node, "cannot remove the faults of a scenario that has gone: {error:#}");
            }
        }
    }

    async fn run_on(&self, nodes: Vec<NodeName>, request: Request, connection: &Connection) {
        let mut agents = self.agents();
        let mut running = FuturesUnordered::new();
        // A follower never ends, so none can wait for another.
        let is_endless = matches!(request, Request::Follow(_));
        for node in BTreeSet::from_iter(nodes) {
            if running.len() >= MAX_NODES_AT_ONCE && !is_endless {
                running.next().await;
            }
            let agent = match agents.remove(&node) {
                Some(agent) => agent.ok_or_else(|| anyhow!("{NO_HOST} yet; it is starting")),
                None => Err(anyhow!("{NO_HOST} here any more")),
            };
            running.push(run_on_one(node, agent, request.clone(), connection));
        }
        drop(agents);
        while running.next().await.is_some() {}
    }
}

async fn run_on_one(
    node: NodeName,
    agent: Result<Arc<Agent>>,
    request: Request,
    connection: &Connection,
) {
    let client = Caller {
        connection,
        node: Some(&node),
    };
    let done = match agent {
        Ok(agent) => commands::run(&agent, request, &client).await,
        Err(error) => Err(error),
    };
    if let Err(error) = done {
        client.refuse(&error).await;
    }
}
