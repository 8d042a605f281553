//! Keeps a host's DRA socket bound, and `dra.sock` linked to a socket that answers.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::adapters::endpoint::Shared;
use crate::adapters::folder_watch::Changes;
use crate::adapters::options::registration_prefixes;
use crate::adapters::socket::{Server, is_live, sweep_beside};

const LINK_NAME: &str = "dra.sock";
/// A killed host causes no file event. So while there are others, as in a rolling update, they
/// are probed at this pace. A socket that cannot be bound is retried at it too.
const PROBE_PERIOD: Duration = Duration::from_secs(2);
const PROBLEM: &str = "SocketLost";

pub struct ServiceSocket {
    path: PathBuf,
    stopping: DropGuard,
    task: TaskTracker,
}

impl ServiceSocket {
    /// Serves `routes` until `stopping` is cancelled, as stopping or dropping this does.
    pub async fn bind(
        shared: &Arc<Shared>,
        routes: Routes,
        stopping: CancellationToken,
    ) -> Result<Self> {
        let path = shared.options.service_socket(shared.gate.driver().name());
        let changes = shared.folders.changes();
        let mut keeper = Keeper {
            shared: shared.clone(),
            link: path.with_file_name(LINK_NAME),
            path: path.clone(),
            routes,
            server: None,
        };
        keeper.bind().await?;
        keeper.link_to(&path)?;
        let task = TaskTracker::new();
        task.spawn(keeper.run(changes, stopping.clone()));
        task.close();
        Ok(Self {
            path,
            stopping: stopping.drop_guard(),
            task,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether another host serves the driver too.
    pub async fn has_peers(&self) -> bool {
        !peers(&self.path).await.is_empty()
    }

    /// Returns once the socket is gone.
    pub async fn stop(&self) {
        self.stopping.token().cancel();
        self.task.wait().await;
    }
}

async fn peers(own: &Path) -> Vec<PathBuf> {
    sweep_beside(own, &["dra@".into()]).await
}

struct Keeper {
    shared: Arc<Shared>,
    path: PathBuf,
    link: PathBuf,
    routes: Routes,
    server: Option<Server>,
}

impl Keeper {
    async fn run(mut self, mut changes: Changes, stopping: CancellationToken) {
        loop {
            let mended = self.mend().await;
            let is_settled = self.shared.problems.track(PROBLEM, "", mended) == Some(true);
            tokio::select! {
                biased;
                () = stopping.cancelled() => break,
                () = changes.next() => {}
                () = tokio::time::sleep(PROBE_PERIOD), if !is_settled => {}
            }
        }
        // The link moves first, so that it never dangles while another host serves.
        if self.link_target().is_some_and(|target| target == self.path) {
            match peers(&self.path).await.first() {
                Some(peer) => self.link_to(peer).ok(),
                None => fs::remove_file(&self.link).ok(),
            };
        }
        self.shared.problems.clear(PROBLEM, "");
    }

    /// Puts right what others did to the folder, and tells whether this host is alone.
    async fn mend(&mut self) -> Result<bool> {
        if !self.server.as_ref().is_some_and(Server::is_reachable) {
            self.server = None;
            self.bind().await?;
            tracing::info!(socket = %self.path.display(), "bound a deleted socket again");
        }
        let driver = self.shared.gate.driver().name();
        let registration = self.shared.options.registration_socket(driver);
        let peers = peers(&self.path).await;
        sweep_beside(&registration, &registration_prefixes(driver)).await;
        let target = self.link_target();
        if !target.is_some_and(|target| target == self.path || peers.contains(&target)) {
            self.link_to(&self.path)?;
        }
        Ok(peers.is_empty())
    }

    async fn bind(&mut self) -> Result<()> {
        self.shared.folders.include_folder_of(&self.path)?;
        anyhow::ensure!(
            !is_live(&self.link).await,
            "another program already serves {}: stop it, or choose another driver name",
            self.link.display()
        );
        let closing = CancellationToken::new();
        let server = Server::start(
            &self.path,
            self.routes.clone(),
            closing,
            &self.shared.servers,
        );
        self.server = Some(server.await?);
        Ok(())
    }

    fn link_target(&self) -> Option<PathBuf> {
        Some(self.link.with_file_name(fs::read_link(&self.link).ok()?))
    }

    fn link_to(&self, socket: &Path) -> Result<()> {
        let staged = self.path.with_extension("link");
        fs::remove_file(&staged).ok();
        std::os::unix::fs::symlink(socket.file_name().unwrap_or_default(), &staged)
            .and_then(|()| fs::rename(&staged, &self.link))
            .inspect_err(|_| drop(fs::remove_file(&staged)))
            .with_context(|| format!("cannot make the link {}", self.link.display()))
    }
}
