//! The service through which the kubelet's plugin watcher registers a socket.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::endpoint::EndpointContext;
use super::proto::registration::registration_server::{self, RegistrationServer};
use super::proto::registration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
};
use super::registrar::Session;
use crate::calls::Point;
use crate::model::text::one_line;

/// The type that a device plugin registers as.
pub const DEVICE_PLUGIN: &str = "DevicePlugin";

pub struct RegistrationService {
    shared: Arc<EndpointContext>,
    info: PluginInfo,
    session: Session,
}

impl RegistrationService {
    pub fn server(
        shared: &Arc<EndpointContext>,
        info: PluginInfo,
        session: &Session,
    ) -> RegistrationServer<Self> {
        RegistrationServer::new(Self {
            shared: shared.clone(),
            info,
            session: session.clone(),
        })
    }
}

/// Reports a failure when dropped, unless it was cleared. A call can be dropped at any await.
struct FailOnDrop<'a> {
    session: &'a Session,
    why: Option<String>,
}

impl Drop for FailOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(why) = &self.why {
            self.session.failed(why);
        }
    }
}

#[tonic::async_trait]
impl registration_server::Registration for RegistrationService {
    async fn get_info(
        &self,
        request: Request<InfoRequest>,
    ) -> Result<Response<PluginInfo>, Status> {
        let info = async { Ok(self.info.clone()) };
        let call = (Point::GetInfo, "GetInfo");
        let answer = self.shared.call(call, request.get_ref(), vec![], info);
        answer.await.map(Response::new)
    }

    /// The kubelet repeats a failed `GetInfo` by itself, but from here on only a new socket is
    /// sure to make it try again.
    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        let status = request.into_inner();
        let mut failure = FailOnDrop {
            session: &self.session,
            why: Some("the kubelet gave up on NotifyRegistrationStatus".into()),
        };
        let call = (Point::NotifyRegistration, "NotifyRegistrationStatus");
        let noted = async { Ok(RegistrationStatusResponse {}) };
        let answer = self.shared.call(call, &status, vec![], noted).await;
        failure.why = match &answer {
            _ if !status.plugin_registered => Some(format!(
                "the kubelet refused it: {}",
                one_line(&status.error)
            )),
            Err(error) => Some(format!(
                "NotifyRegistrationStatus failed: {}",
                error.message()
            )),
            Ok(_) => None,
        };
        // A device plugin is of use only once the kubelet reads its list, which it reports itself.
        if failure.why.is_none() && self.info.r#type != DEVICE_PLUGIN {
            self.session.registered();
        }
        answer.map(Response::new)
    }
}
