//! The kubelet's side of the device plugin API.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::kubelet::{Core, PATIENCE};
use crate::adapters::client::{connect, failure, within};
use crate::adapters::proto::device_plugin::device_plugin_client::DevicePluginClient;
use crate::adapters::proto::device_plugin::registration_server::{
    Registration, RegistrationServer,
};
use crate::adapters::proto::device_plugin::{self as wire, DeviceIds, Empty};
use crate::os::folder::Folder;

const FOLDER: &str = "device-plugins";

/// One entry of a plugin's list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PluginDevice {
    pub id: String,
    pub healthy: bool,
    pub numa_nodes: Vec<i64>,
}

/// A connection to the device plugin of one resource.
#[derive(Clone)]
pub struct PluginClient {
    stub: DevicePluginClient<Channel>,
    options: wire::Options,
    list: watch::Receiver<Option<Vec<PluginDevice>>>,
    hang_up: CancellationToken,
}

impl PluginClient {
    /// The last list that the plugin sent on this connection.
    pub fn devices(&self) -> Vec<PluginDevice> {
        self.list.borrow().clone().unwrap_or_default()
    }

    /// The plugin's answer to `GetDevicePluginOptions`.
    pub fn options(&self) -> wire::Options {
        self.options
    }

    /// Ends `ListAndWatch`, as the kubelet does when another plugin of this name leaves.
    pub fn hang_up(&self) {
        self.hang_up.cancel();
    }

    /// `GetPreferredAllocation` for one container.
    pub async fn prefer(
        &self,
        available: &[&str],
        required: &[&str],
        count: i32,
    ) -> Result<Vec<String>> {
        let container_requests = vec![wire::Choice {
            available_device_ids: ids(available).device_ids,
            must_include_device_ids: ids(required).device_ids,
            allocation_size: count,
        }];
        let request = wire::PreferenceRequest { container_requests };
        let answer = answer_of(self.stub.clone().get_preferred_allocation(request)).await?;
        Ok(only(answer.container_responses)?.device_ids)
    }

    /// `Allocate` for one container.
    pub async fn allocate(&self, devices: &[&str]) -> Result<wire::ContainerEdits> {
        let request = wire::AllocateRequest {
            container_requests: vec![ids(devices)],
        };
        only(
            answer_of(self.stub.clone().allocate(request))
                .await?
                .container_responses,
        )
    }

    /// `PreStartContainer`.
    pub async fn pre_start(&self, devices: &[&str]) -> Result<()> {
        answer_of(self.stub.clone().pre_start_container(ids(devices))).await?;
        Ok(())
    }

    pub(super) fn has_listed(&self) -> bool {
        self.list.borrow().is_some()
    }
}

/// The real kubelet would wait for ever.
async fn answer_of<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
    within(PATIENCE, async {
        call.await.map(Response::into_inner).map_err(failure)
    })
    .await
}

fn ids(ids: &[&str]) -> DeviceIds {
    DeviceIds {
        device_ids: ids.iter().map(ToString::to_string).collect(),
    }
}

fn only<T>(mut answers: Vec<T>) -> Result<T> {
    ensure!(
        answers.len() == 1,
        "{} answers came for one container",
        answers.len()
    );
    Ok(answers.remove(0))
}

/// Removes every plugin's socket, as a starting kubelet does, and serves its own.
pub async fn start(core: &Arc<Core>) -> Result<()> {
    let folder = core.dir.join(FOLDER);
    for name in Folder::private(&folder).all_names()? {
        fs::remove_file(folder.join(name)).ok();
    }
    let registration = RegistrationServer::new(RegistrationService(core.clone()));
    core.serve(FOLDER, Routes::new(registration)).await
}

/// Connects to a plugin, and follows its list from then on.
pub async fn attach(core: &Arc<Core>, resource: &str, socket: &Path) -> Result<()> {
    ensure!(
        resource.contains('/'),
        "{resource:?} is not an extended resource"
    );
    let mut stub = DevicePluginClient::new(connect(socket).await?);
    let options = answer_of(stub.get_device_plugin_options(Empty {})).await;
    let (lists, list) = watch::channel(None);
    let plugin = PluginClient {
        stub,
        options: options.context("GetDevicePluginOptions failed")?,
        list,
        hang_up: CancellationToken::new(),
    };
    core.state.send_modify(|state| {
        *state.accepted.entry(resource.to_owned()).or_default() += 1;
        state.resources.insert(resource.to_owned(), plugin.clone());
    });

    let (kubelet, resource) = (core.clone(), resource.to_owned());
    core.spawn(async move {
        let following = follow(&kubelet, plugin.stub, lists);
        plugin.hang_up.run_until_cancelled(following).await;
        // Like the real kubelet, it drops whichever plugin has the name by now.
        kubelet.state.send_modify(|state| {
            if let Some(holder) = state.resources.remove(&resource) {
                holder.hang_up();
            }
        });
    });
    Ok(())
}

async fn follow(
    core: &Core,
    mut stub: DevicePluginClient<Channel>,
    lists: watch::Sender<Option<Vec<PluginDevice>>>,
) -> Result<(), Status> {
    let mut stream = stub.list_and_watch(Empty {}).await?.into_inner();
    while let Some(list) = stream.message().await? {
        let devices = list.devices.into_iter().map(|device| PluginDevice {
            id: device.id,
            healthy: device.health == "Healthy",
            numa_nodes: device
                .topology
                .iter()
                .flat_map(|topology| &topology.nodes)
                .map(|node| node.id)
                .collect(),
        });
        lists.send_replace(Some(devices.collect()));
        // Wakes those who wait for the first list.
        core.state.send_modify(|_| {});
    }
    Ok(())
}

struct RegistrationService(Arc<Core>);

#[tonic::async_trait]
impl Registration for RegistrationService {
    async fn register(
        &self,
        request: Request<wire::RegisterRequest>,
    ) -> Result<Response<Empty>, Status> {
        let request = request.into_inner();
        let attached = async {
            self.0.admit()?;
            ensure!(
                request.version == "v1beta1",
                "unknown version {:?}",
                request.version
            );
            let socket = self.0.dir.join(FOLDER).join(&request.endpoint);
            attach(&self.0, &request.resource_name, &socket).await
        };
        match attached.await {
            Ok(()) => Ok(Response::new(Empty {})),
            Err(error) => Err(Status::unknown(format!("{error:#}"))),
        }
    }
}
