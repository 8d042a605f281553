//! One request to the API server, and what its failure means.

use std::time::Duration;

use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{Cluster, text};
use crate::model::text::{clipped, one_line};
use crate::os::backoff::Backoff;

pub const NODES: &str = "/api/v1/nodes/";
const JSON: &str = "application/json";
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long retries may go on. It leaves a prepare half of the kubelet's 45 seconds.
const RETRY_TIME: Duration = Duration::from_secs(22);
const MAX_RETRIES: u32 = 5;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 128 << 20;
const USER_AGENT: &str = concat!("wasdra/", env!("CARGO_PKG_VERSION"));

/// The media types of a request's answer and of its body.
#[derive(Clone, Copy)]
pub(super) struct Media {
    accept: &'static str,
    content_type: &'static str,
}

impl Media {
    /// Whole objects, even for Nodes.
    pub const WHOLE: Self = Self {
        accept: JSON,
        content_type: JSON,
    };
    /// A patch that merges lists, such as conditions, by their keys.
    pub const STRATEGIC: Self = Self {
        accept: ONLY_METADATA,
        content_type: "application/strategic-merge-patch+json",
    };
    /// A server-side apply.
    pub const APPLY: Self = Self {
        accept: ONLY_METADATA,
        content_type: "application/apply-patch+yaml",
    };

    fn usual(method: &Method, path: &str) -> Self {
        Self {
            // A Node's status is large, and the host never reads it.
            accept: match path.starts_with(NODES.trim_end_matches('/')) {
                true => ONLY_METADATA,
                false => JSON,
            },
            content_type: match *method {
                Method::PATCH => "application/merge-patch+json",
                _ => JSON,
            },
        }
    }
}

/// Why a request failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ApiError {
    #[error("no answer from the API server: {0}")]
    NoAnswer(String),
    /// A 404 that names the object: it definitely does not exist.
    #[error("{0}")]
    NotFound(String),
    /// Any other 404: the path is unknown, which says nothing about the object.
    #[error("the API server does not serve {0}")]
    NotServed(String),
    #[error("the API server answered {code}: {message}")]
    Refused {
        code: u16,
        message: String,
        retry_after: Option<Duration>,
    },
}

impl ApiError {
    pub fn no_answer(error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        Self::NoAnswer(error.root_cause().to_string())
    }

    /// Reads a Status object, from a response or a watch.
    pub fn from_status(code: u16, status: &Value) -> Self {
        let message = one_line(&clipped(text(&status["message"]), 2000));
        if code == 404 && !text(&status["details"]["name"]).is_empty() {
            return Self::NotFound(message);
        }
        Self::Refused {
            code,
            message,
            retry_after: None,
        }
    }

    /// Reads the object of a watch's `ERROR` event.
    pub fn from_watch(status: &Value) -> Self {
        let code = status["code"]
            .as_u64()
            .and_then(|code| code.try_into().ok());
        Self::from_status(code.unwrap_or(500), status)
    }

    /// Says, as an expired watch does, that only a new list can tell what there is.
    pub fn missed_events() -> Self {
        Self::Refused {
            code: 410,
            message: "the watch has missed events".into(),
            retry_after: None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::NoAnswer(_) => None,
            Self::NotFound(_) | Self::NotServed(_) => Some(404),
            Self::Refused { code, .. } => Some(*code),
        }
    }

    /// How long the server asked us to wait before the next request.
    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Refused { retry_after, .. } => retry_after.unwrap_or_default(),
            _ => Duration::ZERO,
        }
    }

    fn is_transient(&self) -> bool {
        matches!(self, Self::NotServed(_)) || matches!(self.code(), None | Some(429 | 500..))
    }
}

impl Cluster {
    pub(super) async fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.request(Method::GET, path, None).await
    }

    pub(super) async fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.exchange(Media::usual(&Method::GET, path), Method::GET, path, None)
            .await
    }

    /// Sends one request and reads its whole answer.
    pub(super) async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        self.request_as(Media::usual(&method, path), method, path, body)
            .await
    }

    pub(super) async fn request_as(
        &self,
        media: Media,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        self.exchange(media, method, path, body).await
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        media: Media,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ApiError> {
        let exchange = || async {
            let response = self.open_as(media, method.clone(), path, body).await?;
            serde_json::from_slice(&read(response.into_body()).await?).map_err(ApiError::no_answer)
        };
        // Boxed, or else each idle task that makes a request now and then would keep room for one.
        let send = || Box::pin(within(REQUEST_TIMEOUT, exchange()));
        match &self.pacer {
            Some(pacer) => pacer.pace(send).await,
            None => send().await,
        }
    }

    /// Sends one request and gives its successful answer unread.
    pub(super) async fn open(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Body>, ApiError> {
        self.open_as(Media::usual(&method, path), method, path, body)
            .await
    }

    pub(super) async fn open_as(
        &self,
        media: Media,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Body>, ApiError> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, media.accept)
            .header(header::CONTENT_TYPE, media.content_type)
            .header(header::USER_AGENT, USER_AGENT)
            .body(Body::from(body.into_bytes()))
            .map_err(ApiError::no_answer)?;
        within(REQUEST_TIMEOUT, async {
            let response = self.client.send(request).await;
            let response = response.map_err(ApiError::no_answer)?;
            if response.status().is_success() {
                return Ok(response);
            }
            Err(refusal(path, response).await)
        })
        .await
    }
}

/// Repeats `attempt` for a few seconds while its failure may be transient. The kubelet would wait a
/// minute before it asked again.
pub async fn with_retries<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let deadline = tokio::time::Instant::now() + RETRY_TIME;
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    loop {
        let time_left = || deadline.saturating_duration_since(tokio::time::Instant::now());
        match within(time_left(), attempt()).await {
            Err(error) if error.is_transient() && backoff.failures() < MAX_RETRIES => {
                let wait = backoff.next_wait() + error.retry_after();
                if wait >= time_left() {
                    return Err(error);
                }
                sleep(wait).await;
            }
            result => return result,
        }
    }
}

/// Percent-encodes `text`, so that it stays one segment of a path or one value of a query.
pub fn escaped(text: &str) -> String {
    let dots_only = text.bytes().all(|byte| byte == b'.');
    text.bytes()
        .map(|byte| {
            if byte.is_ascii_alphanumeric() || byte == b'-' || (byte == b'.' && !dots_only) {
                char::from(byte).to_string()
            } else {
                format!("%{byte:02X}")
            }
        })
        .collect()
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let timed_out = |_| Err(ApiError::NoAnswer("the request timed out".into()));
    timeout(limit, work).await.unwrap_or_else(timed_out)
}

async fn read(body: Body) -> Result<bytes::Bytes, ApiError> {
    match Limited::new(body, MAX_ANSWER_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) => Err(ApiError::NoAnswer(error.to_string())),
    }
}

async fn refusal(path: &str, response: Response<Body>) -> ApiError {
    let (head, body) = response.into_parts();
    let body = read(body).await.unwrap_or_default();
    // Proxies and unknown paths answer in plain text.
    let status = serde_json::from_slice(&body).unwrap_or_else(
        |_| serde_json::json!({ "message": String::from_utf8_lossy(body.trim_ascii()) }),
    );
    match ApiError::from_status(head.status.as_u16(), &status) {
        ApiError::Refused { code: 404, .. } => {
            ApiError::NotServed(path.split('?').next().unwrap_or_default().to_owned())
        }
        ApiError::Refused { code, message, .. } => ApiError::Refused {
            code,
            message,
            retry_after: head
                .headers
                .get(header::RETRY_AFTER)
                .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
                .map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER)),
        },
        error => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_path_that_it_is_put_in() {
        assert_eq!(escaped("my-claim.1"), "my-claim.1");
        assert_eq!(escaped("a/b?c=d e"), "a%2Fb%3Fc%3Dd%20e");
        assert_eq!(escaped(".."), "%2E%2E");
    }
}
