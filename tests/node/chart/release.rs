//! The images, and a release of the chart as an operator handles it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::{Node, test_guest, wait_for};

const TWO_LINES: &str = "FROM localhost/wasdra:dev\nCOPY *.wasm /guests/\n";
const IMAGE: [&str; 4] = [
    "--set",
    "image.repository=localhost/wasdra",
    "--set",
    "image.tag=dev",
];

/// `localhost/wasdra:dev`, and `localhost/wasdra:extended` with three more guests in it.
pub struct Images(TempDir);

impl Images {
    pub fn build() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("Containerfile"), TWO_LINES).unwrap();
        for guest in ["scratch", "loop", "inquirer"] {
            fs::copy(
                test_guest(guest),
                folder.path().join(format!("{guest}.wasm")),
            )
            .unwrap();
        }
        let mut xtask = cargo();
        xtask.args(["xtask", "image", "--debug"]);
        xtask.arg("--extend").arg(folder.path());
        xtask.arg("--into").arg(folder.path().join("out"));
        xtask.read().unwrap();
        Self(folder)
    }

    pub fn import(self, cluster: &Node) {
        for archive in ["wasdra-image.tar", "wasdra-extended-image.tar"] {
            cluster.import_image(self.0.path().join("out").join(archive));
        }
    }
}

pub struct Release {
    cluster: Node,
}

impl Release {
    pub fn install(cluster: &Node) -> Self {
        Self::install_by(cluster, &IMAGE)
    }

    pub fn install_with(cluster: &Node, values: &Value) -> Self {
        Self::install_by(
            cluster,
            &[
                "--values",
                &cluster.write("values.json", values.to_string()),
            ],
        )
    }

    fn install_by(cluster: &Node, flags: &[&str]) -> Self {
        cluster.helm(["install", "wasdra", "deploy/chart"].iter().chain(flags));
        let release = Self {
            cluster: cluster.clone(),
        };
        release.wait_ready();
        release
    }

    /// Returns before the rollout ends.
    pub fn upgrade(&self, values: &Value) {
        let values = self.cluster.write("values.json", values.to_string());
        (self.cluster).helm(["upgrade", "wasdra", "deploy/chart", "--values", &values]);
    }

    /// `helm upgrade --wait`, which gives up after `timeout`.
    pub fn upgrade_and_wait(&self, values: &Value, timeout: &str) -> anyhow::Result<()> {
        let values = self.cluster.write("values.json", values.to_string());
        let mut helm = self.cluster.command("helm");
        helm.args(["upgrade", "wasdra", "deploy/chart", "--values", &values]);
        helm.args(["--wait", "--timeout", timeout]).read().map(drop)
    }

    /// The names of the release's ConfigMaps.
    pub fn config_maps(&self) -> BTreeSet<String> {
        let path =
            "/api/v1/namespaces/default/configmaps?labelSelector=app.kubernetes.io/component=node";
        let maps = self.cluster.items(path).into_iter();
        maps.filter_map(|map| Some(map["metadata"]["name"].as_str()?.to_owned()))
            .collect()
    }

    pub fn uninstall(&self) {
        self.cluster.helm(["uninstall", "wasdra"]);
    }

    pub fn wait_ready(&self) {
        (self.cluster).kubectl(["rollout", "status", "daemonset/wasdra", "--timeout=6m"]);
    }

    /// The pods of `node` or `publisher`, those that are ending included.
    pub fn pods(&self, component: &str) -> Vec<Value> {
        self.cluster.items(&format!(
            "/api/v1/namespaces/default/pods?labelSelector=app.kubernetes.io/component={component}"
        ))
    }

    /// The name of the DaemonSet's pod on a node.
    pub fn pod(&self, node: &Node) -> String {
        wait_for("the node has one pod of the DaemonSet", || {
            let mut pods = self.pods("node");
            pods.retain(|pod| pod["spec"]["nodeName"] == node.name());
            let [pod] = &pods[..] else { return None };
            pod["metadata"]["name"].as_str().map(str::to_owned)
        })
    }

    /// `kubectl exec -i POD -- wasdra ARGS`.
    pub fn exec(&self, node: &Node, args: &[&str]) -> Command {
        let mut kubectl = self.cluster.kubectl_command();
        kubectl
            .args(["exec", "-i", &self.pod(node), "--", "wasdra"])
            .args(args);
        kubectl
    }

    #[track_caller]
    pub fn wasdra(&self, node: &Node, args: &[&str]) -> String {
        self.exec(node, args).read().unwrap()
    }

    pub fn metrics(&self, node: &Node) -> String {
        let path = format!("{}:8080/proxy/metrics", node.pod_path(&self.pod(node)));
        self.cluster.request("GET", &path, None).1
    }
}
