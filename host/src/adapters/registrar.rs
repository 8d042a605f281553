//! Keeps one socket registered with the kubelet.
//!
//! Whatever goes wrong (a refusal, a deleted socket, a restarted kubelet, a stream that ended),
//! the mend is the same: close the socket, make it anew, and announce it if it is not watched.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::endpoint::EndpointContext;
use super::plugin_folder::out_of_reach;
use super::server::Server;
use crate::os::backoff::Backoff;
use crate::os::socket::{FileId, sweep_beside};
use crate::os::sync::blocking;
use crate::os::tasks::{self, Task};
use crate::os::watch::name_changes;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// When a device plugin's old stream ends, the kubelet drops whichever plugin has that name by
/// then. So it gets this long to hang up before the new socket appears.
const HANG_UP_TIME: Duration = Duration::from_millis(500);
const PROBLEM: &str = "RegistrationFailed";

/// Whether a driver is registered with the kubelet, and on which sockets.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// Under the device plugin API: whether every resource is.
    pub registered: bool,
    /// For DRA the registration socket, then the service's; else one for each resource.
    pub sockets: Vec<PathBuf>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

/// One life of the socket, through which its services report what the kubelet does.
#[derive(Clone)]
pub struct Session {
    /// Only the latest outcome matters, so there is no queue. An error says why it failed.
    outcome: watch::Sender<Result<(), String>>,
    pub closing: CancellationToken,
    pub socket: PathBuf,
}

impl Session {
    /// Reports that the kubelet now uses the plugin. It does nothing once the session is over.
    pub fn registered(&self) {
        self.outcome.send(Ok(())).ok();
    }

    /// Reports that the socket must be made anew. It does nothing once the session is over.
    pub fn failed(&self, why: impl ToString) {
        self.outcome.send(Err(why.to_string())).ok();
    }
}

/// A DRA driver or a device plugin's resource, as the registrar sees it.
pub trait Plugin: Send + Sync + 'static {
    /// The driver's or the resource's name.
    fn name(&self) -> String;

    /// Where to listen for the next registration. It may block.
    fn next_socket(&self) -> Result<PathBuf>;

    /// Fails if another host's live socket leaves no room for this host's.
    fn check_peer(&self, _socket: &Path) -> Result<()> {
        Ok(())
    }

    /// How the names of its sockets begin, whichever host made them.
    fn socket_prefixes(&self) -> Vec<String>;

    fn routes(&self, session: &Session) -> Routes;

    /// Where the kubelet may listen, if the plugin has to announce itself.
    fn kubelet_sockets(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Tells the kubelet of a new socket.
    fn announce(&self, _socket: PathBuf) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

/// A request to make the socket anew, which is the channel for its answer.
type Renewal = oneshot::Sender<Result<()>>;

/// A handle to the task that keeps a plugin registered. The task ends with the last handle.
#[derive(Clone)]
pub struct Registrar {
    renewals: mpsc::Sender<Renewal>,
    stopping: CancellationToken,
    state: watch::Receiver<Registration>,
}

impl Registrar {
    /// Starts with the socket bound, or fails.
    pub async fn bind(shared: &Arc<EndpointContext>, plugin: impl Plugin) -> Result<Self> {
        let mut reconciler = Reconciler::new(shared, Arc::new(plugin));
        reconciler.renew().await?;
        Ok(Self::spawn(reconciler))
    }

    /// Starts at once. A socket that cannot be bound is reported and tried again.
    pub fn start(shared: &Arc<EndpointContext>, plugin: impl Plugin) -> Self {
        Self::spawn(Reconciler::new(shared, Arc::new(plugin)))
    }

    fn spawn(reconciler: Reconciler) -> Self {
        let (renewals, received) = mpsc::channel(1);
        let (state, stopping) = (reconciler.state.subscribe(), CancellationToken::new());
        tasks::spawn_detached("registrar", reconciler.run(received, stopping.clone()));
        Self {
            renewals,
            stopping,
            state,
        }
    }

    pub fn state(&self) -> Registration {
        self.state.borrow().clone()
    }

    /// Makes the socket anew.
    pub async fn renew(&self) -> Result<()> {
        let (reply, done) = oneshot::channel();
        self.renewals.send(reply).await.ok();
        done.await.ok().context("the driver is stopping")?
    }

    /// Returns once the socket is gone.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.renewals.closed().await;
    }
}

struct Reconciler {
    shared: Arc<EndpointContext>,
    plugin: Arc<dyn Plugin>,
    state: watch::Sender<Registration>,
    server: Option<Server>,
    announcing: Option<Task>,
    /// What the current session reports.
    outcome: watch::Receiver<Result<(), String>>,
    /// The kubelet's sockets as they were when ours was made.
    kubelet: Vec<FileId>,
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Reconciler {
    fn new(shared: &Arc<EndpointContext>, plugin: Arc<dyn Plugin>) -> Self {
        Self {
            state: watch::Sender::default(),
            shared: shared.clone(),
            plugin,
            server: None,
            announcing: None,
            outcome: watch::channel(Ok(())).1,
            kubelet: Vec::new(),
            retry_at: Some(Instant::now()),
            backoff: Backoff::new(FIRST_RETRY, SLOWEST_RETRY),
        }
    }

    async fn run(mut self, mut renewals: mpsc::Receiver<Renewal>, stopping: CancellationToken) {
        let mut watched = self.sockets();
        let mut changes = name_changes(watched.clone());
        loop {
            if watched != self.sockets() {
                watched = self.sockets();
                changes = name_changes(watched.clone());
            }
            let retry = sleep_until(self.retry_at.unwrap_or_else(Instant::now));
            tokio::select! {
                () = stopping.cancelled() => break,
                renewal = renewals.recv() => {
                    let Some(reply) = renewal else { break };
                    self.backoff.reset();
                    reply.send(self.renew_or_retry().await).ok();
                }
                Ok(()) = self.outcome.changed() => {
                    let outcome = self.outcome.borrow_and_update().clone();
                    match outcome {
                        Ok(()) => self.note_success(),
                        Err(why) => drop(self.note_failure(anyhow!(why))),
                    }
                }
                _ = changes.next() => match self.is_cut_off().await {
                    Ok(false) => {}
                    Ok(true) => {
                        self.backoff.reset();
                        self.renew_or_retry().await.ok();
                    }
                    Err(error) => drop(self.note_failure(error)),
                },
                () = retry, if self.retry_at.is_some() => drop(self.renew_or_retry().await),
            }
        }
        self.close(Duration::ZERO).await;
        self.shared.problems.clear(PROBLEM, &self.plugin.name());
    }

    /// Our socket and the kubelet's.
    fn sockets(&self) -> Vec<PathBuf> {
        let own = self.state.borrow().sockets.clone();
        [own, self.plugin.kubelet_sockets()].concat()
    }

    /// Whether our socket was deleted, or a new kubelet has started that does not know of it.
    async fn is_cut_off(&self) -> Result<bool> {
        let kubelet = self.kubelet_socket_ids().await?;
        if kubelet.iter().any(|id| !self.kubelet.contains(id)) {
            return Ok(true);
        }
        match &self.server {
            Some(server) => Ok(!server.is_reachable().await?),
            // A retry is due already.
            None => Ok(false),
        }
    }

    async fn kubelet_socket_ids(&self) -> Result<Vec<FileId>> {
        let paths = self.plugin.kubelet_sockets();
        let id = |path: &PathBuf| {
            FileId::of_socket(path)
                .or_else(out_of_reach)
                .with_context(|| format!("cannot look at {}", path.display()))
        };
        blocking(move || {
            paths
                .iter()
                .filter_map(|path| id(path).transpose())
                .collect()
        })
        .await
    }

    async fn renew_or_retry(&mut self) -> Result<()> {
        self.renew().await.map_err(|error| self.note_failure(error))
    }

    async fn renew(&mut self) -> Result<()> {
        self.close(HANG_UP_TIME).await;
        self.retry_at = None;
        // What the closed session still reports is of no interest.
        self.outcome = watch::channel(Ok(())).1;
        self.kubelet = self.kubelet_socket_ids().await?;

        let plugin = self.plugin.clone();
        let socket = blocking(move || {
            let socket = plugin.next_socket()?;
            let peers = sweep_beside(&socket, &plugin.socket_prefixes())?;
            peers.iter().try_for_each(|peer| plugin.check_peer(peer))?;
            Ok(socket)
        })
        .await?;
        self.state
            .send_modify(|state| state.sockets = vec![socket.clone()]);
        let session = Session {
            outcome: watch::Sender::new(Ok(())),
            closing: CancellationToken::new(),
            socket: socket.clone(),
        };
        self.outcome = session.outcome.subscribe();
        let (routes, closing) = (self.plugin.routes(&session), session.closing.clone());
        self.server = Some(Server::start(&socket, routes, closing, &self.shared.servers).await?);

        let plugin = self.plugin.clone();
        self.announcing = Some(tasks::spawn("announcement", async move {
            if let Err(error) = plugin.announce(socket).await {
                session.failed(format!("{error:#}"));
            }
        }));
        Ok(())
    }

    async fn close(&mut self, patience: Duration) {
        self.announcing = None;
        self.state.send_modify(|state| state.registered = false);
        if let Some(server) = self.server.take() {
            server.close(patience).await;
        }
    }

    fn note_success(&mut self) {
        let name = self.plugin.name();
        tracing::info!(name, "registered with the kubelet");
        self.shared.problems.clear(PROBLEM, &name);
        self.retry_at = None;
        self.backoff.reset();
        self.state
            .send_modify(|state| (state.registered, state.error) = (true, None));
    }

    /// Reports the failure, plans the next attempt, and returns the error as it was reported.
    fn note_failure(&mut self, error: anyhow::Error) -> anyhow::Error {
        let (name, cause) = (self.plugin.name(), format!("{error:#}"));
        let error = error.context(format!("{name} is not registered, and will try again"));
        self.shared.problems.report_error(PROBLEM, &name, &error);
        if self.retry_at.is_none() {
            self.retry_at = Some(Instant::now() + self.backoff.next_wait());
        }
        self.state
            .send_modify(|state| (state.registered, state.error) = (false, Some(cause)));
        error
    }
}
