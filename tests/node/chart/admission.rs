//! What the API server lets the chart's accounts write. Every write here is a dry run.

use serde_json::{Value, json};
use wasdra_harness::command::CommandExt;
use wasdra_harness::{Node, wait_until};

use super::release::Release;
use super::{RACK, SIM};

struct Account<'a> {
    cluster: &'a Node,
    kubeconfig: String,
}

impl<'a> Account<'a> {
    /// A token such as the kubelet gives to `pod`, or one of no pod.
    fn new(cluster: &'a Node, name: &str, pod: Option<&str>) -> Self {
        let bound = pod.map(|pod| ["--bound-object-kind=Pod", "--bound-object-name", pod]);
        let token = cluster.kubectl(
            ["create", "token", name]
                .into_iter()
                .chain(bound.into_iter().flatten()),
        );
        Self {
            cluster,
            kubeconfig: cluster.kubeconfig_for(&token),
        }
    }

    fn tries(&self, args: &[&str]) -> Result<String, String> {
        let mut kubectl = self.cluster.kubectl_command();
        kubectl
            .args(args)
            .args(["--dry-run=server", "--kubeconfig", &self.kubeconfig]);
        kubectl.read().map_err(|error| error.to_string())
    }

    fn publishes(&self, driver: &str, (field, reach): (&str, Value)) -> Result<String, String> {
        let slice = json!({
            "apiVersion": self.cluster.resource_api(),
            "kind": "ResourceSlice",
            "metadata": {"name": "trial"},
            "spec": {
                "driver": driver,
                "pool": {"name": "trial", "generation": 1, "resourceSliceCount": 1},
                field: reach,
            },
        });
        let file = self.cluster.write("slice.json", slice.to_string());
        self.tries(&["create", "--validate=false", "--filename", &file])
    }
}

#[track_caller]
fn assert_denied(result: Result<String, String>, reason: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(reason), "{error}");
}

pub fn each_account_is_confined(release: &Release, [own, other]: &[Node; 2]) {
    const NOT_OWN: &str = "may write only objects of its own node";
    let on = |node: &Node| ("nodeName", json!(node.name()));
    let everywhere = || ("allNodes", json!(true));

    let pod = Account::new(own, "wasdra", Some(&release.pod(own)));
    pod.publishes(SIM, on(own)).unwrap();
    assert_denied(pod.publishes(SIM, on(other)), NOT_OWN);
    assert_denied(pod.publishes(SIM, everywhere()), NOT_OWN);
    assert_denied(
        pod.publishes("other.example.com", on(own)),
        "only the drivers of its release",
    );
    let others = format!("--field-selector=spec.nodeName={}", other.name());
    assert_denied(pod.tries(&["delete", "resourceslices", &others]), NOT_OWN);

    wait_until("builtin:features labels its Node", || {
        (own.object()["metadata"]["labels"].to_string()).contains("feature.node.kubernetes.io/")
    });
    assert_denied(pod.tries(&["label", "node", &other.name(), "a=b"]), NOT_OWN);
    let cordon = r#"--patch={"spec": {"unschedulable": true}}"#;
    assert_denied(
        pod.tries(&["patch", "node", &own.name(), cordon]),
        "only the labels",
    );

    let podless = Account::new(own, "wasdra", None);
    assert_denied(podless.publishes(SIM, on(own)), "names no node");

    let publisher = Account::new(own, "wasdra-publisher", None);
    publisher.publishes(RACK, everywhere()).unwrap();
    assert_denied(publisher.publishes(RACK, on(own)), "only shared slices");
}
