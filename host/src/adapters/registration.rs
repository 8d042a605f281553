//! The service through which the kubelet's plugin watcher registers a socket.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::endpoint::Shared;
use super::proto::registration::registration_server::{self, RegistrationServer};
use super::proto::registration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
};
use super::registrar::{Outcome, Session};
use crate::calls::Point;
use crate::model::text::one_line;

pub struct RegistrationService {
    shared: Arc<Shared>,
    info: PluginInfo,
    session: Session,
}

impl RegistrationService {
    pub fn server(
        shared: &Arc<Shared>,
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

/// Reports a failure unless it is told otherwise, since a call can be dropped at any await.
struct Verdict<'a> {
    session: &'a Session,
    outcome: Outcome,
}

impl Drop for Verdict<'_> {
    fn drop(&mut self) {
        self.session.report(self.outcome.clone());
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
        let mut verdict = Verdict {
            session: &self.session,
            outcome: Outcome::Failed("the kubelet gave up on NotifyRegistrationStatus".into()),
        };
        let call = (Point::NotifyRegistration, "NotifyRegistrationStatus");
        let noted = async { Ok(RegistrationStatusResponse {}) };
        let answer = self.shared.call(call, &status, vec![], noted).await;
        verdict.outcome = match &answer {
            _ if !status.plugin_registered => Outcome::Failed(format!(
                "the kubelet refused it: {}",
                one_line(&status.error)
            )),
            Err(error) => Outcome::Failed(format!(
                "NotifyRegistrationStatus failed: {}",
                error.message()
            )),
            Ok(_) => Outcome::Accepted,
        };
        answer.map(Response::new)
    }
}
