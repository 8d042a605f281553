//! One driver's sockets and services for the kubelet, from start to shutdown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::device_plugin::DevicePlugins;
use super::dra::DraPlugin;
use super::{DirectPlugin, EndpointOptions, Registration};
use crate::calls::{Call, Gate, Point};
use crate::model::{Api, DeviceId};
use crate::observe::problems::Problems;

/// The kubelet gives up on a prepare or an unprepare after this long.
pub(super) const KUBELET_DEADLINE: Duration = Duration::from_secs(45);
/// How long removing the sockets may take. On a dead mount it never ends.
const STOP_TIME: Duration = Duration::from_secs(30);
/// How long the last answers get to be sent. An idle client cannot delay shutdown for longer.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// What the parts of an endpoint share.
pub(super) struct EndpointContext {
    pub gate: Arc<Gate>,
    pub options: EndpointOptions,
    pub problems: Problems,
    /// The tasks of the gRPC servers, which end once their last answers are sent.
    pub servers: TaskTracker,
    /// Each call in flight holds one of its tokens.
    pub calls: TaskTracker,
}

impl EndpointContext {
    /// Runs `work` behind the fault policy and the journal.
    pub async fn call<T: Serialize>(
        &self,
        (point, method): (Point, &'static str),
        request: &impl Serialize,
        devices: Vec<DeviceId>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T, Status> {
        let _in_flight = self.calls.token();
        let request =
            serde_json::to_value(request).map_err(|error| Status::internal(error.to_string()))?;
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
    Direct(Arc<DirectPlugin>),
}

/// A driver's sockets. They stay bound and registered until it is shut down or dropped.
pub struct Endpoint {
    shared: Arc<EndpointContext>,
    plugin: Plugin,
}

impl Endpoint {
    /// Binds the sockets. It fails if another host holds them, but not for want of a kubelet.
    pub async fn serve(
        gate: Arc<Gate>,
        options: &EndpointOptions,
        problems: Problems,
    ) -> Result<Self> {
        let api = gate.devices().api();
        options.check(gate.name(), api).await?;
        let shared = Arc::new(EndpointContext {
            problems: problems.of(gate.name()),
            gate,
            options: options.absolute()?,

            servers: TaskTracker::new(),
            calls: TaskTracker::new(),
        });
        let plugin = match api {
            _ if let Some(health_changed) = options.direct.clone() => {
                Plugin::Direct(Arc::new(DirectPlugin::start(&shared, health_changed)))
            }
            Api::Dra => Plugin::Dra(DraPlugin::start(&shared).await?),
            Api::DevicePlugin => Plugin::Devices(DevicePlugins::start(&shared).await?),
        };
        Ok(Self { shared, plugin })
    }

    /// The way in for a simulated kubelet, if that is the kind which this endpoint serves.
    pub fn direct(&self) -> Option<Arc<DirectPlugin>> {
        match &self.plugin {
            Plugin::Direct(plugin) => Some(plugin.clone()),
            _ => None,
        }
    }

    /// Whether the driver is registered with the kubelet now.
    pub fn registration(&self) -> Registration {
        match &self.plugin {
            Plugin::Dra(plugin) => plugin.registration(),
            Plugin::Devices(plugins) => plugins.registration(),
            Plugin::Direct(plugin) => plugin.registration(),
        }
    }

    /// Makes the registration sockets anew, so that the kubelet registers the driver again.
    pub async fn reregister(&self) -> Result<()> {
        match &self.plugin {
            Plugin::Dra(plugin) => plugin.reregister().await,
            Plugin::Devices(plugins) => plugins.reregister().await,
            Plugin::Direct(plugin) => {
                plugin.reregister();
                Ok(())
            }
        }
    }

    /// Removes the sockets, ends the streams and waits for the calls in flight.
    pub async fn shutdown(&self) {
        let stopped = match &self.plugin {
            Plugin::Dra(plugin) => timeout(STOP_TIME, plugin.stop()).await,
            Plugin::Devices(plugins) => timeout(STOP_TIME, plugins.stop()).await,
            Plugin::Direct(plugin) => {
                plugin.stop();
                Ok(())
            }
        };
        if stopped.is_err() {
            tracing::warn!("stopped waiting for the sockets to be removed");
        }
        let EndpointContext { servers, calls, .. } = &*self.shared;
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
