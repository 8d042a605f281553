//! Accepts connections, and reads and answers one bounded request on each.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Attachment, MAX_REQUEST_BYTES, Request, commands};
use crate::agent::Agent;
use crate::os::backoff::Backoff;
use crate::os::folder::absent_as_none;
use crate::os::socket::Listener;
use crate::os::sync::blocking;
use crate::os::watch::name_changes;

const MAX_CONNECTIONS: usize = 64;
const MAX_TIME_TO_SEND: Duration = Duration::from_secs(30);

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);

/// The admin socket. Dropping it removes the file.
pub struct AdminServer {
    path: PathBuf,
    listener: Listener,
}

impl AdminServer {
    /// Makes the socket. Clients wait in its queue until [`serve`](Self::serve).
    pub async fn bind(path: &Path) -> Result<Self> {
        let listener = listen(path)
            .await
            .map_err(|error| anyhow!("{error:#}; choose another with --admin-socket"))?;
        let path = path.to_owned();
        Ok(Self { path, listener })
    }

    /// Serves until the future is dropped, and binds the socket again whenever it is deleted.
    pub async fn serve(mut self, agent: Arc<Agent>) {
        let mut connections = JoinSet::new();
        let mut incoming = self.listener.incoming();
        let mut changes = name_changes(vec![self.path.clone()]);
        let mut backoff = Backoff::new(FIRST_RETRY, SLOWEST_RETRY);
        let mut retry_in = None;
        loop {
            tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                _ = changes.next() => {}
                Some(stream) = incoming.next() => {
                    Connection::new(stream).admit(&agent, &mut connections).await;
                    continue;
                }
                () = sleep(retry_in.unwrap_or_default()), if retry_in.is_some() => {}
            }
            let bound = self.keep_bound().await;
            incoming = self.listener.incoming();
            retry_in = match agent.problems().track("SocketLost", "admin", bound) {
                Some(()) => {
                    backoff.reset();
                    None
                }
                None => Some(backoff.next_wait()),
            };
        }
    }

    async fn keep_bound(&mut self) -> Result<()> {
        if !self.listener.is_reachable().await? {
            self.listener = listen(&self.path).await?;
            tracing::info!(socket = %self.path.display(), "bound a deleted socket again");
        }
        Ok(())
    }
}

/// The user names this path, so a mistake in it must not cost them the file that is there.
async fn listen(path: &Path) -> Result<Listener> {
    let bind = async {
        let owned = path.to_owned();
        let found = blocking(move || Ok(absent_as_none(fs::symlink_metadata(owned))?)).await?;
        ensure!(
            found.is_none_or(|file| file.file_type().is_socket()),
            "another kind of file is there"
        );
        Listener::bind(path, 0o700).await
    };
    (bind.await).with_context(|| format!("cannot make the admin socket {}", path.display()))
}

pub(super) struct Connection(BufReader<UnixStream>);

impl Connection {
    fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// Serves the client on one of `connections`, or refuses it if there are too many.
    async fn admit(mut self, agent: &Arc<Agent>, connections: &mut JoinSet<()>) {
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(self.serve(agent.clone()));
        } else {
            // The line fits the empty buffer of a new connection, so this does not wait.
            let busy = anyhow!("the host is serving {MAX_CONNECTIONS} commands; try again");
            self.refuse(&busy).await;
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_that_is_no_socket_is_not_replaced() {
        let notes = tempfile::NamedTempFile::new().unwrap();
        let refusal = AdminServer::bind(notes.path()).await.err().unwrap();
        assert!(refusal.to_string().contains("another kind of file"));
        assert!(notes.path().is_file());
    }
}
