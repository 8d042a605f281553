//! A gRPC server on a unix socket.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::os::socket::{InUse, Listener};
use crate::os::tasks::supervised;

/// A running server. Dropping it removes the socket and lets the calls in flight finish.
pub struct Server {
    listener: Listener,
    closing: DropGuard,
    task: JoinHandle<()>,
}

impl Server {
    /// Binds `path`, replacing a stale file but never a live socket, and serves on one of `tasks`.
    ///
    /// `closing` is cancelled when the server is closed or dropped, so that streams end with it.
    pub async fn start(
        path: &Path,
        routes: Routes,
        closing: CancellationToken,
        tasks: &TaskTracker,
    ) -> Result<Self> {
        let listener = Listener::bind(path, 0o777).await.map_err(|error| {
            let path = path.display();
            match error.is::<InUse>() {
                true => anyhow!(
                    "another wasdra process already serves {path}: stop it. Two can run side by side only \
                     if their --pod-uid differs (and their --registration-socket, if that is set)"
                ),
                false => error.context(format!("cannot listen on {path}")),
            }
        })?;
        let incoming = listener.incoming().map(Ok::<_, Infallible>);
        let serving = tonic::transport::Server::builder()
            .add_routes(routes)
            .serve_with_incoming_shutdown(incoming, closing.clone().cancelled_owned());
        let task = tasks.spawn(supervised("gRPC server", async {
            if let Err(error) = serving.await {
                tracing::error!(%error, "a gRPC server stopped");
            }
        }));
        Ok(Self {
            listener,
            closing: closing.drop_guard(),
            task,
        })
    }

    /// Whether the server still runs, and its path still leads to it.
    pub async fn is_reachable(&self) -> Result<bool> {
        Ok(!self.task.is_finished() && self.listener.is_reachable().await?)
    }

    /// Removes the socket, and waits up to `patience` for the clients to leave.
    pub async fn close(self, patience: Duration) {
        self.listener.close().await;
        drop(self.closing);
        tokio::time::timeout(patience, self.task).await.ok();
    }
}
