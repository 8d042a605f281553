//! `NodePrepareResources` and `NodeUnprepareResources`, in both versions.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tonic::{Request, Response, Status};

use crate::adapters::endpoint::{EndpointContext, KUBELET_DEADLINE, call_failure};
use crate::adapters::proto::{dra_v1, dra_v1beta1};
use crate::model::text::clipped;
use crate::model::{AnsweredDevice, ClaimRef};

/// The kubelet puts a claim's error into an Event.
const MAX_ERROR_BYTES: usize = 8192;
/// Room for the longest namespace and name that Kubernetes allows.
const MAX_NAME_BYTES: usize = 320;

#[derive(Clone)]
pub struct ClaimService(pub Arc<EndpointContext>);

impl ClaimService {
    /// The gate logs the failures of all other claims, but a refused claim never reaches it.
    fn log_refusal(&self, verb: &str, claim: &str, cause: &dyn Display) {
        let (driver, claim) = (self.0.gate.name(), clipped(claim, MAX_NAME_BYTES));
        tracing::warn!(%driver, claim, "{verb} failed: {cause}");
    }
}

/// The two versions differ in one field, but share no types.
macro_rules! serve_version {
    ($wire:ident $(, $share_id:ident)?) => {
        impl From<AnsweredDevice> for $wire::Device {
            fn from(answer: AnsweredDevice) -> Self {
                Self {
                    request_names: vec![answer.request],
                    pool_name: answer.device.pool,
                    device_name: answer.device.name,
                    cdi_device_ids: answer.cdi_ids,
                    $($share_id: answer.$share_id,)?
                }
            }
        }

        impl $wire::ClaimList {
            /// The claims that can be passed on, and an error for each whose UID is malformed.
            fn checked<T>(self, service: &ClaimService, verb: &str) -> (Vec<ClaimRef>, Vec<(String, Result<T, String>)>) {
                let (mut claims, mut refused) = (Vec::new(), Vec::new());
                for $wire::Claim { namespace, uid, name } in self.claims {
                    match uid.parse() {
                        Ok(uid) => claims.push(ClaimRef { uid, namespace, name }),
                        Err(error) => {
                            service.log_refusal(verb, &format!("{namespace}/{name}"), &error);
                            refused.push((uid, Err(error.to_string())));
                        }
                    }
                }
                (claims, refused)
            }
        }

        #[tonic::async_trait]
        impl $wire::dra_plugin_server::DraPlugin for ClaimService {
            async fn node_prepare_resources(
                &self,
                request: Request<$wire::ClaimList>,
            ) -> Result<Response<$wire::PrepareAnswers>, Status> {
                let _in_flight = self.0.calls.token();
                let deadline = deadline_of(&request);
                let (claims, refused) = request.into_inner().checked(self, "prepare");
                let results = self.0.gate.prepare("NodePrepareResources", claims, deadline);
                let results = results.await.map_err(call_failure)?;
                let answers = results.into_iter().chain(refused).map(|(uid, result)| {
                    let error = error_text(&result);
                    let devices = result.into_iter().flatten().map(Into::into).collect();
                    (uid, $wire::PrepareAnswer { devices, error })
                });
                Ok(Response::new($wire::PrepareAnswers { claims: answers.collect() }))
            }

            async fn node_unprepare_resources(
                &self,
                request: Request<$wire::ClaimList>,
            ) -> Result<Response<$wire::UnprepareAnswers>, Status> {
                let _in_flight = self.0.calls.token();
                let deadline = deadline_of(&request);
                let (claims, refused) = request.into_inner().checked(self, "unprepare");
                let results = self.0.gate.unprepare("NodeUnprepareResources", claims, deadline);
                let results = results.await.map_err(call_failure)?;
                let answers = results.into_iter().chain(refused).map(|(uid, result)| {
                    (uid, $wire::UnprepareAnswer { error: error_text(&result) })
                });
                Ok(Response::new($wire::UnprepareAnswers { claims: answers.collect() }))
            }
        }
    };
}

serve_version!(dra_v1, share_id);
serve_version!(dra_v1beta1);

/// The kubelet reads an empty error as success, so a failure always gets some text.
pub fn error_text<T>(result: &Result<T, String>) -> String {
    match result {
        Ok(_) => String::new(),
        Err(error) if error.is_empty() => "failed without a message".into(),
        Err(error) => clipped(error, MAX_ERROR_BYTES),
    }
}

/// When the caller will give up.
fn deadline_of<T>(request: &Request<T>) -> Instant {
    let header = request.metadata().get("grpc-timeout");
    let timeout = header.and_then(|value| parse_timeout(value.to_str().ok()?));
    Instant::now() + timeout.unwrap_or(KUBELET_DEADLINE)
}

/// Reads gRPC's form of a time: up to eight digits and a unit.
fn parse_timeout(text: &str) -> Option<Duration> {
    const LONGEST: Duration = Duration::from_secs(24 * 3600);
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit.saturating_mul(number.parse().ok()?).min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_callers_timeout_is_the_deadline() {
        assert_eq!(
            parse_timeout("44999871u"),
            Some(Duration::from_micros(44_999_871))
        );
        assert_eq!(parse_timeout("2M"), Some(Duration::from_secs(120)));
        for bad in ["", "S", "5", "-1S", "1é", "99999999999999999999H"] {
            assert_eq!(parse_timeout(bad), None, "{bad}");
        }

        let mut request = Request::new(());
        assert!(deadline_of(&request) > Instant::now() + Duration::from_secs(3));
        request.set_timeout(Duration::from_secs(3));
        assert!(deadline_of(&request) <= Instant::now() + Duration::from_secs(3));
    }

    #[test]
    fn a_failure_without_words_does_not_read_as_success() {
        assert!(!error_text::<()>(&Err(String::new())).is_empty());
    }
}
