//! Accepts connections, and reads and answers one bounded request on each.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::socket::{self, SocketFile};
use super::{Attachment, MAX_REQUEST_BYTES, Request, commands};
use crate::agent::Agent;

const MAX_CONNECTIONS: usize = 64;
const MAX_TIME_TO_SEND: Duration = Duration::from_secs(30);

/// Accepting fails at once, again and again, while the process is out of descriptors.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(250);

/// The admin socket. Dropping it removes the file.
pub struct AdminServer {
    // First, so that the file goes while its inode number cannot yet be another's.
    _file: SocketFile,
    listener: UnixListener,
}

impl AdminServer {
    /// Makes the socket. Clients wait in its queue until [`serve`](Self::serve).
    pub async fn bind(path: &Path) -> Result<Self> {
        let (listener, _file) = socket::listen(path).await.map_err(|error| {
            anyhow!(
                "cannot make the admin socket {}: {error:#}; choose another with --admin-socket",
                path.display()
            )
        })?;
        Ok(Self { _file, listener })
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, agent: Arc<Agent>) {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = self.listener.accept() => accepted,
            };
            match accepted {
                Ok((stream, _)) if connections.len() >= MAX_CONNECTIONS => {
                    let busy = anyhow!("the host is serving {MAX_CONNECTIONS} commands; try again");
                    // The line fits the empty buffer of a new connection, so this does not wait.
                    Connection::new(stream).refuse(&busy).await;
                }
                Ok((stream, _)) => {
                    connections.spawn(Connection::new(stream).serve(agent.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept on the admin socket: {error}");
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
    }
}

pub(super) struct Connection(BufReader<UnixStream>);

impl Connection {
    fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    async fn serve(mut self, agent: Arc<Agent>) {
        let served = async {
            let request = self.request().await?;
            commands::run(&agent, request, &mut self).await
        };
        if let Err(error) = served.await {
            self.refuse(&error).await;
        }
    }

    async fn request(&mut self) -> Result<Request> {
        let mut line = Vec::new();
        let mut input = (&mut self.0).take(MAX_REQUEST_BYTES as u64 + 1);
        in_time(input.read_until(b'\n', &mut line)).await?;
        ensure!(
            line.len() <= MAX_REQUEST_BYTES,
            "the request is larger than {MAX_REQUEST_BYTES} bytes"
        );
        serde_json::from_slice(&line).context(concat!(
            "the host cannot read the request; use its own version of wasdra, ",
            env!("CARGO_PKG_VERSION")
        ))
    }

    /// Reads announced bytes, if they are within `limit`, which `flag` sets.
    pub async fn attached(
        &mut self,
        what: &Attachment,
        limit: usize,
        flag: &str,
    ) -> Result<Vec<u8>> {
        let origin = &what.origin;
        ensure!(
            what.bytes <= limit,
            "{origin} is larger than {limit} bytes; raise the host's {flag}"
        );
        let mut bytes = Vec::new();
        let mut input = (&mut self.0).take(what.bytes as u64);
        in_time(input.read_to_end(&mut bytes)).await?;
        ensure!(bytes.len() == what.bytes, "{origin} arrived only in part");
        Ok(bytes)
    }

    pub async fn reply(&mut self, value: impl Serialize) -> Result<()> {
        self.send(Ok(value)).await
    }

    /// Ends when the client has gone. It has nothing more to say, so any input counts as leaving.
    pub async fn closed(&mut self) {
        self.0.read_u8().await.ok();
    }

    async fn refuse(&mut self, error: &anyhow::Error) {
        // A client that has left needs no answer.
        self.send::<()>(Err(format!("{error:#}"))).await.ok();
    }

    async fn send<T: Serialize>(&mut self, reply: Result<T, String>) -> Result<()> {
        let mut line = serde_json::to_vec(&reply)?;
        line.push(b'\n');
        Ok(self.0.write_all(&line).await?)
    }
}

async fn in_time(read: impl Future<Output = std::io::Result<usize>>) -> Result<usize> {
    let read = timeout(MAX_TIME_TO_SEND, read).await;
    Ok(read.map_err(|_| anyhow!("the request did not arrive in {MAX_TIME_TO_SEND:?}"))??)
}
