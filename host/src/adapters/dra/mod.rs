//! A driver as a DRA plugin: a service socket, and a registration socket that points to it.

mod claims;
mod health;
mod service_socket;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use self::claims::ClaimService;
pub(super) use self::claims::error_text;
use self::health::HealthService;
pub(super) use self::health::health_of;
use self::service_socket::ServiceSocket;
use super::endpoint::EndpointContext;
use super::options::registration_prefixes;
use super::proto::registration::PluginInfo;
use super::proto::{dra_v1, dra_v1beta1, health_v1, health_v1alpha1};
use super::registrar::{Plugin, Registrar, Registration, Session};
use super::registration::RegistrationService;

/// The kubelet notices a removed registration within a second, and until then may still call.
const HANDOVER_TIME: Duration = Duration::from_millis(1500);

pub struct DraPlugin {
    service: ServiceSocket,
    registrar: Registrar,
}

impl DraPlugin {
    pub async fn start(shared: &Arc<EndpointContext>) -> Result<Self> {
        let stopping = CancellationToken::new();
        let (supported_versions, routes) = services(shared, &stopping);
        // The kubelet dials the service as soon as it sees the registration.
        let service = ServiceSocket::bind(shared, routes, stopping).await?;
        let info = PluginInfo {
            r#type: "DRAPlugin".into(),
            name: shared.gate.name().to_string(),
            endpoint: service.path().to_string_lossy().into_owned(),
            supported_versions,
        };
        let entry = RegistryEntry {
            shared: shared.clone(),
            info,
        };
        match Registrar::bind(shared, entry).await {
            Ok(registrar) => Ok(Self { service, registrar }),
            Err(error) => {
                service.stop().await;
                Err(error)
            }
        }
    }

    pub fn registration(&self) -> Registration {
        let mut registration = self.registrar.state();
        registration.sockets.push(self.service.path().to_owned());
        if let Some(error) = self.service.error() {
            (registration.registered, registration.error) = (false, Some(error));
        }
        registration
    }

    pub async fn reregister(&self) -> Result<()> {
        self.registrar.renew().await
    }

    pub async fn stop(&self) {
        self.registrar.stop().await;
        if self.service.may_have_peers().await {
            tokio::time::sleep(HANDOVER_TIME).await;
        }
        self.service.stop().await;
    }
}

/// The names and routes of the services that are switched on. The kubelet uses the first version
/// that it knows.
fn services(shared: &Arc<EndpointContext>, stopping: &CancellationToken) -> (Vec<String>, Routes) {
    use health_v1::dra_resource_health_server::DraResourceHealthServer as HealthV1;
    use health_v1alpha1::dra_resource_health_server::DraResourceHealthServer as HealthV1alpha1;

    let args = &shared.options.args;
    let claims = ClaimService(shared.clone());
    let health = HealthService {
        shared: shared.clone(),
        stopping: stopping.clone(),
    };
    let (mut names, mut routes) = (Vec::new(), Routes::builder());
    if !args.no_dra_v1 {
        names.push("v1.DRAPlugin".into());
        routes.add_service(dra_v1::dra_plugin_server::DraPluginServer::new(
            claims.clone(),
        ));
    }
    if !args.no_dra_v1beta1 {
        names.push("v1beta1.DRAPlugin".into());
        routes.add_service(dra_v1beta1::dra_plugin_server::DraPluginServer::new(claims));
    }
    if !args.no_health_v1 {
        names.push("v1.DRAResourceHealth".into());
        routes.add_service(HealthV1::new(health.clone()));
    }
    if !args.no_health_v1alpha1 {
        names.push("v1alpha1.DRAResourceHealth".into());
        routes.add_service(HealthV1alpha1::new(health));
    }
    (names, routes.routes())
}

/// The driver's entry in `plugins_registry`.
struct RegistryEntry {
    shared: Arc<EndpointContext>,
    info: PluginInfo,
}

impl Plugin for RegistryEntry {
    fn name(&self) -> String {
        self.info.name.clone()
    }

    fn next_socket(&self) -> Result<PathBuf> {
        Ok((self.shared.options).registration_socket(self.shared.gate.name()))
    }

    fn socket_prefixes(&self) -> Vec<String> {
        registration_prefixes(self.shared.gate.name()).into()
    }

    fn routes(&self, session: &Session) -> Routes {
        Routes::new(RegistrationService::server(
            &self.shared,
            self.info.clone(),
            session,
        ))
    }
}
