//! Keeps one socket known to the kubelet.
//!
//! Whatever goes wrong (a refusal, a deleted socket, a restarted kubelet, a stream that ended),
//! the mend is the same: close the socket, make it anew, and announce it if it is not watched.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

use super::endpoint::Shared;
use super::folder_watch::Changes;
use super::socket::{FileId, Server, sweep_beside};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// When a device plugin's old stream ends, the kubelet drops whichever plugin has that name by
/// then. So it gets this long to hang up before the new socket appears.
const HANG_UP_TIME: Duration = Duration::from_millis(500);
const PROBLEM: &str = "RegistrationFailed";

/// How a driver stands with the kubelet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// Under the device plugin API: whether every resource is.
    pub registered: bool,
    /// For DRA the registration socket, then the service's; else one for each resource.
    pub sockets: Vec<PathBuf>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

/// What the services on the socket learn from the kubelet.
#[derive(Debug, Clone)]
pub enum Outcome {
    /// The plugin watcher said yes.
    Accepted,
    /// The kubelet is reading a device plugin's list.
    Listening,
    Failed(String),
}

/// One life of the socket.
#[derive(Clone)]
pub struct Session {
    outcomes: mpsc::UnboundedSender<Outcome>,
    pub closing: CancellationToken,
}

impl Session {
    /// Once the session is over, this does nothing.
    pub fn report(&self, outcome: Outcome) {
        self.outcomes.send(outcome).ok();
    }
}

/// What is to be registered.
pub trait Plugin: Send + Sync + 'static {
    /// The driver's or the resource's name.
    fn name(&self) -> String;

    fn socket(&self) -> PathBuf;

    /// How the names of its sockets begin, whichever host made them.
    fn socket_prefixes(&self) -> Vec<String>;

    fn routes(&self, session: &Session) -> Routes;

    /// Whether it is of use only once the kubelet reads its list of devices.
    fn needs_listener(&self) -> bool {
        false
    }

    /// The kubelet's socket, if the plugin has to announce itself there.
    fn kubelet_socket(&self) -> Option<PathBuf> {
        None
    }

    /// Tells the kubelet of a new socket.
    fn announce(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

enum Order {
    Renew(oneshot::Sender<Result<()>>),
    Stop,
}

/// A handle to the task that keeps a plugin registered. The task ends with the last handle.
#[derive(Clone)]
pub struct Registrar {
    orders: mpsc::UnboundedSender<Order>,
    state: watch::Receiver<Registration>,
}

impl Registrar {
    /// Starts with the socket bound, or fails.
    pub async fn bind(shared: &Arc<Shared>, plugin: impl Plugin) -> Result<Self> {
        let mut keeper = Keeper::new(shared, Arc::new(plugin));
        keeper.renew().await?;
        Ok(Self::spawn(keeper))
    }

    /// Starts at once. A socket that cannot be bound is reported and tried again.
    pub fn start(shared: &Arc<Shared>, plugin: impl Plugin) -> Self {
        Self::spawn(Keeper::new(shared, Arc::new(plugin)))
    }

    fn spawn(keeper: Keeper) -> Self {
        let (orders, received) = mpsc::unbounded_channel();
        let state = keeper.state.subscribe();
        tokio::spawn(keeper.run(received));
        Self { orders, state }
    }

    pub fn state(&self) -> Registration {
        self.state.borrow().clone()
    }

    /// Makes the socket anew.
    pub async fn renew(&self) -> Result<()> {
        let (reply, done) = oneshot::channel();
        self.orders.send(Order::Renew(reply)).ok();
        done.await.ok().context("the driver is stopping")?
    }

    /// Returns once the socket is gone.
    pub async fn stop(&self) {
        self.orders.send(Order::Stop).ok();
        self.orders.closed().await;
    }
}

struct Keeper {
    shared: Arc<Shared>,
    plugin: Arc<dyn Plugin>,
    state: watch::Sender<Registration>,
    changes: Changes,
    server: Option<Server>,
    announcing: Option<AbortOnDropHandle<()>>,
    outcomes: mpsc::UnboundedReceiver<Outcome>,
    /// The kubelet's socket as it was when ours was made.
    kubelet: Option<FileId>,
    retry_at: Option<Instant>,
    back_off: Duration,
}

impl Keeper {
    fn new(shared: &Arc<Shared>, plugin: Arc<dyn Plugin>) -> Self {
        Self {
            state: watch::Sender::new(Registration {
                sockets: vec![plugin.socket()],
                ..Registration::default()
            }),
            changes: shared.folders.changes(),
            shared: shared.clone(),
            plugin,
            server: None,
            announcing: None,
            outcomes: mpsc::unbounded_channel().1,
            kubelet: None,
            retry_at: Some(Instant::now()),
            back_off: FIRST_RETRY,
        }
    }

    async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        loop {
            let retry = sleep_until(self.retry_at.unwrap_or_else(Instant::now));
            tokio::select! {
                order = orders.recv() => {
                    let Some(Order::Renew(reply)) = order else { break };
                    self.back_off = FIRST_RETRY;
                    reply.send(self.renew_or_retry().await).ok();
                }
                Some(outcome) = self.outcomes.recv() => self.note(outcome),
                () = self.changes.next() => if self.is_cut_off() {
                    self.back_off = FIRST_RETRY;
                    self.retry_at = Some(Instant::now());
                },
                () = retry, if self.retry_at.is_some() => {
                    self.renew_or_retry().await.ok();
                }
            }
        }
        self.server = None;
        self.state.send_modify(|state| state.registered = false);
        self.shared.problems.clear(PROBLEM, &self.plugin.name());
    }

    fn is_cut_off(&self) -> bool {
        let kubelet = self.kubelet_now();
        self.server
            .as_ref()
            .is_some_and(|server| !server.is_reachable())
            || (kubelet.is_some() && kubelet != self.kubelet)
    }

    fn kubelet_now(&self) -> Option<FileId> {
        FileId::of_socket(&self.plugin.kubelet_socket()?)
    }

    async fn renew_or_retry(&mut self) -> Result<()> {
        let renewed = self.renew().await;
        if let Err(error) = &renewed {
            self.note(Outcome::Failed(format!("{error:#}")));
        }
        renewed
    }

    async fn renew(&mut self) -> Result<()> {
        self.retry_at = None;
        self.announcing = None;
        self.state.send_modify(|state| state.registered = false);
        let (outcomes, received) = mpsc::unbounded_channel();
        self.outcomes = received;
        if let Some(server) = self.server.take() {
            server.close(HANG_UP_TIME).await;
        }

        let socket = self.plugin.socket();
        self.shared.folders.include_folder_of(&socket)?;
        self.kubelet = self.kubelet_now();
        sweep_beside(&socket, &self.plugin.socket_prefixes()).await;
        let session = Session {
            outcomes,
            closing: CancellationToken::new(),
        };
        let routes = self.plugin.routes(&session);
        let server = Server::start(
            &socket,
            routes,
            session.closing.clone(),
            &self.shared.servers,
        );
        self.server = Some(server.await?);

        let plugin = self.plugin.clone();
        self.announcing = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = plugin.announce().await {
                session.report(Outcome::Failed(format!("{error:#}")));
            }
        })));
        Ok(())
    }

    fn note(&mut self, outcome: Outcome) {
        let name = self.plugin.name();
        let error = match outcome {
            Outcome::Accepted if self.plugin.needs_listener() => return,
            Outcome::Accepted | Outcome::Listening => {
                tracing::info!(name, "registered with the kubelet");
                self.shared.problems.clear(PROBLEM, &name);
                self.retry_at = None;
                self.back_off = FIRST_RETRY;
                None
            }
            Outcome::Failed(error) => {
                let message = format!("{name} is not registered, and will try again: {error}");
                self.shared.problems.report(PROBLEM, &name, message);
                if self.retry_at.is_none() {
                    self.retry_at = Some(Instant::now() + self.back_off);
                    self.back_off = SLOWEST_RETRY.min(self.back_off * 2);
                }
                Some(error)
            }
        };
        self.state.send_modify(|state| {
            state.registered = error.is_none();
            state.error = error;
        });
    }
}
