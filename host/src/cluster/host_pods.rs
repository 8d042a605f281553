//! Finds the pods in which a host or a fleet runs.

use anyhow::Result;
use serde_json::Value;

use super::{Cluster, Objects, items, text};

/// A pod with an admin socket.
#[derive(Debug, Clone)]
pub struct HostPod {
    pub namespace: String,
    pub name: String,
    pub container: String,
    /// The Node that the pod runs on, or is meant for. A word in angle brackets stands for no Node.
    pub node: String,
    pub is_fleet: bool,
    pub is_terminating: bool,
    /// The value of the container's `--admin-socket`.
    pub admin_socket: Option<String>,
    pub why_not_running: Option<String>,
}

impl Cluster {
    /// The pods with these labels whose arguments show that they serve an admin socket.
    pub async fn host_pods(&self, namespace: Option<&str>, labels: &str) -> Result<Vec<HostPod>> {
        let mut pods = Objects::core("pods").with_labels(labels);
        if let Some(namespace) = namespace {
            pods = pods.in_namespace(namespace);
        }
        self.list_as(&pods, |pod| HostPod::of(&pod)).await
    }
}

impl HostPod {
    fn of(pod: &Value) -> Option<Self> {
        // An evicted pod stays listed beside its replacement.
        if matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed") {
            return None;
        }
        let (container, words) = items(&pod["spec"]["containers"]).iter().find_map(|one| {
            let words = items(&one["command"]).iter().skip(1);
            let words: Vec<_> = words.chain(items(&one["args"])).map(text).collect();
            let has_socket = match words[..] {
                ["run" | "fleet", ..] => true,
                ["publish", ..] => words.contains(&"--allow-faults"),
                _ => false,
            };
            has_socket.then(|| (text(&one["name"]), words))
        })?;
        let admin_socket = words.iter().enumerate().find_map(|(at, word)| match *word {
            "--admin-socket" => words.get(at + 1).copied(),
            word => word.strip_prefix("--admin-socket="),
        });
        Some(Self {
            namespace: text(&pod["metadata"]["namespace"]).into(),
            name: text(&pod["metadata"]["name"]).into(),
            container: container.into(),
            node: match words[0] {
                "publish" => "<publisher>".into(),
                _ => node_of(pod).unwrap_or("<none>").into(),
            },
            is_fleet: words[0] == "fleet",
            is_terminating: !pod["metadata"]["deletionTimestamp"].is_null(),
            admin_socket: admin_socket.map(Into::into),
            why_not_running: why_not_running(pod, container),
        })
    }
}

/// Until a DaemonSet's pod is bound, only its affinity names its node.
fn node_of(pod: &Value) -> Option<&str> {
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let terms = &pod["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"];
    let bound = pod["spec"]["nodeName"].as_str();
    bound.or(terms[0]["matchFields"][0]["values"][0].as_str())
}

fn why_not_running(pod: &Value, container: &str) -> Option<String> {
    let status = &pod["status"];
    let state = (items(&status["containerStatuses"]).iter())
        .find(|one| one["name"] == container)
        .map_or(&Value::Null, |one| &one["state"]);
    if !state["running"].is_null() {
        return None;
    }
    let unmet = (items(&status["conditions"]).iter()).filter(|one| one["status"] == "False");
    let cause = [&state["waiting"], &state["terminated"]]
        .into_iter()
        .chain(unmet)
        .find(|cause| cause["reason"].is_string());
    Some(match cause {
        Some(cause) => format!("{} {}", text(&cause["reason"]), text(&cause["message"]))
            .trim_end()
            .into(),
        None => "its kubelet has not started it".into(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(container: Value, status: Value) -> Option<HostPod> {
        let sidecar = json!({"name": "helper", "args": ["serve"]});
        HostPod::of(&json!({"spec": {"containers": [sidecar, container]}, "status": status}))
    }

    #[test]
    fn only_a_pod_with_an_admin_socket_counts() {
        assert!(pod(json!({"args": ["publish"]}), json!({})).is_none());
        assert!(pod(json!({"args": ["run"]}), json!({"phase": "Failed"})).is_none());
        let publisher = pod(json!({"args": ["publish", "--allow-faults"]}), json!({}));
        assert_eq!(publisher.unwrap().node, "<publisher>");
        let words = ["wasdra", "fleet", "--admin-socket", "/tmp/a"];
        let found = pod(json!({"name": "main", "command": words}), json!({})).unwrap();
        assert!(found.is_fleet && found.container == "main");
        assert_eq!(found.admin_socket.unwrap(), "/tmp/a");
    }
}
