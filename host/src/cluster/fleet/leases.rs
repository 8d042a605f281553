//! The leases of a fleet's Nodes, and the one that keeps two fleets from having one name.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{FLEET_LABEL, NodeState};
use crate::cluster::api::{ApiError, Media, with_retries};
use crate::cluster::{Cluster, text};
use crate::model::text::one_line;
use crate::observe::problems::Problems;

pub(super) const PATH: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// As a kubelet's.
const NODE_LEASE_SECONDS: u32 = 40;
const RENEWAL: Duration = Duration::from_secs(2);
/// A fleet that has not renewed its lease for so long has crashed.
const EXPIRY: Duration = Duration::from_secs(8);
/// A lease that looks so old has expired, even if the two fleets' clocks differ somewhat.
const SURELY_EXPIRED: Duration = Duration::from_secs(600);

/// The right to be the fleet of one name.
pub struct FleetLease {
    cluster: Cluster,
    path: String,
    uid: String,
}

impl FleetLease {
    /// Fails if a fleet of that name runs. After a crash it waits until the old lease has expired.
    pub async fn acquire(cluster: &Cluster, fleet: &str) -> Result<Self> {
        let name = format!("wasdra-fleet.{fleet}");
        let path = format!("{PATH}/{name}");
        let machine = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let holder = format!("{machine}_{:016x}", fastrand::u64(..));
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": EXPIRY.as_secs(), "renewTime": now()},
        });
        let failed = || format!("cannot take the Lease {name} in kube-node-lease");
        let mut has_waited = false;
        loop {
            let found =
                match with_retries(|| cluster.request(Method::POST, PATH, Some(&lease))).await {
                    Err(error) if error.code() == Some(409) => {
                        with_retries(|| cluster.get(&path)).await
                    }
                    created => created,
                };
            let found = found.with_context(failed)?;
            let (spec, uid) = (&found["spec"], text(&found["metadata"]["uid"]).to_owned());
            if spec["holderIdentity"] == holder {
                let cluster = cluster.clone();
                return Ok(Self { cluster, path, uid });
            }
            let other = one_line(text(&spec["holderIdentity"]));
            ensure!(
                !has_waited,
                "a fleet named {fleet} is running already, as {other}; stop it, or give this one another --name"
            );
            let renewed = humantime::parse_rfc3339(text(&spec["renewTime"])).ok();
            if renewed.is_none_or(|time| time.elapsed().unwrap_or_default() < SURELY_EXPIRED) {
                tracing::info!(
                    holder = other,
                    "waiting to see whether the last fleet of this name has ended"
                );
                sleep(EXPIRY).await;
            }
            has_waited = true;
            let unchanged =
                json!({"preconditions": {"resourceVersion": found["metadata"]["resourceVersion"]}});
            match with_retries(|| cluster.request(Method::DELETE, &path, Some(&unchanged))).await {
                Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                    return Err(error).with_context(failed);
                }
                _ => {}
            }
        }
    }

    /// Renews the lease, and returns only once it is lost.
    pub async fn keep(&self, problems: &Problems) -> anyhow::Error {
        loop {
            sleep(RENEWAL).await;
            let patch = json!({"metadata": {"uid": self.uid}, "spec": {"renewTime": now()}});
            let renew = || {
                self.cluster
                    .request(Method::PATCH, &self.path, Some(&patch))
            };
            match with_retries(renew).await {
                // The server has one of these answers to a UID that is not the object's.
                Err(error)
                    if matches!(error, ApiError::NotFound(_))
                        || matches!(error.code(), Some(409 | 422)) =>
                {
                    return anyhow!(
                        "the fleet's Lease was deleted or taken over, so another fleet may own its Nodes"
                    );
                }
                renewed => {
                    let renewed = renewed.context("cannot renew the fleet's Lease");
                    problems.track("LeaseNotRenewed", "fleet", renewed);
                }
            }
        }
    }

    pub async fn release(&self) -> Result<()> {
        let removed = self.cluster.remove(&self.path, Some(&self.uid)).await;
        removed.context("cannot remove the fleet's Lease")
    }
}

impl Cluster {
    /// Makes or renews the lease of a Node that a fleet made.
    pub async fn renew_node_lease(&self, node: &NodeState) -> Result<()> {
        let (name, Some(fleet)) = (&node.name, node.made_by()) else {
            bail!("no fleet made the Node {}", node.name);
        };
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid});
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "labels": {FLEET_LABEL: fleet}, "ownerReferences": [owner]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": NODE_LEASE_SECONDS, "renewTime": now()},
        });
        let path = format!("{PATH}/{name}?fieldManager=wasdra&force=true");
        with_retries(|| self.request_as(Media::APPLY, Method::PATCH, &path, Some(&lease)))
            .await
            .map(drop)
            .with_context(|| format!("cannot renew the Lease of the Node {name}"))
    }
}

fn now() -> Value {
    humantime::format_rfc3339_micros(SystemTime::now())
        .to_string()
        .into()
}
