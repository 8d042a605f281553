//! Calling gRPC services on unix sockets.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};

use crate::model::text::one_line;

/// Connects to the socket at `path`.
pub async fn connect(path: &Path) -> Result<Channel> {
    connect_as(path, "localhost").await
}

/// Connects to the socket at `path`, and sends `authority` with each call.
pub async fn connect_as(path: &Path, authority: &str) -> Result<Channel> {
    let socket = path.to_owned();
    let dial = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { crate::os::socket::connect(&socket).await.map(TokioIo::new) }
    });
    Endpoint::from_shared(format!("http://{authority}"))?
        .connect_with_connector(dial)
        .await
        .map_err(|error| {
            let error = anyhow::Error::new(error);
            anyhow!("cannot reach {}: {}", path.display(), error.root_cause())
        })
}

/// Turns a failed call into an error that has the server's message, without gRPC's details.
pub fn failure(status: tonic::Status) -> anyhow::Error {
    match status.message() {
        "" => anyhow!("{}", status.code()),
        message => anyhow!("{}", one_line(message)),
    }
}

/// Gives up on `call` after `limit`.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call)
        .await
        .unwrap_or_else(|_| Err(anyhow!("no answer within {limit:?}")))
}
