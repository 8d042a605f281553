//! The way to one admin socket, and one request over it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::first_release::{BAD_USAGE, OldPod};
use crate::admin::client::read_line;
use crate::admin::{AdminClient, Hello, NodeList, NodeReply, Replies, Request, SocketRequest};
use crate::cluster::{Cluster, Exec, HostPod};

/// How a socket is reached.
pub enum Route {
    Socket(AdminClient),
    Pod(Cluster, Box<HostPod>),
    /// There is no way, for this reason.
    None(String),
}

/// A request, with the bytes that it announces.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub request: &'a Request,
    pub attachments: &'a [Bytes],
    /// How long the socket may be silent while a reply is due.
    pub patience: Duration,
}

/// A connection on which a request was sent.
enum Open {
    Socket(Replies),
    Relay(Option<Box<Exec>>, Hello),
}

/// A request that is under way.
pub struct Exchange<'a> {
    state: State<'a>,
    message: Message<'a>,
}

enum State<'a> {
    Host(Open),
    Fleet(Open),
    FirstRelease(OldPod<'a>),
}

impl Route {
    /// The pod's `namespace/name`.
    pub fn pod(&self) -> Option<String> {
        match self {
            Self::Pod(_, pod) => Some(format!("{}/{}", pod.namespace, pod.name)),
            _ => None,
        }
    }

    fn is_fleet(&self) -> bool {
        match self {
            Self::Socket(client) => client.is_fleet(),
            Self::Pod(_, pod) => pod.is_fleet,
            Self::None(_) => false,
        }
    }

    pub async fn list_nodes(&self, patience: Duration) -> Result<NodeList> {
        within(patience, async {
            match self.open(&SocketRequest::Nodes, 2, &[]).await? {
                Some(mut open) => open.next().await,
                None => {
                    Err(Hello::first_release().mismatch("the wasdra process cannot list its nodes"))
                }
            }
        })
        .await
    }

    /// Sends a request to these nodes of the socket.
    pub async fn start<'a>(
        &'a self,
        nodes: &[String],
        message: Message<'a>,
    ) -> Result<Exchange<'a>> {
        let (needed, bytes) = (message.request.protocol(), message.attachments);
        let open = async {
            if !self.is_fleet() {
                return self.open(message.request, needed, bytes).await;
            }
            let request = SocketRequest::OnNodes {
                nodes: (nodes.iter().map(|node| node.parse())).collect::<Result<_, _>>()?,
                request: message.request.clone(),
            };
            self.open(&request, needed, bytes).await
        };
        let state = match (within(message.patience, open).await?, self) {
            (Some(open), _) if self.is_fleet() => State::Fleet(open),
            (Some(open), _) => State::Host(open),
            (None, Self::Pod(cluster, pod)) if !pod.is_fleet => {
                Hello::first_release().check(needed)?;
                State::FirstRelease(OldPod { cluster, pod })
            }
            (None, _) => bail!("the pod's wasdra has no `relay` command"),
        };
        Ok(Exchange { state, message })
    }

    /// Gives `None` for a pod that has no relay.
    async fn open(
        &self,
        request: &impl Serialize,
        protocol: u32,
        attachments: &[Bytes],
    ) -> Result<Option<Open>> {
        let attachments: Vec<&[u8]> = attachments.iter().map(|bytes| &bytes[..]).collect();
        let (cluster, pod) = match self {
            Self::None(why) => bail!("{why}"),
            Self::Socket(client) => {
                let replies = client.send_any(request, protocol, &attachments).await?;
                return Ok(Some(Open::Socket(replies)));
            }
            Self::Pod(cluster, pod) => (cluster, pod),
        };
        if let Some(why) = &pod.why_not_running {
            bail!("the pod is not running: {why}");
        }
        let mut exec = cluster.exec(pod, &["relay".into()]).await?;
        let Some(greeting) = read_line(exec.streams().1).await? else {
            return match exec.finish().await {
                Err(failure) if failure.exit_code == Some(BAD_USAGE) => Ok(None),
                Err(failure) => Err(anyhow!(failure.message)),
                Ok(()) => Err(anyhow!("the pod's `wasdra relay` printed nothing")),
            };
        };
        let hello = serde_json::from_slice::<Result<Hello, String>>(&greeting)?;
        let hello = hello.map_err(anyhow::Error::msg)?;
        hello.check(protocol)?;
        let line = [serde_json::to_vec(request)?, b"\n".into()].concat();
        let (stdin, stdout) = exec.streams();
        let write = async {
            for bytes in [&line[..]].iter().chain(&attachments) {
                stdin.write_all(bytes).await?;
            }
            std::io::Result::Ok(())
        };
        // A host that refuses stops reading, and then the write never ends.
        tokio::select! {
            written = write => written?,
            _ = tokio::io::AsyncBufReadExt::fill_buf(stdout) => {}
        }
        Ok(Some(Open::Relay(Some(Box::new(exec)), hello)))
    }
}

impl Open {
    async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (slot, hello) = match self {
            Self::Socket(replies) => return replies.next().await,
            Self::Relay(slot, hello) => (slot, hello),
        };
        if let Some(exec) = slot
            && let Some(line) = read_line(exec.streams().1).await?
        {
            let reply: Result<T, String> = hello.decode(&line)?;
            return reply.map_err(|why| hello.refusal(why));
        }
        if let Some(exec) = slot.take() {
            (exec.finish().await).map_err(|failure| anyhow!(failure.message))?;
        }
        bail!("the wasdra process closed the connection; it may have stopped")
    }

    /// The next reply of one of `nodes`.
    async fn next_of<T: DeserializeOwned>(&mut self) -> Result<(String, Result<T>)> {
        let NodeReply { node, reply } = self.next().await?;
        Ok((node.to_string(), reply.map_err(anyhow::Error::msg)))
    }
}

impl Exchange<'_> {
    /// Hands `each` the replies: one for each node, or with `is_endless` all that come. An error
    /// concerns every node that is left in `waiting`.
    pub async fn receive<T: DeserializeOwned>(
        self,
        waiting: &mut BTreeSet<String>,
        is_endless: bool,
        mut each: impl AsyncFnMut(String, Result<T>),
    ) -> Result<()> {
        let Self { mut state, message } = self;
        let patience = match is_endless {
            true => Duration::MAX,
            false => message.patience,
        };
        while let Some(first) = waiting.first().cloned() {
            let (node, reply) = match (&mut state, message.request) {
                (State::Fleet(open), _) => within(patience, open.next_of()).await?,
                (State::Host(open), _) => (first, Ok(within(patience, open.next()).await?)),
                (State::FirstRelease(pod), Request::Follow(filter)) => {
                    let hello = Hello::first_release();
                    let each = async |json: Vec<u8>| each(first.clone(), hello.decode(&json)).await;
                    return pod.follow(filter, each).await;
                }
                (State::FirstRelease(pod), request) => {
                    let json = within(patience, pod.ask(request, message.attachments)).await?;
                    (first, Hello::first_release().decode(&json))
                }
            };
            if !is_endless || reply.is_err() {
                waiting.remove(&node);
            }
            each(node, reply).await;
        }
        Ok(())
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| {
        Err(anyhow!(
            "no answer in {}",
            humantime::format_duration(limit)
        ))
    };
    timeout(limit, work).await.unwrap_or_else(late)
}
