//! The commands' end of the socket.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::Request;
use crate::os::socket;

const MAX_TIME_TO_ANSWER: Duration = Duration::from_secs(60);

/// Reaches one host. Each request has a connection of its own.
#[derive(Debug, Clone)]
pub struct AdminClient {
    socket: PathBuf,
}

/// The replies to one request.
pub struct Replies(BufReader<UnixStream>);

impl AdminClient {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        Self {
            socket: socket.into(),
        }
    }

    /// Makes a request that a host answers at once.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let answer = async { self.send(request, &[]).await?.next().await };
        timeout(MAX_TIME_TO_ANSWER, answer).await.map_err(|_| {
            let socket = self.socket.display();
            anyhow!("the host at {socket} did not answer in {MAX_TIME_TO_ANSWER:?}")
        })?
    }

    /// Sends a request and the bytes that it announces. The replies may take any time.
    pub async fn send(&self, request: &Request, attachments: &[&[u8]]) -> Result<Replies> {
        let mut stream = self.connect().await?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        for bytes in [&line[..]].iter().chain(attachments) {
            // A host that refuses stops reading. Its reply says more than the failed write.
            if stream.write_all(bytes).await.is_err() {
                break;
            }
        }
        Ok(Replies(BufReader::new(stream)))
    }

    async fn connect(&self) -> Result<UnixStream> {
        socket::connect(&self.socket).await.map_err(|error| {
            let mend = match error.kind() {
                ErrorKind::PermissionDenied => "run this as the user that the host runs as",
                ErrorKind::WouldBlock => "it is running but busy, so try again",
                _ => "start one with `wasdra run`, or name its socket with --admin-socket",
            };
            let socket = self.socket.display();
            anyhow!("cannot reach a host at {socket}: {error}; {mend}")
        })
    }
}

impl Replies {
    /// The next reply, or the host's reason for refusing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = Vec::new();
        let read = self.0.read_until(b'\n', &mut line).await;
        ensure!(
            read.is_ok() && line.ends_with(b"\n"),
            "the host closed the connection; it may have stopped"
        );
        serde_json::from_slice::<Result<T, String>>(&line)
            .context("cannot read the host's answer; use the version of wasdra that it runs")?
            .map_err(anyhow::Error::msg)
    }
}
