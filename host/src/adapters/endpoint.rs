//! All that one driver shows to the kubelet, from start to shutdown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::device_plugin::DevicePlugins;
use super::dra::DraPlugin;
use super::folder_watch::FolderWatch;
use super::{EndpointOptions, Registration};
use crate::calls::{Call, Gate, Point};
use crate::model::{Api, DeviceId};
use crate::observe::problems::Problems;

/// The kubelet's deadline for prepare and unprepare, and so the longest that a call is worth.
pub(super) const KUBELET_DEADLINE: Duration = Duration::from_secs(45);
/// Time for the last answers to leave. A client that never says a word is not waited for longer.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// What the parts of an endpoint share.
pub(super) struct Shared {
    pub gate: Arc<Gate>,
    pub options: EndpointOptions,
    pub problems: Problems,
    pub folders: FolderWatch,
    pub servers: TaskTracker,
    /// Each call in flight holds one of its tokens.
    pub calls: TaskTracker,
}

impl Shared {
    /// Runs `work` behind the fault policy and the journal.
    pub async fn call<T: Serialize>(
        &self,
        (point, method): (Point, &'static str),
        request: &impl Serialize,
        devices: Vec<DeviceId>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T, Status> {
        let _in_flight = self.calls.token();
        let request = serde_json::to_value(request).unwrap_or_default();
        let call = Call {
            point,
            method,
            request,
            devices,
        };
        let work = async { work.await.map_err(|error| format!("{error:#}")) };
        self.gate.call(call, work).await.map_err(call_failure)
    }
}

/// The kubelet shows the message and ignores the code.
pub(super) fn call_failure(message: String) -> Status {
    // It travels percent-encoded in a header, and clients limit the size of those.
    Status::unknown(crate::model::text::clipped(&message, 2048))
}

enum Plugin {
    Dra(DraPlugin),
    Devices(DevicePlugins),
}

/// A driver's sockets. They stay bound and registered until it is shut down or dropped.
pub struct Endpoint {
    shared: Arc<Shared>,
    plugin: Plugin,
}

impl Endpoint {
    /// Binds the sockets. It fails if another host holds them, but not for want of a kubelet.
    pub async fn serve(
        gate: Arc<Gate>,
        options: &EndpointOptions,
        problems: Problems,
    ) -> Result<Self> {
        let api = gate.driver().api();
        options.check(gate.driver().name(), api)?;
        let shared = Arc::new(Shared {
            problems: problems.of(gate.driver().name()),
            gate,
            options: options.absolute()?,
            folders: FolderWatch::new(),
            servers: TaskTracker::new(),
            calls: TaskTracker::new(),
        });
        let plugin = match api {
            Api::Dra => Plugin::Dra(DraPlugin::start(&shared).await?),
            Api::DevicePlugin => Plugin::Devices(DevicePlugins::start(&shared).await?),
        };
        Ok(Self { shared, plugin })
    }

    /// How the driver stands with the kubelet now.
    pub fn registration(&self) -> Registration {
        match &self.plugin {
            Plugin::Dra(plugin) => plugin.registration(),
            Plugin::Devices(plugins) => plugins.registration(),
        }
    }

    /// Makes the registration sockets anew, so that the kubelet registers the driver again.
    pub async fn reregister(&self) -> Result<()> {
        match &self.plugin {
            Plugin::Dra(plugin) => plugin.reregister().await,
            Plugin::Devices(plugins) => plugins.reregister().await,
        }
    }

    /// Removes the sockets, ends the streams and waits for the calls in flight.
    pub async fn shutdown(&self) {
        match &self.plugin {
            Plugin::Dra(plugin) => plugin.stop().await,
            Plugin::Devices(plugins) => plugins.stop().await,
        }
        let Shared { servers, calls, .. } = &*self.shared;
        servers.close();
        calls.close();
        let drained = async {
            // A call that was already on its way can still begin after the last one has ended.
            loop {
                calls.wait().await;
                if timeout(FLUSH_TIME, servers.wait()).await.is_ok() || calls.is_empty() {
                    return;
                }
            }
        };
        if timeout(KUBELET_DEADLINE, drained).await.is_err() {
            tracing::warn!(calls = calls.len(), "stopped waiting for calls in flight");
        }
    }
}
