//! Keeps the admin socket bound, and accepts a bounded number of connections.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::connection::Connection;
use super::fleet::{Fleet, Served};
use crate::agent::Agent;
use crate::observe::problems::Problems;
use crate::os::backoff::Backoff;
use crate::os::folder::absent_as_none;
use crate::os::socket::Listener;
use crate::os::sync::blocking;
use crate::os::watch::name_changes;

const MAX_CONNECTIONS: usize = 64;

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
            .map_err(|error| anyhow!("{error:#}; each wasdra process needs an --admin-socket of its own that it may create"))?;
        let path = path.to_owned();
        Ok(Self { path, listener })
    }

    /// Serves until the future is dropped, and binds the socket again whenever it is deleted.
    pub async fn serve(self, agent: Arc<Agent>) {
        self.accept(Served::Host(agent)).await;
    }

    /// Like [`serve`](Self::serve), for all nodes of a fleet. `problems` are those of the whole fleet.
    pub async fn serve_fleet(self, fleet: Arc<dyn Fleet>, problems: Problems) {
        self.accept(Served::Fleet(fleet, problems)).await;
    }

    async fn accept(mut self, served: Served) {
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
                    admit(Connection::new(stream), &served, &mut connections).await;
                    continue;
                }
                () = sleep(retry_in.unwrap_or_default()), if retry_in.is_some() => {}
            }
            let bound = self.keep_bound().await;
            incoming = self.listener.incoming();
            retry_in = match served.problems().track("SocketLost", "admin", bound) {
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

/// Serves the client on one of `connections`, or refuses it if there are too many.
async fn admit(connection: Connection, served: &Served, connections: &mut JoinSet<()>) {
    if connections.len() < MAX_CONNECTIONS {
        connections.spawn(served.clone().answer(connection));
    } else {
        // The line fits the empty buffer of a new connection, so this does not wait.
        let busy = anyhow!("the wasdra process is serving {MAX_CONNECTIONS} commands; try again");
        connection.caller().refuse(&busy).await;
    }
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
