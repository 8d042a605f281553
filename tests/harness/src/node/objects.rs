//! Makes, reads and waits for API objects.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Claim, Node};
use crate::wait::{PATIENCE, poll};
use crate::{must, wait_for, wait_until};

impl Node {
    /// The status code and body of any request as the admin. A `PATCH` is a JSON merge patch.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> (u16, String) {
        must(self.cluster().api.request(method, path, body))
    }

    /// The object or list at an API path such as `/api/v1/nodes/node1`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        must(self.cluster().api.json("GET", path, None))
    }

    /// Like [`get`](Self::get), but `None` if there is no such object.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        must(self.cluster().api.find(path))
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, merge_patch: Value) -> Value {
        must(self.cluster().api.json("PATCH", path, Some(&merge_patch)))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        must(self.cluster().api.text("DELETE", path, None));
    }

    /// Creates an object of any kind, by default in this test's namespace, and gives it as stored.
    #[track_caller]
    pub fn create(&self, object: impl Into<Value>) -> Value {
        let object = object.into();
        let path = must(self.collection_of(&object));
        must(self.cluster().api.json("POST", &path, Some(&object)))
    }

    fn collection_of(&self, object: &Value) -> Result<String> {
        let version = object["apiVersion"]
            .as_str()
            .context("the object has no apiVersion")?;
        let group = if version == "v1" {
            "/api/v1".to_owned()
        } else {
            format!("/apis/{version}")
        };
        let served = self.cluster().api.json("GET", &group, None)?;
        let mut resources = served["resources"].as_array().into_iter().flatten();
        let (plural, resource) = resources
            .find_map(|resource| {
                let name = resource["name"]
                    .as_str()
                    .filter(|name| !name.contains('/'))?;
                (resource["kind"] == object["kind"]).then_some((name, resource))
            })
            .with_context(|| format!("{version} has no kind {}", object["kind"]))?;
        if resource["namespaced"] == false {
            return Ok(format!("{group}/{plural}"));
        }
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&self.namespace);
        Ok(format!("{group}/namespaces/{namespace}/{plural}"))
    }

    /// `kubectl apply` of YAML or JSON text.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        let file = self.write(&format!("{}.yaml", super::serial()), manifest);
        self.kubectl(["apply", "--filename", &file]);
    }

    /// The newest version that the cluster serves, such as `resource.k8s.io/v1`.
    pub fn resource_api(&self) -> String {
        format!(
            "resource.k8s.io/{}",
            self.cluster().options.resource_version()
        )
    }

    /// Creates a DeviceClass that is named after a driver and selects its devices.
    #[track_caller]
    pub fn create_device_class(&self, driver: &str) -> Value {
        self.create(json!({
            "apiVersion": self.resource_api(),
            "kind": "DeviceClass",
            "metadata": {"name": driver},
            "spec": {"selectors": [{"cel": {"expression": format!("device.driver == '{driver}'")}}]},
        }))
    }

    /// Creates a claim and gives its UID.
    #[track_caller]
    pub fn create_claim(&self, claim: Claim) -> String {
        let claim = self.create(claim.render(&self.resource_api()));
        claim["metadata"]["uid"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    pub fn claim_path(&self, name: &str) -> String {
        format!(
            "/apis/{}/namespaces/{}/resourceclaims/{name}",
            self.resource_api(),
            self.namespace
        )
    }

    #[track_caller]
    pub fn claim(&self, name: &str) -> Value {
        self.get(&self.claim_path(name))
    }

    /// A driver's ResourceSlices, on every node.
    #[track_caller]
    pub fn slices(&self, driver: &str) -> Vec<Value> {
        self.items(&format!(
            "/apis/{}/resourceslices?fieldSelector=spec.driver={driver}",
            self.resource_api()
        ))
    }

    /// The devices in a driver's ResourceSlices.
    #[track_caller]
    pub fn devices(&self, driver: &str) -> Vec<Value> {
        let slices = self.slices(driver);
        slices
            .iter()
            .filter_map(|slice| slice["spec"]["devices"].as_array())
            .flatten()
            .cloned()
            .collect()
    }

    /// Waits until a driver publishes exactly `count` devices, and gives them.
    #[track_caller]
    pub fn wait_devices(&self, driver: &str, count: usize) -> Vec<Value> {
        wait_for(&format!("{driver} publishes {count} devices"), || {
            Some(self.devices(driver)).filter(|devices| devices.len() == count)
        })
    }

    /// This node's Node object.
    #[track_caller]
    pub fn object(&self) -> Value {
        self.get(&format!("/api/v1/nodes/{}", self.name()))
    }

    /// The names in `/var/run/cdi`.
    pub fn cdi_files(&self) -> Vec<String> {
        self.list("/var/run/cdi")
    }

    pub fn pod_path(&self, pod: &str) -> String {
        format!("/api/v1/namespaces/{}/pods/{pod}", self.namespace)
    }

    #[track_caller]
    pub fn pod(&self, pod: &str) -> Option<Value> {
        self.find(&self.pod_path(pod))
    }

    /// `Pending`, `Running`, `Succeeded` or `Failed`; empty if there is no such pod.
    #[track_caller]
    pub fn phase(&self, pod: &str) -> String {
        self.pod(pod).unwrap_or_default()["status"]["phase"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// Fails at once if the pod ends in another phase.
    #[track_caller]
    pub fn wait_phase(&self, pod: &str, wanted: &str) {
        let reached = poll(PATIENCE, &format!("the pod {pod} is {wanted}"), || {
            let phase = self.phase(pod);
            let ended = phase == "Succeeded" || phase == "Failed";
            ensure!(
                phase == wanted || !ended,
                "the pod {pod} is {phase}, not {wanted}"
            );
            Ok((phase == wanted).then_some(()))
        });
        must(
            reached.map_err(|error| anyhow::anyhow!("{error:#}\n{}", self.events(pod).join("\n"))),
        );
    }

    #[track_caller]
    pub fn wait_running(&self, pod: &str) {
        self.wait_phase(pod, "Running");
    }

    /// Asks for a pod's deletion, and does not wait.
    #[track_caller]
    pub fn delete_pod(&self, pod: &str) {
        self.delete(&self.pod_path(pod));
    }

    /// Removes the pod object at once, without the kubelet's consent.
    #[track_caller]
    pub fn force_delete_pod(&self, pod: &str) {
        self.delete(&format!("{}?gracePeriodSeconds=0", self.pod_path(pod)));
    }

    #[track_caller]
    pub fn wait_gone(&self, pod: &str) {
        wait_until(&format!("the pod {pod} is gone"), || {
            self.pod(pod).is_none()
        });
    }

    /// The log of a pod's only container.
    #[track_caller]
    pub fn logs(&self, pod: &str) -> String {
        must(
            self.cluster()
                .api
                .text("GET", &format!("{}/log", self.pod_path(pod)), None),
        )
    }

    /// The output of a shell script that must succeed in a pod's first container.
    #[track_caller]
    pub fn exec(&self, pod: &str, script: &str) -> String {
        self.kubectl(["exec", pod, "--", "sh", "-c", script])
    }

    /// The environment that a running pod's first container was started with.
    #[track_caller]
    pub fn env(&self, pod: &str) -> BTreeMap<String, String> {
        let environment = self.exec(pod, "cat /proc/1/environ");
        let pairs = environment
            .split('\0')
            .filter_map(|pair| pair.split_once('='));
        pairs
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    /// `reason: message` of each event about the objects called `name` in this namespace.
    #[track_caller]
    pub fn events(&self, name: &str) -> Vec<String> {
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name={name}",
            self.namespace
        );
        let text =
            |event: &Value, field: &str| event[field].as_str().unwrap_or_default().to_owned();
        self.items(&path)
            .iter()
            .map(|event| format!("{}: {}", text(event, "reason"), text(event, "message")))
            .collect()
    }

    /// The pod's events that tell of a driver's failed prepare.
    #[track_caller]
    pub fn prepare_failures(&self, pod: &str) -> Vec<String> {
        let mut events = self.events(pod);
        events.retain(|event| event.starts_with("FailedPrepareDynamicResources"));
        // The kubelet may ask for a claim before the API server lets it. No driver is called then.
        events.retain(|event| !event.contains("no relationship found between node"));
        events
    }
}
