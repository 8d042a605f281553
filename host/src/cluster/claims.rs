//! Gets a claim, and cuts it down to one driver's part.

use std::collections::{BTreeSet, HashMap};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::api::{ApiError, escaped, with_retries};
use super::{Cluster, items, text};
use crate::model::{
    Allocation, Claim, ClaimConfig, ClaimRef, ClaimSource, ClaimUid, ConfigSource, DeviceId,
    DeviceStatus, DriverName, FetchError,
};

const CLAIMS_PER_PAGE: usize = 250;

impl ClaimSource for Cluster {
    fn fetch<'a>(
        &'a self,
        driver: &'a DriverName,
        claim: &'a ClaimRef,
    ) -> BoxFuture<'a, Result<Claim, FetchError>> {
        async move {
            if claim.namespace.is_empty() || claim.name.is_empty() {
                return Err(FetchError::Unavailable(
                    "the claim's namespace or name is missing".into(),
                ));
            }
            match self.get_claim(&claim.namespace, &claim.name).await {
                Ok(object) => parse_claim(driver, &claim.uid, &object),
                Err(ApiError::NotFound(_)) => Err(FetchError::Gone),
                Err(error) => Err(unavailable(error)),
            }
        }
        .boxed()
    }

    fn find<'a>(
        &'a self,
        driver: &'a DriverName,
        uids: &'a BTreeSet<ClaimUid>,
    ) -> BoxFuture<'a, Result<HashMap<ClaimUid, Claim>, FetchError>> {
        async move {
            let mut found = HashMap::new();
            let first_page = format!("resourceclaims?limit={CLAIMS_PER_PAGE}");
            let mut path = first_page.clone();
            loop {
                let page = with_retries(|| self.resource_request(Method::GET, &path, None))
                    .await
                    .map_err(unavailable)?;
                if page.get("items").is_none() {
                    return Err(unavailable("the answer is not a list of claims"));
                }
                for object in items(&page["items"]) {
                    let uid = text(&object["metadata"]["uid"])
                        .parse()
                        .ok()
                        .filter(|uid| uids.contains(uid));
                    match uid.map(|uid| parse_claim(driver, &uid, object)) {
                        Some(Ok(claim)) => drop(found.insert(claim.id.uid.clone(), claim)),
                        Some(Err(FetchError::NotAllocated)) | None => {}
                        Some(Err(error)) => return Err(error),
                    }
                }
                match text(&page["metadata"]["continue"]) {
                    "" => return Ok(found),
                    token => path = format!("{first_page}&continue={}", escaped(token)),
                }
            }
        }
        .boxed()
    }

    fn write_status<'a>(
        &'a self,
        driver: &'a DriverName,
        claim: &'a ClaimRef,
        statuses: &'a [DeviceStatus],
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        self.write_device_statuses(driver, claim, statuses).boxed()
    }
}

impl Cluster {
    pub(super) async fn get_claim(&self, namespace: &str, name: &str) -> Result<Value, ApiError> {
        let path = claim_path(namespace, name);
        with_retries(|| self.resource_request(Method::GET, &path, None)).await
    }
}

pub(super) fn claim_path(namespace: &str, name: &str) -> String {
    let (namespace, name) = (escaped(namespace), escaped(name));
    format!("namespaces/{namespace}/resourceclaims/{name}")
}

/// The scheduler's results for all drivers.
pub(super) fn results(claim: &Value) -> &[Value] {
    items(&claim["status"]["allocation"]["devices"]["results"])
}

/// Reads one driver's part of a ResourceClaim. All API versions agree on these fields.
pub fn parse_claim(
    driver: &DriverName,
    uid: &ClaimUid,
    object: &Value,
) -> Result<Claim, FetchError> {
    let metadata = &object["metadata"];
    match metadata["uid"].as_str() {
        None => return Err(unavailable("the answer is not a claim")),
        Some(found) if found != uid.as_str() => return Err(FetchError::Gone),
        Some(_) => {}
    }
    let allocations: Vec<_> = results(object)
        .iter()
        .filter(|result| result["driver"] == driver.as_str())
        .map(allocation)
        .collect();
    if allocations.is_empty() {
        return Err(FetchError::NotAllocated);
    }
    let mut config = items(&object["status"]["allocation"]["devices"]["config"])
        .iter()
        .filter(|entry| entry["opaque"]["driver"] == driver.as_str())
        .map(config)
        .collect::<Result<Vec<_>, _>>()?;
    config.sort_by_key(|entry| entry.source);
    Ok(Claim {
        id: ClaimRef {
            uid: uid.clone(),
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
        },
        labels: optional(&metadata["labels"])?,
        annotations: optional(&metadata["annotations"])?,
        consumers: optional(&object["status"]["reservedFor"])?,
        allocations,
        config,
    })
}

fn allocation(result: &Value) -> Allocation {
    Allocation {
        request: text(&result["request"]).into(),
        device: DeviceId {
            pool: text(&result["pool"]).into(),
            name: text(&result["device"]).into(),
        },
        admin_access: result["adminAccess"] == true,
        share_id: result["shareID"].as_str().map(Into::into),
        result: result.as_object().cloned().unwrap_or_default(),
    }
}

fn config(entry: &Value) -> Result<ClaimConfig, FetchError> {
    Ok(ClaimConfig {
        // A source that is new to us gets the lesser trust.
        source: match text(&entry["source"]) {
            "FromClass" => ConfigSource::Class,
            _ => ConfigSource::Claim,
        },
        requests: optional(&entry["requests"])?,
        parameters: entry["opaque"]["parameters"].clone(),
    })
}

fn optional<T: DeserializeOwned + Default>(value: &Value) -> Result<T, FetchError> {
    Option::deserialize(value)
        .map(Option::unwrap_or_default)
        .map_err(|error| unavailable(format!("the claim is malformed: {error}")))
}

fn unavailable(why: impl ToString) -> FetchError {
    FetchError::Unavailable(why.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(driver: &str, uid: &str) -> Result<Claim, FetchError> {
        let config = |source, driver, mark| json!({"source": source, "opaque": {"driver": driver, "parameters": mark}});
        let object = json!({
            "metadata": {"uid": "u", "namespace": "n", "name": "c"},
            "status": {"allocation": {"devices": {
                "results": [
                    {"driver": "other", "request": "a", "pool": "p", "device": "theirs"},
                    {"driver": "ours", "request": "b", "pool": "p", "device": "d", "future": 1},
                ],
                "config": [
                    config("FromClaim", "ours", 3),
                    config("FromClass", "ours", 1),
                    config("FromClass", "other", 0),
                    config("FromClass", "ours", 2),
                ],
            }}},
        });
        parse_claim(&driver.parse().unwrap(), &uid.parse().unwrap(), &object)
    }

    #[test]
    fn a_driver_gets_only_its_own_results_and_config_with_the_class_first() {
        let claim = parse("ours", "u").unwrap();
        assert_eq!(claim.allocations.len(), 1);
        assert_eq!(claim.allocations[0].result["future"], 1);
        let marks: Vec<_> = claim.config.iter().map(|c| c.parameters.clone()).collect();
        assert_eq!(marks, [1, 2, 3]);
    }

    #[test]
    fn a_namesake_is_gone_and_another_drivers_claim_is_not_allocated() {
        assert!(matches!(parse("ours", "older"), Err(FetchError::Gone)));
        assert!(matches!(parse("third", "u"), Err(FetchError::NotAllocated)));
    }
}
