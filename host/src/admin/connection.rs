//! The host's end of one connection: reads one bounded request, and writes the replies to it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;

use super::{Attachment, MAX_REQUEST_BYTES, NodeReply, Request, SocketRequest};
use crate::guest::source::Module;
use crate::model::NodeName;
use crate::model::document::Document;

const MAX_TIME_TO_SEND: Duration = Duration::from_secs(30);

/// A module, and its settings if the client gave any.
type Received = (Module, Option<Document>);

pub(super) enum Incoming {
    ToSocket(SocketRequest),
    ToHost(Request),
}

/// All nodes that a request addresses share its connection.
pub(super) struct Connection {
    input: Mutex<BufReader<OwnedReadHalf>>,
    output: Mutex<OwnedWriteHalf>,
    upload: OnceCell<Result<Received, String>>,
    closed: OnceCell<()>,
}

/// The client, as the command on one node sees it.
pub(super) struct Caller<'a> {
    pub connection: &'a Connection,
    /// The name that goes with each reply, if the client addressed nodes by name.
    pub node: Option<&'a NodeName>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        let (input, output) = stream.into_split();
        Self {
            input: Mutex::new(BufReader::new(input)),
            output: Mutex::new(output),
            upload: OnceCell::new(),
            closed: OnceCell::new(),
        }
    }

    pub async fn request(&self) -> Result<Incoming> {
        let mut line = Vec::new();
        let mut input = self.input.lock().await;
        let mut input = (&mut *input).take(MAX_REQUEST_BYTES as u64 + 1);
        in_time(input.read_until(b'\n', &mut line)).await?;
        ensure!(
            line.len() <= MAX_REQUEST_BYTES,
            "the request is larger than {MAX_REQUEST_BYTES} bytes"
        );
        serde_json::from_slice(&line)
            .map(Incoming::ToSocket)
            .or_else(|_| serde_json::from_slice(&line).map(Incoming::ToHost))
            .context(concat!(
                "the host cannot read the request; use its own version of wasdra, ",
                env!("CARGO_PKG_VERSION")
            ))
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller {
            connection: self,
            node: None,
        }
    }

    async fn write(&self, reply: Result<impl Serialize, String>) -> Result<()> {
        let mut line = serde_json::to_vec(&reply)?;
        drop(reply);
        line.push(b'\n');
        Ok(self.output.lock().await.write_all(&line).await?)
    }
}

impl Caller<'_> {
    /// Runs `receive` for the first node that asks, and gives the others the same result.
    pub async fn upload_once(
        &self,
        receive: impl Future<Output = Result<Received>>,
    ) -> Result<Received> {
        let receive = || async { receive.await.map_err(|error| format!("{error:#}")) };
        let received = self.connection.upload.get_or_init(receive).await;
        received.clone().map_err(anyhow::Error::msg)
    }

    /// Reads announced bytes, if they are within `limit`, which `flag` sets.
    pub async fn attached(&self, what: &Attachment, limit: usize, flag: &str) -> Result<Vec<u8>> {
        let origin = &what.origin;
        ensure!(
            what.bytes <= limit,
            "{origin} is larger than {limit} bytes; raise the wasdra process's {flag}"
        );
        let mut bytes = Vec::new();
        let mut input = self.connection.input.lock().await;
        let mut input = (&mut *input).take(what.bytes as u64);
        in_time(input.read_to_end(&mut bytes)).await?;
        ensure!(bytes.len() == what.bytes, "{origin} arrived only in part");
        Ok(bytes)
    }

    pub async fn reply(&self, value: impl Serialize) -> Result<()> {
        self.send(Ok(value)).await
    }

    pub async fn refuse(&self, error: &anyhow::Error) {
        // A client that has left needs no answer.
        self.send::<()>(Err(format!("{error:#}"))).await.ok();
    }

    /// Ends when the client has gone. It has nothing more to say, so any input counts as leaving.
    pub async fn closed(&self) {
        let read = || async {
            self.connection.input.lock().await.read_u8().await.ok();
        };
        self.connection.closed.get_or_init(read).await;
    }

    async fn send<T: Serialize>(&self, reply: Result<T, String>) -> Result<()> {
        match self.node.cloned() {
            Some(node) => self.connection.write(Ok(NodeReply { node, reply })).await,
            None => self.connection.write(reply).await,
        }
    }
}

async fn in_time(read: impl Future<Output = std::io::Result<usize>>) -> Result<usize> {
    let read = timeout(MAX_TIME_TO_SEND, read).await;
    Ok(read.map_err(|_| anyhow!("the request did not arrive in {MAX_TIME_TO_SEND:?}"))??)
}
