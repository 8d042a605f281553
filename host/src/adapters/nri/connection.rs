//! One connection to the container runtime: it registers, and then hands on the runtime's calls.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures::{SinkExt, StreamExt};
use prost::Message;
use tokio::net::UnixStream;
use tokio_util::codec::Framed;

use super::wire::{Codec, Frame, Server};
use crate::adapters::proto::nri::{
    Container, Corrections, Everything, Pod, Registration, Request, Response, StateChange, Status,
    Subject, Subscription,
};
use crate::model::text::one_line;

/// Late in the order of plugins, so that others' adjustments are seen.
const INDEX: &str = "90";
const UNKNOWN: i32 = 2;
const UNIMPLEMENTED: i32 = 12;
/// Of one Synchronize, in all of its parts. A node with a thousand containers sends a few MiB.
const MAX_LIST_BYTES: usize = 256 << 20;

/// What a plugin can subscribe to.
#[derive(Clone, Copy)]
pub enum Event {
    RunPodSandbox = 1,
    StopPodSandbox = 2,
    CreateContainer = 4,
    PostStartContainer = 7,
    PostUpdateContainer = 9,
}

/// A call of the runtime that the plugin must act on.
pub enum RuntimeCall {
    Synchronize(Everything),
    RunPodSandbox(Pod),
    StopPodSandbox(Pod),
    CreateContainer(Pod, Container),
    PostStartContainer(Pod, Container),
}

pub struct Connection {
    socket: Framed<UnixStream, Codec>,
    events: &'static [Event],
    /// The parts of a Synchronize that have come so far, and their size.
    listed: (Everything, usize),
}

impl Connection {
    pub async fn open(socket: &Path, name: &str, events: &'static [Event]) -> Result<Self> {
        let mut socket = Framed::new(crate::os::socket::connect(socket).await?, Codec::default());
        let registration = Registration {
            name: name.into(),
            index: INDEX.into(),
        };
        let request = Request {
            service: "nri.pkg.api.v1alpha1.Runtime".into(),
            method: "RegisterPlugin".into(),
            payload: registration.encode_to_vec(),
        };
        let body = request.encode_to_vec().into();
        socket
            .send(Frame {
                server: Server::Runtime,
                stream: 1,
                is_answer: false,
                body,
            })
            .await?;
        Ok(Self {
            socket,
            events,
            listed: Default::default(),
        })
    }

    /// The next call, with the number under which to answer it.
    pub async fn next(&mut self) -> Result<(u32, RuntimeCall)> {
        loop {
            let frame = self
                .socket
                .next()
                .await
                .context("the runtime closed the connection")??;
            if frame.is_answer {
                let status = Response::decode(frame.body)?.status.unwrap_or_default();
                ensure!(
                    status.code == 0,
                    "the runtime refuses the plugin: {}",
                    one_line(&status.message)
                );
            } else if let Some(call) = self
                .read(frame.stream, Request::decode(frame.body)?)
                .await?
            {
                return Ok((frame.stream, call));
            }
        }
    }

    pub async fn answer(&mut self, stream: u32, answer: Result<Vec<u8>, String>) -> Result<()> {
        match answer {
            Ok(payload) => self.send(stream, Status::default(), payload).await,
            Err(message) => {
                self.send(
                    stream,
                    Status {
                        code: UNKNOWN,
                        message,
                    },
                    Vec::new(),
                )
                .await
            }
        }
    }

    /// Answers the calls that need no plugin.
    async fn read(&mut self, stream: u32, request: Request) -> Result<Option<RuntimeCall>> {
        let payload = &request.payload[..];
        let about = |event: Event| {
            let Subject { pod, container } = Subject::decode(payload)?;
            anyhow::Ok(call(StateChange {
                event: event as i32,
                pod,
                container,
            }))
        };
        let (call, own_answer) = match request.method.as_str() {
            "Configure" => {
                let events = self
                    .events
                    .iter()
                    .map(|event| 1 << (*event as i32 - 1))
                    .sum();
                (None, Subscription { events }.encode_to_vec())
            }
            "Synchronize" => {
                let (list, bytes) = &mut self.listed;
                *bytes += payload.len();
                ensure!(
                    *bytes <= MAX_LIST_BYTES,
                    "the runtime's list of containers does not end"
                );
                list.more = false;
                list.merge(payload)?;
                let whole = (!list.more)
                    .then(|| RuntimeCall::Synchronize(std::mem::take(&mut self.listed).0));
                (
                    whole,
                    Corrections {
                        updates: Vec::new(),
                        more: true,
                    }
                    .encode_to_vec(),
                )
            }
            "StateChange" => (call(StateChange::decode(payload)?), Vec::new()),
            "RunPodSandbox" => (about(Event::RunPodSandbox)?, Vec::new()),
            "StopPodSandbox" => (about(Event::StopPodSandbox)?, Vec::new()),
            "CreateContainer" => (about(Event::CreateContainer)?, Vec::new()),
            "PostStartContainer" => (about(Event::PostStartContainer)?, Vec::new()),
            "PostUpdateContainer" => (None, Vec::new()),
            "Shutdown" => bail!("the runtime is shutting down"),
            _ => {
                let status = Status {
                    code: UNIMPLEMENTED,
                    message: request.method,
                };
                return self.send(stream, status, Vec::new()).await.map(|()| None);
            }
        };
        if call.is_none() {
            self.answer(stream, Ok(own_answer)).await?;
        }
        Ok(call)
    }

    async fn send(&mut self, stream: u32, status: Status, payload: Vec<u8>) -> Result<()> {
        let body = Response {
            status: Some(status),
            payload,
        }
        .encode_to_vec()
        .into();
        Ok(self
            .socket
            .send(Frame {
                server: Server::Plugin,
                stream,
                is_answer: true,
                body,
            })
            .await?)
    }
}

fn call(change: StateChange) -> Option<RuntimeCall> {
    let (pod, container) = (change.pod?, change.container.unwrap_or_default());
    let is = |event: Event| change.event == event as i32;
    if is(Event::RunPodSandbox) {
        Some(RuntimeCall::RunPodSandbox(pod))
    } else if is(Event::StopPodSandbox) {
        Some(RuntimeCall::StopPodSandbox(pod))
    } else if is(Event::CreateContainer) {
        Some(RuntimeCall::CreateContainer(pod, container))
    } else {
        is(Event::PostStartContainer).then_some(RuntimeCall::PostStartContainer(pod, container))
    }
}
