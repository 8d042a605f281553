//! The commands' end of the socket.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::skew::UNKNOWN_REQUEST;
use super::{Hello, Request, SocketRequest};
use crate::os::socket;

const MAX_TIME_TO_ANSWER: Duration = Duration::from_secs(60);

pub(super) const MAX_REPLY_BYTES: u64 = 256 << 20;

/// Reaches one socket. Each request has a connection of its own.
#[derive(Debug, Clone)]
pub struct AdminClient {
    socket: PathBuf,
    /// Until the host has been asked, it is taken to be of this release.
    host: Hello,
}

/// The replies to one request.
pub struct Replies {
    stream: BufReader<UnixStream>,
    host: Hello,
}

impl AdminClient {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        Self {
            socket: socket.into(),
            host: Hello::of_this_release(false),
        }
    }

    /// Asks what serves the socket, so that a request is never sent to a host that would misread it.
    pub async fn greeted(mut self) -> Result<Self> {
        self.host = self.hello().await?;
        Ok(self)
    }

    pub fn is_fleet(&self) -> bool {
        self.host.fleet
    }

    pub(super) async fn hello(&self) -> Result<Hello> {
        match self.ask_any(&SocketRequest::Hello, 1).await {
            Err(error) if error.to_string().starts_with(UNKNOWN_REQUEST) => {
                Ok(Hello::first_release())
            }
            hello => hello,
        }
    }

    /// Makes a request that a host answers at once.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.ask_any(request, request.protocol()).await
    }

    async fn ask_any<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        protocol: u32,
    ) -> Result<T> {
        let answer = async { self.send_any(request, protocol, &[]).await?.next().await };
        timeout(MAX_TIME_TO_ANSWER, answer).await.map_err(|_| {
            let socket = self.socket.display();
            anyhow!("the wasdra process at {socket} did not answer in {MAX_TIME_TO_ANSWER:?}")
        })?
    }

    /// Sends a request and the bytes that it announces. The replies may take any time.
    pub async fn send(&self, request: &Request, attachments: &[&[u8]]) -> Result<Replies> {
        (self.send_any(request, request.protocol(), attachments)).await
    }

    pub(super) async fn send_any(
        &self,
        request: &impl Serialize,
        protocol: u32,
        attachments: &[&[u8]],
    ) -> Result<Replies> {
        self.host.check(protocol)?;
        let mut stream = self.connect().await?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        for bytes in [&line[..]].iter().chain(attachments) {
            // A host that refuses stops reading. Its reply says more than the failed write.
            if stream.write_all(bytes).await.is_err() {
                break;
            }
        }
        Ok(Replies {
            stream: BufReader::new(stream),
            host: self.host.clone(),
        })
    }

    pub(super) async fn connect(&self) -> Result<UnixStream> {
        socket::connect(&self.socket).await.map_err(|error| {
            let mend = match error.kind() {
                ErrorKind::PermissionDenied => "run this as the user that wasdra runs as",
                ErrorKind::WouldBlock => "it is running but busy, so try again",
                _ if self.socket.as_os_str() == super::DEFAULT_SOCKET => {
                    "start it with `wasdra run`, name its socket with --admin-socket, \
                      or reach a cluster's pods with --cluster"
                }
                _ => "check that `wasdra run` or `wasdra fleet` is running, and that this is its admin socket",
            };
            let socket = self.socket.display();
            anyhow!("cannot reach wasdra at {socket}: {error}; {mend}")
        })
    }
}

impl Replies {
    /// The next reply, or the host's reason for refusing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = read_line(&mut self.stream).await?;
        let line = line.context("the wasdra process closed the connection; it may have stopped")?;
        let reply: Result<T, String> = self.host.decode(&line)?;
        reply.map_err(|why| self.host.refusal(why))
    }
}

/// The next reply's line, or `None` if the input ends or breaks before a whole one.
pub(super) async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let read = input
        .take(MAX_REPLY_BYTES)
        .read_until(b'\n', &mut line)
        .await;
    ensure!(
        (line.len() as u64) < MAX_REPLY_BYTES,
        "the wasdra process's answer is larger than {MAX_REPLY_BYTES} bytes"
    );
    Ok((read.is_ok() && line.ends_with(b"\n")).then_some(line))
}
