//! The `DevicePlugin` service of one resource.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use futures::stream::{self, BoxStream, StreamExt};
use serde::Serialize;
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use super::allocations::Allocations;
use super::offers::{Offer, Replica};
use super::{edits, pre_start};
use crate::adapters::endpoint::EndpointContext;
use crate::adapters::proto::device_plugin::device_plugin_server::{
    DevicePlugin, DevicePluginServer,
};
use crate::adapters::proto::device_plugin::{self as wire, DeviceIds, Empty};
use crate::adapters::registrar::Session;
use crate::calls::Point;
use crate::model::text::quoted;
use crate::model::{DeviceId, Selection};

pub const OPTIONS: wire::Options = wire::Options {
    pre_start_required: true,
    get_preferred_allocation_available: true,
};

pub struct PluginService {
    shared: Arc<EndpointContext>,
    resource: String,
    offer: watch::Receiver<Arc<Offer>>,
    allocations: Allocations,
    session: Session,
    open_streams: Arc<AtomicUsize>,
}

/// A request as the journal shows it: nothing in the message itself says which resource is meant.
#[derive(Serialize)]
struct RequestForResource<'a, T> {
    resource: &'a str,
    #[serde(flatten)]
    request: &'a T,
}

impl PluginService {
    pub fn server(
        shared: &Arc<EndpointContext>,
        resource: &str,
        offer: &watch::Receiver<Arc<Offer>>,
        session: &Session,
    ) -> DevicePluginServer<Self> {
        DevicePluginServer::new(Self {
            shared: shared.clone(),
            resource: resource.to_owned(),
            offer: offer.clone(),
            allocations: Allocations::of(shared, resource),
            session: session.clone(),
            open_streams: Arc::default(),
        })
    }

    async fn call<T: Serialize>(
        &self,
        call: (Point, &'static str),
        request: &impl Serialize,
        devices: Vec<DeviceId>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Response<T>, Status> {
        let request = RequestForResource {
            resource: &self.resource,
            request,
        };
        self.shared
            .call(call, &request, devices, work)
            .await
            .map(Response::new)
    }

    /// The distinct devices that `ids` name. Unknown IDs are left out.
    fn devices<'a>(&self, ids: impl IntoIterator<Item = &'a String>) -> Vec<DeviceId> {
        let offer = self.offer.borrow();
        distinct_devices(ids.into_iter().filter_map(|id| offer.find(id)))
    }

    fn replicas(&self, ids: &[String]) -> Result<Vec<Replica>> {
        let offer = self.offer.borrow();
        let found = ids.iter().map(|id| {
            let replica = offer.find(id).cloned();
            replica
                .with_context(|| format!("the device {} of {} is gone", quoted(id), self.resource))
        });
        found.collect()
    }

    async fn prefer(&self, choice: &wire::Choice) -> Result<DeviceIds> {
        let required = self.replicas(&choice.must_include_device_ids)?;
        let required: BTreeSet<_> = required.iter().map(|replica| &replica.id).collect();
        let free: BTreeSet<_> = choice.available_device_ids.iter().collect();
        // The kubelet's list is unordered, but the guest expects the order in which it offered them.
        let offer = self.offer.borrow().clone();
        let candidates: Vec<_> = (offer.replicas().iter())
            .filter(|replica| free.contains(&replica.id) || required.contains(&replica.id))
            .collect();
        let count = usize::try_from(choice.allocation_size).unwrap_or(0);
        ensure!(
            (required.len().max(1)..=candidates.len()).contains(&count),
            "cannot choose {} devices of {} with {} available and {} required",
            choice.allocation_size,
            self.resource,
            candidates.len(),
            required.len()
        );
        let selection = Selection {
            group: candidates[0].device.group.clone(),
            available: candidates
                .iter()
                .map(|replica| replica.device.clone())
                .collect(),
            required: (0..)
                .zip(&candidates)
                .filter_map(|(position, replica)| {
                    required.contains(&replica.id).then_some(position)
                })
                .collect(),
            count: choice.allocation_size.unsigned_abs(),
        };
        let positions = self.shared.gate.devices().select(selection).await?;
        let chosen = positions.iter().map(|&position| {
            let replica = candidates.get(position as usize);
            Ok(replica
                .context("the guest chose a device that is not available")?
                .id
                .clone())
        });
        Ok(DeviceIds {
            device_ids: chosen.collect::<Result<_>>()?,
        })
    }

    async fn allocate_container(&self, ids: &[String]) -> Result<wire::ContainerEdits> {
        // The fingerprints are read before the guest runs. If a device changes meanwhile, the record
        // no longer matches it, and `PreStartContainer` refuses the container.
        let replicas = self.replicas(ids)?;
        let allocated = self
            .shared
            .gate
            .claims()
            .allocate(distinct_devices(&replicas))
            .await?;
        let answer = edits::for_container(allocated.edits.clone())?;
        self.allocations.record(replicas, allocated).await?;
        Ok(answer)
    }
}

fn distinct_devices<'a>(replicas: impl IntoIterator<Item = &'a Replica>) -> Vec<DeviceId> {
    let mut seen = BTreeSet::new();
    let devices = replicas.into_iter().map(|replica| &replica.device_id);
    devices.filter(|id| seen.insert(*id)).cloned().collect()
}

/// One `ListAndWatch` call. The kubelet never opens another by itself, so the plugin registers
/// again when the last one ends.
struct ListStream {
    session: Session,
    open_streams: Arc<AtomicUsize>,
    offer: watch::Receiver<Arc<Offer>>,
    sent: Option<wire::DeviceList>,
}

impl ListStream {
    /// The next list that differs from the last. One that is due still goes out before the end.
    async fn next(&mut self) -> Option<wire::DeviceList> {
        loop {
            let list = self.offer.borrow_and_update().list();
            if self.sent.as_ref() != Some(&list) {
                self.sent = Some(list.clone());
                return Some(list);
            }
            tokio::select! {
                biased;
                Ok(()) = self.offer.changed() => {}
                () = self.session.closing.cancelled() => return None,
            }
        }
    }
}

impl Drop for ListStream {
    fn drop(&mut self) {
        if self.open_streams.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.session.failed("the kubelet's ListAndWatch has ended");
        }
    }
}

#[tonic::async_trait]
impl DevicePlugin for PluginService {
    type ListAndWatchStream = BoxStream<'static, Result<wire::DeviceList, Status>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<wire::Options>, Status> {
        let call = (Point::GetOptions, "GetDevicePluginOptions");
        self.call(call, &Empty {}, vec![], async { Ok(OPTIONS) })
            .await
    }

    async fn list_and_watch(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<Self::ListAndWatchStream>, Status> {
        self.open_streams.fetch_add(1, Ordering::Relaxed);
        let list_stream = ListStream {
            session: self.session.clone(),
            open_streams: self.open_streams.clone(),
            offer: self.offer.clone(),
            sent: None,
        };
        let call = (Point::ListAndWatch, "ListAndWatch");
        self.call(call, &Empty {}, vec![], async { Ok(()) }).await?;
        self.session.registered();
        let lists = stream::unfold(list_stream, |mut list_stream| async {
            Some((Ok(list_stream.next().await?), list_stream))
        });
        Ok(Response::new(lists.boxed()))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<wire::PreferenceRequest>,
    ) -> Result<Response<wire::PreferenceResponse>, Status> {
        let choices = &request.get_ref().container_requests;
        let devices = self.devices(
            choices
                .iter()
                .flat_map(|choice| &choice.available_device_ids),
        );
        let work = async {
            let mut container_responses = Vec::new();
            for choice in choices {
                container_responses.push(self.prefer(choice).await?);
            }
            Ok(wire::PreferenceResponse {
                container_responses,
            })
        };
        let call = (Point::PreferredAllocation, "GetPreferredAllocation");
        self.call(call, request.get_ref(), devices, work).await
    }

    async fn allocate(
        &self,
        request: Request<wire::AllocateRequest>,
    ) -> Result<Response<wire::AllocateResponse>, Status> {
        let containers = &request.get_ref().container_requests;
        let devices = self.devices(
            containers
                .iter()
                .flat_map(|container| &container.device_ids),
        );
        let work = async {
            let mut container_responses = Vec::new();
            for container in containers {
                container_responses.push(self.allocate_container(&container.device_ids).await?);
            }
            Ok(wire::AllocateResponse {
                container_responses,
            })
        };
        self.call(
            (Point::Allocate, "Allocate"),
            request.get_ref(),
            devices,
            work,
        )
        .await
    }

    async fn pre_start_container(
        &self,
        request: Request<DeviceIds>,
    ) -> Result<Response<Empty>, Status> {
        let ids = &request.get_ref().device_ids;
        let work = async {
            let offer = self.offer.borrow().clone();
            pre_start::check(&self.shared, &self.resource, &offer, ids).await?;
            Ok(Empty {})
        };
        let call = (Point::PreStart, "PreStartContainer");
        self.call(call, request.get_ref(), self.devices(ids), work)
            .await
    }
}
