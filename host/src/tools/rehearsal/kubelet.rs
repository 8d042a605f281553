//! The rehearsal kubelet: what it knows, and what it can be made to do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use super::{DraClient, PluginClient, device_manager, pod_lister, watcher};
use crate::adapters::client::within;
use crate::adapters::pod_resources::{Pod, Resources};
use crate::adapters::server::Server;
use crate::model::{AnsweredDevice, ClaimRef};

/// How long to wait for a plugin to register. Generous, since a guest may be compiling.
pub(super) const PATIENCE: Duration = Duration::from_secs(90);

/// A socket that the plugin watcher has registered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Registered {
    /// `DRAPlugin` or `DevicePlugin`.
    pub kind: String,
    pub name: String,
    pub socket: PathBuf,
    pub endpoint: PathBuf,
    pub versions: Vec<String>,
}

#[derive(Default)]
pub(super) struct State {
    /// Oldest first.
    pub registered: Vec<Registered>,
    /// The connected device plugins, by resource name.
    pub resources: BTreeMap<String, PluginClient>,
    pub accepted: BTreeMap<String, usize>,
    pub rejections_left: usize,
    pub pods: Vec<Pod>,
    pub allocatable: Resources,
}

/// What the kubelet's parts share.
pub(super) struct Core {
    pub dir: PathBuf,
    pub state: watch::Sender<State>,
    pub stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Core {
    /// Runs `task` until it ends or the kubelet stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Serves `kubelet.sock` in `folder` until the kubelet stops.
    pub async fn serve(&self, folder: &str, routes: Routes) -> Result<()> {
        let socket = self.dir.join(folder).join("kubelet.sock");
        let server = Server::start(
            &socket,
            routes,
            CancellationToken::new(),
            &TaskTracker::new(),
        )
        .await?;
        let stopping = self.stopping.clone();
        self.tasks.spawn(async move {
            stopping.cancelled().await;
            server.close(Duration::ZERO).await;
        });
        Ok(())
    }

    /// Fails while rejections are left to give.
    pub fn admit(&self) -> Result<()> {
        let rejected = self.state.send_if_modified(|state| {
            let rejected = state.rejections_left > 0;
            state.rejections_left -= usize::from(rejected);
            rejected
        });
        ensure!(
            !rejected,
            "the fake kubelet was told to reject this registration"
        );
        Ok(())
    }
}

/// Plays the plugin watcher, the DRA and device managers and the pod-resources socket.
/// Dropping it stops it; a new one on the same folder is a kubelet restart.
pub struct Kubelet {
    core: Arc<Core>,
    _stop_on_drop: DropGuard,
}

impl Kubelet {
    /// Starts in `kubelet_dir`, and finds the plugins that are already there.
    pub async fn start(kubelet_dir: &Path) -> Result<Self> {
        let core = Arc::new(Core {
            dir: kubelet_dir.to_owned(),
            state: watch::Sender::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        let kubelet = Self {
            _stop_on_drop: core.stopping.clone().drop_guard(),
            core,
        };
        pod_lister::start(&kubelet.core).await?;
        device_manager::start(&kubelet.core).await?;
        watcher::start(&kubelet.core)?;
        Ok(kubelet)
    }

    /// Returns once its sockets are gone.
    pub async fn stop(&self) {
        self.core.stopping.cancel();
        self.core.tasks.close();
        self.core.tasks.wait().await;
        self.core
            .state
            .send_modify(|state| *state = State::default());
    }

    /// The sockets that the plugin watcher holds registered, oldest first.
    pub fn registrations(&self) -> Vec<Registered> {
        self.core.state.borrow().registered.clone()
    }

    /// How often this kubelet has accepted a driver or resource of this name, by either route.
    pub fn times_registered(&self, name: &str) -> usize {
        self.core
            .state
            .borrow()
            .accepted
            .get(name)
            .copied()
            .unwrap_or(0)
    }

    /// Refuses the next `count` registrations.
    pub fn reject_registrations(&self, count: usize) {
        self.core
            .state
            .send_modify(|state| state.rejections_left = count);
    }

    /// Sets what the pod-resources socket lists.
    pub fn set_pods(&self, pods: Vec<Pod>) {
        self.core.state.send_modify(|state| state.pods = pods);
    }

    /// Sets what the pod-resources socket calls allocatable.
    pub fn set_allocatable(&self, allocatable: Resources) {
        self.core
            .state
            .send_modify(|state| state.allocatable = allocatable);
    }

    /// Waits for a DRA driver, and connects to the newest of its hosts that answers.
    pub async fn dra(&self, driver: &str) -> Result<DraClient> {
        let connected = async {
            let mut state = self.core.state.subscribe();
            loop {
                let registered = state.borrow_and_update().registered.clone();
                for host in registered.iter().rev() {
                    if host.kind == "DRAPlugin"
                        && host.name == driver
                        && let Ok(client) = DraClient::connect(&host.endpoint, &host.versions).await
                    {
                        return Ok(client);
                    }
                }
                // A service socket can come back without a new registration.
                tokio::time::timeout(Duration::from_millis(100), state.changed())
                    .await
                    .ok();
            }
        };
        within(PATIENCE, connected)
            .await
            .with_context(|| format!("{driver} did not register"))
    }

    /// Prepares one claim. An error of the call and an error for the claim are alike.
    pub async fn prepare(&self, driver: &str, claim: &ClaimRef) -> Result<Vec<AnsweredDevice>> {
        self.dra(driver).await?.prepare_one(claim).await
    }

    /// Unprepares one claim. An error of the call and an error for the claim are alike.
    pub async fn unprepare(&self, driver: &str, claim: &ClaimRef) -> Result<()> {
        self.dra(driver).await?.unprepare_one(claim).await
    }

    /// The device plugins that are connected and have sent their lists, by resource name.
    pub fn resources(&self) -> BTreeMap<String, PluginClient> {
        let mut resources = self.core.state.borrow().resources.clone();
        resources.retain(|_, plugin| plugin.has_listed());
        resources
    }

    /// Waits for the device plugin of a resource, such as `sim.wasdra.local/gpu`, and its first list.
    pub async fn resource(&self, name: &str) -> Result<PluginClient> {
        let listed = async {
            let mut state = self.core.state.subscribe();
            loop {
                if let Some(plugin) = self.resources().remove(name) {
                    return Ok(plugin);
                }
                state
                    .changed()
                    .await
                    .map_err(|_| anyhow!("the kubelet stopped"))?;
            }
        };
        within(PATIENCE, listed)
            .await
            .with_context(|| format!("{name} did not register"))
    }
}
