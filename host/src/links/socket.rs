//! The socket between a host and `wasdra link-mover`: one JSON request and one answer per connection.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use futures::StreamExt;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::{Lender, Loans, Request};
use crate::os::socket::{InUse, Listener};
use crate::os::sync::blocking;

const MAX_MESSAGE_BYTES: u64 = 16 << 20;
const MAX_CLIENTS: usize = 16;
/// A card's driver may take seconds to stop and start a link.
const ANSWER_TIME: Duration = Duration::from_secs(20);
/// The mover's pod starts at the same time as the host's, and is replaced in an upgrade.
const WAIT_FOR_MOVER: Duration = Duration::from_secs(5);
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

pub(super) fn ask(socket: &Path, request: &Request) -> Result<Value> {
    let start = Instant::now();
    let exchange = || -> Result<Result<Value, String>> {
        let mut stream = loop {
            match UnixStream::connect(socket) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::NotFound | ErrorKind::ConnectionRefused
                    ) && start.elapsed() < WAIT_FOR_MOVER =>
                {
                    std::thread::sleep(WAIT_FOR_MOVER / 50);
                }
                connected => break connected?,
            }
        };
        stream.set_write_timeout(Some(ANSWER_TIME))?;
        stream.set_read_timeout(Some(ANSWER_TIME))?;
        stream.write_all(&serde_json::to_vec(request)?)?;
        stream.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        stream.take(MAX_MESSAGE_BYTES).read_to_end(&mut answer)?;
        Ok(serde_json::from_slice(&answer)?)
    };
    let failed = || format!("no `wasdra link-mover` answers at {}", socket.display());
    exchange().with_context(failed)?.map_err(Error::msg)
}

/// Where the mover at `socket` keeps what it has lent.
pub fn loans_beside(socket: &Path) -> PathBuf {
    socket.with_extension("loans")
}

/// Serves hosts at `socket`, and takes links back from the pods that end, until it is dropped.
pub async fn serve(socket: &Path) -> Result<()> {
    let lender = Arc::new(Lender::new(Loans::opening(loans_beside(socket))));
    let answer = |request| {
        let lender = lender.clone();
        blocking(move || lender.answer(request))
    };

    let serve_one = async |mut client: tokio::net::UnixStream| {
        let mut request = Vec::new();
        (&mut client)
            .take(MAX_MESSAGE_BYTES)
            .read_to_end(&mut request)
            .await?;
        // Another mover connects only to see whether this one lives.
        if !request.is_empty() {
            let answer = async { answer(serde_json::from_slice(&request)?).await }.await;
            let answer = answer.map_err(|error| format!("{error:#}"));
            client.write_all(&serde_json::to_vec(&answer)?).await?;
        }
        anyhow::Ok(())
    };
    let clients = async {
        let listener = listen_when_free(socket).await?;
        tracing::info!(socket = %socket.display(), "moving links");
        let serve = |client| async {
            if !matches!(timeout(ANSWER_TIME, serve_one(client)).await, Ok(Ok(()))) {
                tracing::warn!("a wasdra process left without its answer");
            }
        };
        (listener.incoming().for_each_concurrent(MAX_CLIENTS, serve)).await;
        Ok(())
    };
    let sweeps = async {
        let mut last_failure = None;
        loop {
            let failure = answer(Request::Sweep)
                .await
                .err()
                .map(|error| format!("{error:#}"));
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!("{failure}");
            }
            last_failure = failure;
            sleep(SWEEP_PERIOD).await;
        }
    };
    tokio::select! {
        result = clients => result,
        never = sweeps => never,
    }
}

/// In a rolling update the old mover has the socket. Meanwhile this one's sweeps open the pods'
/// namespaces, so that one of the two holds them at every moment.
async fn listen_when_free(socket: &Path) -> Result<Listener> {
    let mut has_said = false;
    loop {
        match Listener::bind(socket, 0o700).await {
            Err(error) if error.is::<InUse>() => {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::info!("waiting for the link mover at {} to end", socket.display());
                }
                sleep(SWEEP_PERIOD / 5).await;
            }
            bound => {
                return bound.with_context(|| format!("cannot listen at {}", socket.display()));
            }
        }
    }
}
