//! Which version of `resource.k8s.io` the server speaks, and how old the server is.

use http::Method;
use serde_json::Value;

use super::api::ApiError;
use super::{Cluster, items, text};

const GROUP: &str = "/apis/resource.k8s.io";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ApiVersion {
    V1,
    V1Beta2,
    V1Beta1,
}

impl ApiVersion {
    const BEST_FIRST: [Self; 3] = [Self::V1, Self::V1Beta2, Self::V1Beta1];

    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::V1Beta2 => "v1beta2",
            Self::V1Beta1 => "v1beta1",
        }
    }

    /// The full path of `rest`, which lies below the group and version.
    pub fn path(self, rest: &str) -> String {
        format!("{GROUP}/{}/{rest}", self.name())
    }

    /// The minor version of the Kubernetes that first served it.
    fn since(self) -> u32 {
        match self {
            Self::V1 => 34,
            Self::V1Beta2 => 33,
            Self::V1Beta1 => 32,
        }
    }
}

/// The versions that API discovery found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServerVersions {
    pub version: ApiVersion,
    /// 34 for Kubernetes 1.34.
    pub minor: u32,
}

impl Cluster {
    /// Asks the server on first use, and remembers the answer.
    pub(super) async fn served(&self) -> Result<ServerVersions, ApiError> {
        let mut known = self.served.lock().await;
        match *known {
            Some(served) => Ok(served),
            None => Ok(*known.insert(self.discover().await?)),
        }
    }

    /// Fails unless the server answers, and has the API of DRA.
    pub async fn check_serves_dra(&self) -> anyhow::Result<()> {
        Ok(super::api::with_retries(|| self.served()).await.map(drop)?)
    }

    /// Asks again, since the server may have been upgraded. Claims are fetched meanwhile.
    pub(super) async fn rediscover(&self) -> Result<ServerVersions, ApiError> {
        let served = self.discover().await?;
        *self.served.lock().await = Some(served);
        Ok(served)
    }

    /// A request below `resource.k8s.io/<version>/`. If that version has gone, the next request
    /// looks for another.
    pub(super) async fn resource_request(
        &self,
        method: Method,
        rest: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        let path = self.served().await?.version.path(rest);
        let result = self.request(method, &path, body).await;
        if matches!(result, Err(ApiError::NotServed(_))) {
            *self.served.lock().await = None;
        }
        result
    }

    async fn discover(&self) -> Result<ServerVersions, ApiError> {
        let group = match self.get(GROUP).await {
            Err(error) if error.code() == Some(404) => Value::Null,
            other => other?,
        };
        let offered = items(&group["versions"]);
        let version = ApiVersion::BEST_FIRST
            .into_iter()
            .find(|version| offered.iter().any(|o| o["version"] == version.name()))
            .ok_or_else(|| {
                ApiError::NotServed(
                    "resource.k8s.io v1, v1beta2 or v1beta1. DRA needs Kubernetes 1.34, or 1.32 \
                     with the feature gate DynamicResourceAllocation and \
                     --runtime-config=resource.k8s.io/v1beta1=true"
                        .into(),
                )
            })?;
        let minor = match self.get("/version").await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => None,
            other => minor_version(&other?),
        };
        Ok(ServerVersions {
            version,
            minor: minor.unwrap_or(version.since()),
        })
    }
}

/// Managed clusters write `34+`.
pub(super) fn minor_version(info: &Value) -> Option<u32> {
    text(&info["minor"]).trim_end_matches('+').parse().ok()
}
