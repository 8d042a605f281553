//! The programs of a cluster, and their command lines.

use std::path::Path;

use super::Options;
use super::namespaces::{SERVICE_RANGE, node_address, node_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Containerd,
    Kubelet,
}

impl Component {
    pub(super) fn program(self) -> &'static str {
        match self {
            Component::Etcd => "etcd",
            Component::ApiServer => "kube-apiserver",
            Component::ControllerManager => "kube-controller-manager",
            Component::Scheduler => "kube-scheduler",
            Component::Containerd => "containerd",
            Component::Kubelet => "kubelet",
        }
    }

    /// The node that runs the instance which `node` uses. The control plane is on the first.
    pub(super) fn home(self, node: usize) -> usize {
        if matches!(self, Component::Containerd | Component::Kubelet) {
            node
        } else {
            0
        }
    }

    pub(super) fn log_name(self, node: usize) -> String {
        format!("{}-{}", node_name(self.home(node)), self.program())
    }

    pub(super) fn arguments(self, node: usize, folder: &Path, options: &Options) -> Vec<String> {
        let (folder, name) = (folder.display(), node_name(node));
        let gates = options
            .gates
            .iter()
            .map(|(gate, on)| format!("{gate}={on}"));
        let gates = format!("--feature-gates={}", gates.collect::<Vec<_>>().join(","));
        let controller = [
            format!("--kubeconfig={folder}/admin.kubeconfig"),
            "--leader-elect=false".into(),
            "--secure-port=0".into(),
            gates.clone(),
        ];
        let mut arguments = match self {
            Component::Etcd => vec!["--data-dir=/run/etcd".into(), "--unsafe-no-fsync".into()],
            Component::ApiServer => vec![
                "--etcd-servers=http://127.0.0.1:2379".into(),
                format!("--advertise-address={}", node_address(0)),
                "--secure-port=443".into(),
                format!("--service-cluster-ip-range={SERVICE_RANGE}"),
                format!("--tls-cert-file={folder}/server.crt"),
                format!("--tls-private-key-file={folder}/server.key"),
                format!("--token-auth-file={folder}/tokens.csv"),
                format!("--service-account-key-file={folder}/server.crt"),
                format!("--service-account-signing-key-file={folder}/server.key"),
                "--service-account-issuer=https://kubernetes.default.svc".into(),
                "--authorization-mode=Node,RBAC".into(),
                "--enable-admission-plugins=NodeRestriction".into(),
                "--allow-privileged".into(),
                // With no kube-proxy, it must call a webhook's pods and not their Service.
                "--enable-aggregator-routing".into(),
                "--kubelet-preferred-address-types=InternalIP".into(),
                format!("--runtime-config={}", resource_apis(options)),
                gates,
            ],
            Component::ControllerManager => {
                let own = [
                    format!("--root-ca-file={folder}/ca.crt"),
                    format!("--service-account-private-key-file={folder}/server.key"),
                    "--flex-volume-plugin-dir=/var/lib/kubelet/volume-plugins".into(),
                ];
                controller.into_iter().chain(own).collect()
            }
            Component::Scheduler => controller.into(),
            Component::Containerd => vec![format!("--config={folder}/{name}/containerd.toml")],
            Component::Kubelet => vec![
                format!("--config={folder}/{name}/kubelet.json"),
                format!("--kubeconfig={folder}/{name}.kubeconfig"),
                format!("--node-ip={}", node_address(node)),
                "--v=3".into(),
                gates,
            ],
        };
        let extra = options
            .arguments
            .iter()
            .filter(|(component, _)| *component == self);
        arguments.extend(extra.map(|(_, argument)| argument.clone()));
        arguments
    }
}

fn resource_apis(options: &Options) -> String {
    let mut versions = vec![options.resource_version()];
    if versions == ["v1beta2"] {
        // What Kubernetes 1.33's own components speak.
        versions.push("v1beta1");
    }
    if options.gates.get("DRADeviceTaints") == Some(&true) {
        // The scheduler stalls unless it can list taint rules.
        versions.push("v1alpha3");
    }
    let versions = versions
        .iter()
        .map(|version| format!("resource.k8s.io/{version}=true"));
    versions.collect::<Vec<_>>().join(",")
}
