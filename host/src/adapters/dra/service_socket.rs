//! Keeps a host's DRA socket bound, and `dra.sock` linked to a socket that answers.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::adapters::endpoint::EndpointContext;
use crate::adapters::options::registration_prefixes;
use crate::adapters::server::Server;
use crate::os::socket::{is_live, sweep_beside};
use crate::os::sync::blocking;
use crate::os::tasks::supervised;
use crate::os::watch::name_changes;

const LINK_NAME: &str = "dra.sock";
/// A killed host causes no file event. So while there are others, as in a rolling update, they
/// are probed at this pace. A socket that cannot be bound is retried at it too.
const PROBE_PERIOD: Duration = Duration::from_secs(2);
const PROBLEM: &str = "SocketLost";

/// A handle to the task that keeps the socket.
pub struct ServiceSocket {
    files: Arc<SocketFiles>,
    error: watch::Receiver<Option<String>>,
    stopping: DropGuard,
    task: TaskTracker,
}

impl ServiceSocket {
    /// Serves `routes` until `stopping` is cancelled, as stopping or dropping this does.
    pub async fn bind(
        shared: &Arc<EndpointContext>,
        routes: Routes,
        stopping: CancellationToken,
    ) -> Result<Self> {
        let driver = shared.gate.name();
        let socket = shared.options.service_socket(driver);
        let files = Arc::new(SocketFiles {
            link: socket.with_file_name(LINK_NAME),
            socket,
            registration: shared.options.registration_socket(driver),
            registration_prefixes: registration_prefixes(driver),
        });
        let mut reconciler = Reconciler {
            shared: shared.clone(),
            files: files.clone(),
            routes,
            server: None,
            error: watch::Sender::default(),
        };
        reconciler.keep_bound().await?;
        files
            .off_thread(|files| files.link_to(&files.socket))
            .await?;
        let (error, task) = (reconciler.error.subscribe(), TaskTracker::new());
        task.spawn(supervised("DRA socket", reconciler.run(stopping.clone())));
        task.close();
        Ok(Self {
            files,
            error,
            stopping: stopping.drop_guard(),
            task,
        })
    }

    pub fn path(&self) -> &Path {
        &self.files.socket
    }

    /// Why the socket is not bound, if it is not.
    pub fn error(&self) -> Option<String> {
        self.error.borrow().clone()
    }

    /// Whether another host may serve the driver too. It may if we cannot look.
    pub async fn may_have_peers(&self) -> bool {
        let peers = self.files.off_thread(SocketFiles::peers).await;
        !peers.is_ok_and(|peers| peers.is_empty())
    }

    /// Returns once the socket is gone.
    pub async fn stop(&self) {
        self.stopping.token().cancel();
        self.task.wait().await;
    }
}

struct Reconciler {
    shared: Arc<EndpointContext>,
    files: Arc<SocketFiles>,
    routes: Routes,
    server: Option<Server>,
    error: watch::Sender<Option<String>>,
}

impl Reconciler {
    async fn run(mut self, stopping: CancellationToken) {
        let folder = self.files.socket.parent().map(Path::to_owned);
        let mut changes = name_changes(folder.into_iter().collect());
        loop {
            let peers = self.reconcile().await;
            let peers = self.shared.problems.track(PROBLEM, "", peers);
            let is_settled = peers.is_some_and(|peers| peers.is_empty());
            tokio::select! {
                biased;
                () = stopping.cancelled() => break,
                _ = changes.next() => {}
                () = tokio::time::sleep(PROBE_PERIOD), if !is_settled => {}
            }
        }
        // The link moves first, so that it never dangles while another host serves.
        if let Err(error) = self.files.off_thread(SocketFiles::hand_over_link).await {
            tracing::warn!("cannot hand over {LINK_NAME}: {error:#}");
        }
        if let Some(server) = self.server {
            server.close(Duration::ZERO).await;
        }
        self.shared.problems.clear(PROBLEM, "");
    }

    /// Puts right what others did to the folder, and returns the sockets of the other hosts.
    async fn reconcile(&mut self) -> Result<Vec<PathBuf>> {
        let bound = self.keep_bound().await;
        self.error
            .send_replace(bound.as_ref().err().map(|error| format!("{error:#}")));
        bound?;
        self.files.off_thread(SocketFiles::tidy).await
    }

    async fn keep_bound(&mut self) -> Result<()> {
        if let Some(server) = &self.server
            && server.is_reachable().await?
        {
            return Ok(());
        }
        let socket = &self.files.socket;
        if let Some(lost) = self.server.take() {
            tracing::info!(socket = %socket.display(), "binding a deleted socket again");
            lost.close(Duration::ZERO).await;
        }
        self.files
            .off_thread(SocketFiles::check_link_is_free)
            .await?;
        let (routes, closing) = (self.routes.clone(), CancellationToken::new());
        self.server = Some(Server::start(socket, routes, closing, &self.shared.servers).await?);
        Ok(())
    }
}

/// The files of one driver's sockets. The methods that are not async block.
struct SocketFiles {
    socket: PathBuf,
    link: PathBuf,
    registration: PathBuf,
    registration_prefixes: [String; 2],
}

impl SocketFiles {
    async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: fn(&Self) -> Result<T>,
    ) -> Result<T> {
        let files = self.clone();
        blocking(move || work(&files)).await
    }

    /// The sockets of the driver's other hosts. Those of dead hosts are removed.
    fn peers(&self) -> Result<Vec<PathBuf>> {
        sweep_beside(&self.socket, &["dra@".into()])
    }

    /// Removes what dead hosts left, mends the link, and returns the peers.
    fn tidy(&self) -> Result<Vec<PathBuf>> {
        let peers = self.peers()?;
        sweep_beside(&self.registration, &self.registration_prefixes)?;
        let target = self.link_target()?;
        if !target.is_some_and(|target| target == self.socket || peers.contains(&target)) {
            self.link_to(&self.socket)?;
        }
        Ok(peers)
    }

    fn check_link_is_free(&self) -> Result<()> {
        let link = self.link.display();
        ensure!(
            !is_live(&self.link).with_context(|| format!("cannot check {link}"))?,
            "another program already serves {link}: stop it, or choose another driver name"
        );
        Ok(())
    }

    /// Points the link at a peer, or removes it, if it leads to this host.
    fn hand_over_link(&self) -> Result<()> {
        if self.link_target()?.as_ref() != Some(&self.socket) {
            return Ok(());
        }
        match self.peers()?.first() {
            Some(peer) => self.link_to(peer),
            None => Ok(fs::remove_file(&self.link)?),
        }
    }

    /// `None` if the link is absent, or is another kind of file.
    fn link_target(&self) -> Result<Option<PathBuf>> {
        let is_no_link = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput)
        };
        match fs::read_link(&self.link) {
            Ok(name) => Ok(Some(self.link.with_file_name(name))),
            Err(error) if is_no_link(&error) => Ok(None),
            Err(error) => {
                Err(error).context(format!("cannot read the link {}", self.link.display()))
            }
        }
    }

    fn link_to(&self, socket: &Path) -> Result<()> {
        let staged = self.socket.with_extension("link");
        fs::remove_file(&staged).ok();
        std::os::unix::fs::symlink(socket.file_name().unwrap_or_default(), &staged)
            .and_then(|()| fs::rename(&staged, &self.link))
            .inspect_err(|_| drop(fs::remove_file(&staged)))
            .with_context(|| format!("cannot make the link {}", self.link.display()))
    }
}
