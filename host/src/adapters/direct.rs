//! A DRA driver with no sockets, which a fleet's simulated kubelet calls within the process.
//!
//! The calls are those of a real kubelet, and pass the same journal and fault policy.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Registration;
use super::dra::{error_text, health_of};
use super::endpoint::{EndpointContext, KUBELET_DEADLINE, call_failure};
use crate::calls::{ClaimAnswers, Point};
use crate::model::{AnsweredDevice, ClaimRef, DeviceId, Health};
use crate::os::backoff::Backoff;
use crate::os::sync::lock;
use crate::os::tasks::{self, Task};

const GET_INFO_DEADLINE: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How long the kubelet waits before it opens the health stream again.
const HEALTH_RETRY: Duration = Duration::from_secs(5);

pub struct DirectPlugin {
    link: Arc<Link>,
    task: Mutex<Option<Task>>,
}

struct Link {
    shared: Arc<EndpointContext>,
    state: Mutex<State>,
    health_changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    registration: Registration,
    reports_health: bool,
}

impl DirectPlugin {
    /// Begins to register. `health_changed` is told whenever [`Self::health`] may have changed.
    pub(super) fn start(shared: &Arc<EndpointContext>, health_changed: watch::Sender<()>) -> Self {
        let link = Link {
            shared: shared.clone(),
            state: Mutex::default(),
            health_changed,
        };
        let plugin = Self {
            link: Arc::new(link),
            task: Mutex::default(),
        };
        plugin.reregister();
        plugin
    }

    pub fn registration(&self) -> Registration {
        lock(&self.link.state).registration.clone()
    }

    pub(super) fn reregister(&self) {
        self.stop();
        *lock(&self.task) = Some(tasks::spawn("registration", self.link.clone().run()));
    }

    pub(super) fn stop(&self) {
        lock(&self.task).take();
        *lock(&self.link.state) = State::default();
        self.link.health_changed.send_replace(());
    }

    /// What the health stream last said of the device, with its message.
    pub fn health(&self, device: &DeviceId) -> (Health, String) {
        let inventory = self.link.shared.gate.inventory().borrow().clone();
        let found = health_of(&inventory).find(|(id, ..)| id == device);
        match found.filter(|_| lock(&self.link.state).reports_health) {
            Some((_, health, message)) => (health, message),
            None => (Health::Unknown, String::new()),
        }
    }

    pub async fn prepare(&self, claims: Vec<ClaimRef>) -> ClaimAnswers<Vec<AnsweredDevice>> {
        let (gate, deadline) = (&self.link.shared.gate, Instant::now() + KUBELET_DEADLINE);
        self.call(gate.prepare("NodePrepareResources", claims, deadline))
            .await
    }

    pub async fn unprepare(&self, claims: Vec<ClaimRef>) -> ClaimAnswers<()> {
        let (gate, deadline) = (&self.link.shared.gate, Instant::now() + KUBELET_DEADLINE);
        self.call(gate.unprepare("NodeUnprepareResources", claims, deadline))
            .await
    }

    /// Errors read as they do after they have passed gRPC.
    async fn call<T>(&self, call: impl Future<Output = ClaimAnswers<T>>) -> ClaimAnswers<T> {
        let _in_flight = self.link.shared.calls.token();
        let answers = (timeout(KUBELET_DEADLINE, call).await)
            .map_err(|_| rpc_error("DeadlineExceeded", "context deadline exceeded"))?
            .map_err(|error| rpc_error("Unknown", call_failure(error).message()))?;
        let reworded = answers.into_iter().map(|(uid, result)| {
            let error = error_text(&result);
            (uid, result.map_err(|_| error))
        });
        Ok(reworded.collect())
    }
}

fn rpc_error(code: &str, message: &str) -> String {
    format!("rpc error: code = {code} desc = {message}")
}

impl Link {
    async fn run(self: Arc<Self>) {
        let mut backoff = Backoff::new(GET_INFO_DEADLINE, LONGEST_RETRY);
        while let Err(error) = Box::pin(self.register()).await {
            lock(&self.state).registration.error = Some(error);
            sleep(backoff.next_wait()).await;
        }
        lock(&self.state).registration = Registration {
            registered: true,
            ..Registration::default()
        };
        let watch_health = || Box::pin(self.call(Point::WatchHealth, "NodeWatchResources"));
        while watch_health().await.is_err() {
            sleep(HEALTH_RETRY).await;
        }
        lock(&self.state).reports_health = true;
        let mut inventory = self.shared.gate.inventory();
        inventory.mark_changed();
        while inventory.changed().await.is_ok() {
            self.health_changed.send_replace(());
        }
    }

    async fn register(&self) -> Result<(), String> {
        let info = timeout(GET_INFO_DEADLINE, self.call(Point::GetInfo, "GetInfo")).await;
        info.map_err(|_| "the kubelet gave up on GetInfo")??;
        self.call(Point::NotifyRegistration, "NotifyRegistrationStatus")
            .await
    }

    async fn call(&self, point: Point, method: &'static str) -> Result<(), String> {
        let request = json!({});
        let call = self
            .shared
            .call((point, method), &request, Vec::new(), async { Ok(()) });
        (call.await).map_err(|status| format!("{method} failed: {}", status.message()))
    }
}
