//! The host as a plugin of the container runtime's Node Resource Interface (NRI). It pins containers
//! to CPUs and moves links into pods, as the ledgers say.
//!
//! It connects only while a driver has CPUs or links to give.

mod connection;
mod cpu_manager;
mod cpus;
mod handlers;
mod links;
mod review;
mod users;
pub mod wire;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::BoxFuture;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use self::connection::{Connection, Event, RuntimeCall};
use self::cpu_manager::CpuManager;
use self::links::PodLinks;
use super::PodResources;
use super::client::within;
use crate::calls::Gate;
use crate::claims::{ContainerRuntime, NodeLedgers};
use crate::guest::Sandbox;
use crate::links::LinkMover;
use crate::model::{CpuSet, RuntimeEdits};
use crate::observe::problems::Problems;
use crate::os::backoff::Backoff;
use crate::os::sync::lock;
use crate::os::tasks::{self, Task};

pub const DEFAULT_SOCKET: &str = "/var/run/nri/nri.sock";

const UNAVAILABLE: &str = "NriUnavailable";
const EVENTS: &[Event] = &[
    Event::RunPodSandbox,
    Event::StopPodSandbox,
    Event::CreateContainer,
    Event::PostStartContainer,
];
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const REGISTRATION_TIME: Duration = Duration::from_secs(30);
/// How long a prepare waits for a runtime that is away.
const WAIT_FOR_RUNTIME: Duration = Duration::from_secs(2);
/// Catches what raises no call: a pod that ended unseen, or a CPU that went offline.
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);
const LONGEST_REVIEW_RETRY: Duration = Duration::from_secs(60);

pub struct NriPlugin {
    socket: PathBuf,
    ledgers: Arc<NodeLedgers>,
    sandbox: Arc<Sandbox>,
    problems: Problems,
    links: PodLinks,
    cpu_manager: CpuManager,
    /// Of the drivers that use NRI.
    gates: Mutex<Vec<Weak<Gate>>>,
    task: Mutex<Option<Task>>,
    /// Why the plugin is not connected, while it is not.
    absence: watch::Sender<Option<String>>,
    /// What the last review found in force. It is locked during a review.
    reviewed: tokio::sync::Mutex<Option<review::Inputs>>,
    is_review_due: AtomicBool,
    wake: Notify,
    cpus_of_damaged: Mutex<CpuSet>,
}

impl NriPlugin {
    /// It does nothing until [`Self::serve`] names a driver.
    pub fn new(
        socket: PathBuf,
        ledgers: Arc<NodeLedgers>,
        sandbox: Arc<Sandbox>,
        mover: Arc<LinkMover>,
        kubelet: PodResources,
        problems: Problems,
    ) -> Arc<Self> {
        Arc::new(Self {
            socket,
            ledgers,
            sandbox,
            links: PodLinks::new(mover, problems.clone()),
            cpu_manager: CpuManager::new(kubelet, problems.clone()),
            problems,
            gates: Mutex::default(),
            task: Mutex::default(),
            absence: watch::Sender::new(Some("it has not answered yet".into())),
            reviewed: Default::default(),
            is_review_due: AtomicBool::new(false),
            wake: Notify::new(),
            cpus_of_damaged: Mutex::default(),
        })
    }

    /// Serves those of these drivers that use NRI, and no others. With none, it disconnects.
    pub fn serve(self: &Arc<Self>, mut gates: Vec<Arc<Gate>>) {
        gates.retain(|gate| gate.claims().needs_nri());
        *lock(&self.gates) = gates.iter().map(Arc::downgrade).collect();
        let mut task = lock(&self.task);
        if gates.is_empty() {
            *task = None;
            self.absence.send_replace(Some("no driver uses it".into()));
            self.cpu_manager.clear_problem();
            for reason in [UNAVAILABLE, review::NOT_APPLIED] {
                self.problems.clear(reason, "");
            }
        } else if task.is_none() {
            self.absence
                .send_replace(Some("it has not answered yet".into()));
            let plugin = self.clone();
            *task = Some(tasks::spawn("NRI", async move {
                tokio::join!(plugin.stay_connected(), plugin.keep_up());
            }));
        }
        self.wake.notify_one();
    }

    /// Whether a driver needs the runtime, and the runtime is away.
    pub fn is_missed(&self) -> bool {
        lock(&self.task).is_some() && self.absence.borrow().is_some()
    }

    async fn stay_connected(&self) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            let Err(error) = self.answer_calls(&mut backoff).await;
            self.absence.send_replace(Some(format!("{error:#}")));
            // The first failure may be a restart of the runtime, and needs no operator.
            if backoff.failures() > 3 {
                self.problems
                    .report_error(UNAVAILABLE, "", &error.context(self.unavailable()));
            }
            sleep(backoff.next_wait()).await;
        }
    }

    /// The runtime makes one call at a time, and closes the connection if one takes too long.
    async fn answer_calls(&self, backoff: &mut Backoff) -> Result<std::convert::Infallible> {
        let mut connection = Connection::open(&self.socket, "wasdra", EVENTS).await?;
        let mut next = within(REGISTRATION_TIME, connection.next()).await?;
        loop {
            let (stream, call) = next;
            let is_first = matches!(call, RuntimeCall::Synchronize(_));
            let answer = tokio::select! {
                answer = self.handle(call) => answer,
                later = connection.next() => {
                    next = later?;
                    continue;
                }
            };
            let has_joined = is_first && answer.is_ok();
            connection.answer(stream, answer).await?;
            if has_joined {
                tracing::info!(socket = %self.socket.display(), "connected to the container runtime");
                backoff.reset();
                self.absence.send_replace(None);
                self.problems.clear(UNAVAILABLE, "");
                // A container may start between the runtime's list and its first call.
                self.ask_for_review();
            }
            next = connection.next().await?;
        }
    }

    async fn keep_up(&self) {
        let (mut backoff, mut next_review) = (
            Backoff::new(UPKEEP_PERIOD, LONGEST_REVIEW_RETRY),
            Instant::now(),
        );
        loop {
            let is_woken = timeout(UPKEEP_PERIOD, self.wake.notified()).await.is_ok();
            if self.absence.borrow().is_none() && (is_woken || Instant::now() >= next_review) {
                match self.review().await {
                    Ok(()) => backoff.reset(),
                    Err(_) => next_review = Instant::now() + backoff.next_wait(),
                }
            }
            let node = self.ledgers.read(&self.sandbox).await;
            if let Some(node) = self
                .problems
                .track("LedgerUnreadable", "NRI", node)
                .filter(|node| node.has_links)
            {
                self.links.settle(&node).await;
            }
        }
    }

    fn unavailable(&self) -> String {
        format!(
            "cannot reach the container runtime's NRI at {} (--nri-socket); enable NRI in the runtime's config, or wait for the runtime to start",
            self.socket.display()
        )
    }
}

impl ContainerRuntime for NriPlugin {
    fn check_ready<'a>(&'a self, edits: &'a RuntimeEdits) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let mut absence = self.absence.subscribe();
            timeout(WAIT_FOR_RUNTIME, absence.wait_for(Option::is_none))
                .await
                .ok();
            if let Some(cause) = absence.borrow().clone() {
                return Err(anyhow!(cause)).context(self.unavailable());
            }
            match edits.cpus.is_empty() {
                true => Ok(()),
                false => self.cpu_manager.check().await,
            }
        })
    }

    fn apply_cpus(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.review())
    }
}
