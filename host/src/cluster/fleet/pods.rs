//! The pods that are bound to nodes, as far as a kubelet's part of DRA needs them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde_json::Value;
use tokio::sync::watch;

use super::reflector::Store;
use crate::cluster::{items, text};
use crate::os::sync::lock;

/// The annotation that says how long a pod runs before it succeeds.
pub const RUN_FOR: &str = "wasdra.local/run-for";

/// A node's pods, by UID.
pub type PodsOfNode = BTreeMap<String, Arc<BoundPod>>;

pub struct BoundPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: String,
    pub version: u128,
    pub is_deleted: bool,
    pub run_for: Option<String>,
    /// The names of its ResourceClaims. `None` stands for one that is not yet made from its template.
    pub claims: Vec<Option<String>>,
    /// The init containers come first.
    pub containers: Vec<PodContainer>,
    pub phase: String,
    pub is_ready: bool,
    pub has_closed_gate: bool,
    pub start_time: Option<SystemTime>,
    pub running_since: Option<SystemTime>,
}

pub struct PodContainer {
    pub name: String,
    pub(super) image: String,
    pub(super) kind: ContainerKind,
    pub uses: Vec<ClaimUse>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContainerKind {
    Init,
    Sidecar,
    Regular,
}

/// A container's use of a claim.
pub struct ClaimUse {
    /// The name of the ResourceClaim.
    pub claim: String,
    /// Empty for all of the claim's requests.
    pub request: String,
    /// Its name in the container's status. The claim behind an extended resource has none.
    pub status_name: Option<String>,
}

impl BoundPod {
    pub fn has_ended(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn read(pod: &Value) -> Self {
        let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let holds = |kind: &str| {
            let conditions = items(&status["conditions"]);
            (conditions.iter()).any(|found| found["type"] == kind && found["status"] == "True")
        };
        let mut claims: Vec<_> = (items(&spec["resourceClaims"]).iter())
            .filter_map(|entry| claim_name(pod, entry))
            .collect();
        let extended = status["extendedResourceClaimStatus"]["resourceClaimName"].as_str();
        claims.extend(extended.map(|name| Some(name.to_owned())));
        let init = items(&spec["initContainers"]).iter().map(|container| {
            let kind = match text(&container["restartPolicy"]) {
                "Always" => ContainerKind::Sidecar,
                _ => ContainerKind::Init,
            };
            PodContainer::read(pod, container, kind)
        });
        let regular = (items(&spec["containers"]).iter())
            .map(|container| PodContainer::read(pod, container, ContainerKind::Regular));
        Self {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            node: text(&spec["nodeName"]).into(),
            version: text(&metadata["resourceVersion"]).parse().unwrap_or(0),
            is_deleted: !metadata["deletionTimestamp"].is_null(),
            run_for: metadata["annotations"][RUN_FOR].as_str().map(Into::into),
            claims,
            containers: init.chain(regular).collect(),
            phase: text(&status["phase"]).into(),
            is_ready: holds("Ready"),
            has_closed_gate: (items(&spec["readinessGates"]).iter())
                .any(|gate| !holds(text(&gate["conditionType"]))),
            start_time: time(&status["startTime"]),
            running_since: time(&status["containerStatuses"][0]["state"]["running"]["startedAt"]),
        }
    }
}

impl PodContainer {
    fn read(pod: &Value, container: &Value, kind: ContainerKind) -> Self {
        let named = items(&container["resources"]["claims"])
            .iter()
            .filter_map(|used| {
                let (name, request) = (text(&used["name"]), text(&used["request"]));
                let entry = named(&pod["spec"]["resourceClaims"], name)?;
                Some(ClaimUse {
                    claim: claim_name(pod, entry)??,
                    request: request.into(),
                    status_name: Some(match request {
                        "" => format!("claim:{name}"),
                        _ => format!("claim:{name}/{request}"),
                    }),
                })
            });
        let extended = &pod["status"]["extendedResourceClaimStatus"];
        let mapped = (items(&extended["requestMappings"]).iter())
            .filter(|mapping| mapping["containerName"] == container["name"])
            .map(|mapping| ClaimUse {
                claim: text(&extended["resourceClaimName"]).into(),
                request: text(&mapping["requestName"]).into(),
                status_name: None,
            });
        Self {
            name: text(&container["name"]).into(),
            image: text(&container["image"]).into(),
            kind,
            uses: named.chain(mapped).collect(),
        }
    }
}

/// The claim for an entry of `spec.resourceClaims`. It is `None` if the entry needs no claim, and
/// `Some(None)` while the claim is not yet made.
fn claim_name(pod: &Value, entry: &Value) -> Option<Option<String>> {
    let source = match entry["resourceClaimName"].is_null() {
        true => named(
            &pod["status"]["resourceClaimStatuses"],
            text(&entry["name"]),
        ),
        false => Some(entry),
    };
    match source {
        Some(source) => Some(Some(source["resourceClaimName"].as_str()?.to_owned())),
        None => Some(None),
    }
}

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    items(list).iter().find(|entry| entry["name"] == name)
}

fn time(stamp: &Value) -> Option<SystemTime> {
    humantime::parse_rfc3339(stamp.as_str()?).ok()
}

/// It holds the pods of all nodes, since a pod may be seen before its node joins the fleet.
#[derive(Default)]
pub struct PodCache(Mutex<HashMap<String, watch::Sender<PodsOfNode>>>);

impl PodCache {
    pub fn follow(&self, node: &str) -> watch::Receiver<PodsOfNode> {
        let mut nodes = lock(&self.0);
        nodes.retain(|_, pods| is_used(pods));
        nodes.entry(node.to_owned()).or_default().subscribe()
    }
}

fn is_used(pods: &watch::Sender<PodsOfNode>) -> bool {
    !pods.is_closed() || !pods.borrow().is_empty()
}

impl Store for PodCache {
    type Item = BoundPod;

    fn item(pod: &Value) -> Result<BoundPod, serde_json::Error> {
        Ok(BoundPod::read(pod))
    }

    fn replace(&self, pods: Vec<BoundPod>) {
        let mut listed = HashMap::<_, PodsOfNode>::new();
        for pod in pods {
            let of_node = listed.entry(pod.node.clone()).or_default();
            of_node.insert(pod.uid.clone(), Arc::new(pod));
        }
        let mut nodes = lock(&self.0);
        nodes.retain(|node, pods| {
            pods.send_replace(listed.remove(node).unwrap_or_default());
            is_used(pods)
        });
        nodes.extend((listed.into_iter()).map(|(node, pods)| (node, watch::Sender::new(pods))));
    }

    fn apply(&self, pod: BoundPod, is_deleted: bool, _: Value) {
        let (mut nodes, node) = (lock(&self.0), pod.node.clone());
        let pods = nodes.entry(node.clone()).or_default();
        pods.send_modify(|pods| match is_deleted {
            true => drop(pods.remove(&pod.uid)),
            false => drop(pods.insert(pod.uid.clone(), Arc::new(pod))),
        });
        if !is_used(pods) {
            nodes.remove(&node);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_come_by_name_from_templates_and_for_extended_resources() {
        let from_template = |name| json!({"name": name, "resourceClaimTemplateName": "t"});
        let pod = BoundPod::read(&json!({
            "spec": {
                "resourceClaims": [
                    {"name": "a", "resourceClaimName": "shared"},
                    from_template("made"), from_template("needless"), from_template("late"),
                ],
                "containers": [{"name": "main", "resources": {"claims": [
                    {"name": "made", "request": "gpu"}, {"name": "needless"},
                ]}}],
            },
            "status": {
                "resourceClaimStatuses": [
                    {"name": "made", "resourceClaimName": "p-made-x"}, {"name": "needless"},
                ],
                "extendedResourceClaimStatus": {"resourceClaimName": "p-ext", "requestMappings": [
                    {"containerName": "main", "requestName": "r0"},
                    {"containerName": "other", "requestName": "r1"},
                ]},
            },
        }));
        let claims: Vec<_> = pod.claims.iter().map(Option::as_deref).collect();
        assert_eq!(
            claims,
            [Some("shared"), Some("p-made-x"), None, Some("p-ext")]
        );
        let uses: Vec<_> = (pod.containers[0].uses.iter())
            .map(|used| (&*used.claim, &*used.request, used.status_name.as_deref()))
            .collect();
        assert_eq!(
            uses,
            [
                ("p-made-x", "gpu", Some("claim:made/gpu")),
                ("p-ext", "r0", None)
            ]
        );
    }
}
