//! How one extended resource is registered: by a call to the kubelet, or by its plugin watcher.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use tokio::sync::watch;
use tonic::service::Routes;

use super::offers::Offer;
use super::service::{OPTIONS, PluginService};
use crate::adapters::client::{connect, failure, within};
use crate::adapters::endpoint::EndpointContext;
use crate::adapters::options::hashed_prefix;
use crate::adapters::plugin_folder::KUBELET_SOCKET;
use crate::adapters::proto::device_plugin::RegisterRequest;
use crate::adapters::proto::device_plugin::registration_client::RegistrationClient;
use crate::adapters::proto::registration::PluginInfo;
use crate::adapters::registrar::{Plugin, Session};
use crate::adapters::registration::{DEVICE_PLUGIN, RegistrationService};

const API_VERSION: &str = "v1beta1";
/// The kubelet takes up to ten seconds to dial back before it answers.
const REGISTER_TIME: Duration = Duration::from_secs(30);

pub struct Resource {
    shared: Arc<EndpointContext>,
    name: String,
    offer: watch::Receiver<Arc<Offer>>,
}

impl Resource {
    pub fn new(
        shared: &Arc<EndpointContext>,
        name: &str,
        offer: watch::Receiver<Arc<Offer>>,
    ) -> Self {
        Self {
            shared: shared.clone(),
            name: name.to_owned(),
            offer,
        }
    }

    fn is_watched(&self) -> bool {
        self.shared.options.args.device_plugin_watcher
    }
}

impl Plugin for Resource {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn next_socket(&self) -> Result<PathBuf> {
        self.shared.options.new_plugin_socket(&self.name)
    }

    fn check_peer(&self, socket: &Path) -> Result<()> {
        ensure!(
            !self.shared.options.names_this_host(&self.name, socket),
            "another wasdra process already serves {}: stop it. Two can run side by side only if their --pod-uid differs",
            socket.display()
        );
        Ok(())
    }

    fn socket_prefixes(&self) -> Vec<String> {
        vec![hashed_prefix(&self.name)]
    }

    fn routes(&self, session: &Session) -> Routes {
        let routes = Routes::new(PluginService::server(
            &self.shared,
            &self.name,
            &self.offer,
            session,
        ));
        if !self.is_watched() {
            return routes;
        }
        let info = PluginInfo {
            r#type: DEVICE_PLUGIN.into(),
            name: self.name(),
            endpoint: session.socket.to_string_lossy().into_owned(),
            supported_versions: vec![API_VERSION.into()],
        };
        routes.add_service(RegistrationService::server(&self.shared, info, session))
    }

    fn kubelet_sockets(&self) -> Vec<PathBuf> {
        let mut folders = self.shared.options.device_plugin_folders();
        folders.retain(|_| !self.is_watched());
        (folders.iter().map(|folder| folder.join(KUBELET_SOCKET))).collect()
    }

    fn announce(&self, socket: PathBuf) -> BoxFuture<'_, Result<()>> {
        Box::pin(within(REGISTER_TIME, async move {
            if self.is_watched() {
                return Ok(());
            }
            let kubelet = socket.with_file_name(KUBELET_SOCKET);
            let request = RegisterRequest {
                version: API_VERSION.into(),
                endpoint: socket
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned(),
                resource_name: self.name(),
                options: Some(OPTIONS),
            };
            let mut client = RegistrationClient::new(connect(&kubelet).await?);
            client
                .register(request)
                .await
                .map_err(failure)
                .context("the kubelet refused it")?;
            Ok(())
        }))
    }
}
