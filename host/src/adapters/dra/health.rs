//! `NodeWatchResources`, in both versions.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::adapters::endpoint::EndpointContext;
use crate::adapters::proto::{health_v1, health_v1alpha1};
use crate::calls::Point;
use crate::model::text::{clipped, one_line};
use crate::model::{DeviceId, Health, Inventory};

/// The kubelet forgets a device's health after 30 seconds without a report.
const RESEND_PERIOD: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct HealthService {
    pub shared: Arc<EndpointContext>,
    pub stopping: CancellationToken,
}

impl HealthService {
    /// The inventory now, then at each change and when a report is due, until the host stops.
    async fn open(&self) -> Result<impl Stream<Item = Arc<Inventory>> + use<>, Status> {
        let call = (Point::WatchHealth, "NodeWatchResources");
        let request = serde_json::json!({});
        self.shared
            .call(call, &request, vec![], async { Ok(()) })
            .await?;

        let mut inventory = self.shared.gate.inventory();
        inventory.mark_changed();
        let reports = stream::unfold(inventory, |mut inventory| async {
            if let Ok(Err(_closed)) = tokio::time::timeout(RESEND_PERIOD, inventory.changed()).await
            {
                return None;
            }
            let now = inventory.borrow_and_update().clone();
            Some((now, inventory))
        });
        Ok(reports.take_until(self.stopping.clone().cancelled_owned()))
    }
}

pub fn health_of(inventory: &Inventory) -> impl Iterator<Item = (DeviceId, Health, String)> {
    let present = inventory.devices().map(|(id, device)| {
        let message = clipped(&one_line(&device.health_message), MAX_MESSAGE_BYTES);
        (id, device.health, message)
    });
    let missing = inventory.missing.iter();
    present.chain(missing.map(|id| (id.clone(), Health::Unhealthy, "the device is gone".into())))
}

fn unix_seconds() -> i64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_secs().cast_signed()
}

/// The two versions are alike, but share no types.
macro_rules! serve_version {
    ($wire:ident) => {
        impl From<&Inventory> for $wire::HealthReport {
            fn from(inventory: &Inventory) -> Self {
                let now = unix_seconds();
                let devices =
                    health_of(inventory).map(|(id, health, message)| $wire::DeviceHealth {
                        device: Some($wire::DeviceIdentifier {
                            pool_name: id.pool,
                            device_name: id.name,
                        }),
                        health: i32::from(match health {
                            Health::Healthy => $wire::HealthStatus::Healthy,
                            Health::Unhealthy => $wire::HealthStatus::Unhealthy,
                            Health::Unknown => $wire::HealthStatus::Unknown,
                        }),
                        last_updated_time: now,
                        health_check_timeout_seconds: 0,
                        message,
                    });
                Self {
                    devices: devices.collect(),
                }
            }
        }

        #[tonic::async_trait]
        impl $wire::dra_resource_health_server::DraResourceHealth for HealthService {
            type NodeWatchResourcesStream = BoxStream<'static, Result<$wire::HealthReport, Status>>;

            async fn node_watch_resources(
                &self,
                _: Request<$wire::WatchRequest>,
            ) -> Result<Response<Self::NodeWatchResourcesStream>, Status> {
                let reports = self.open().await?.map(|inventory| Ok((&*inventory).into()));
                Ok(Response::new(reports.boxed()))
            }
        }
    };
}

serve_version!(health_v1);
serve_version!(health_v1alpha1);
