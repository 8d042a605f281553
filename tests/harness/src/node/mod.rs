//! Real Kubernetes nodes in private namespaces.

mod api;
mod cluster;
mod component;
mod configure;
mod host;
mod manifests;
mod namespaces;
mod objects;
mod options;
mod process;
mod programs;
mod sharing;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use serde_json::json;

use crate::command::CommandExt;
use crate::must;
use cluster::Cluster;
pub use component::Component;
pub use configure::BUSYBOX;
pub use host::{Host, HostBuilder};
pub use manifests::{Claim, Pod};
pub use options::Options;
pub use process::{Process, Signal};
pub use programs::{Programs, VERSIONS};
pub use sharing::capacity;

/// A test's view of one node and its cluster. The cluster ends with the last clone.
#[derive(Clone)]
pub struct Node {
    visit: Arc<Visit>,
    index: usize,
    namespace: String,
}

/// One test's use of a cluster.
struct Visit {
    cluster: Arc<Cluster>,
    /// The namespace made for the test, if the cluster is shared.
    own_namespace: Option<String>,
    _lease: Arc<()>,
}

impl Drop for Visit {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.cluster.keep_logs();
        }
        if let Some(namespace) = &self.own_namespace {
            let pods = format!("/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0");
            self.cluster.api.request("DELETE", &pods, None).ok();
            sharing::linger(self.cluster.clone());
        }
    }
}

/// A number that no other caller in this process gets.
fn serial() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Node {
    pub fn options() -> Options {
        Options::default()
    }

    /// A cluster for this test alone, with the default options.
    #[track_caller]
    pub fn start() -> Node {
        Options::default().start()
    }

    /// A cluster that other tests use too, with a namespace for this one. The test must stop no
    /// component, and must give its drivers and cluster-wide objects [`unique`](Self::unique) names.
    #[track_caller]
    pub fn shared() -> Node {
        Options::default().shared()
    }

    fn private(options: Options) -> Result<Node> {
        Ok(Node::visit(sharing::private(options)?, None))
    }

    fn join(options: Options) -> Result<Node> {
        let namespace = format!("t{}", serial());
        let node = Node::visit(sharing::shared(options)?, Some(namespace.clone()));
        let object = json!({"metadata": {"name": namespace}});
        node.cluster()
            .api
            .text("POST", "/api/v1/namespaces", Some(&object))?;
        node.cluster().await_namespace(&namespace)?;
        Ok(node)
    }

    fn visit(cluster: Arc<Cluster>, own_namespace: Option<String>) -> Node {
        let namespace = own_namespace
            .clone()
            .unwrap_or_else(|| "default".to_owned());
        let visit = Visit {
            cluster,
            own_namespace,
            _lease: sharing::lease(),
        };
        Node {
            visit: Arc::new(visit),
            index: 0,
            namespace,
        }
    }

    fn cluster(&self) -> &Cluster {
        &self.visit.cluster
    }

    /// The node that [`Options::second_kubelet`] adds.
    #[track_caller]
    pub fn second(&self) -> Node {
        assert!(
            self.cluster().options.nodes > 1,
            "this cluster has no second kubelet"
        );
        Node {
            index: 1,
            ..self.clone()
        }
    }

    /// The same node, with the helpers for pods and claims working in another, existing namespace.
    pub fn in_namespace(&self, namespace: &str) -> Node {
        Node {
            namespace: namespace.to_owned(),
            ..self.clone()
        }
    }

    /// `node1` or `node2`.
    pub fn name(&self) -> String {
        namespaces::node_name(self.index)
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// A DNS name that no other test on the cluster has, such as `gpu.t3.test`.
    pub fn unique(&self, name: &str) -> String {
        format!("{name}.{}.test", self.namespace)
    }

    /// Kills a component, as a crash would. Containers keep running.
    #[track_caller]
    pub fn stop_component(&self, component: Component) {
        assert!(
            self.visit.own_namespace.is_none(),
            "other tests use this node: take Node::start()"
        );
        self.cluster().kill(component, self.index);
    }

    /// Starts a stopped component and waits until it answers.
    #[track_caller]
    pub fn start_component(&self, component: Component) {
        must(self.cluster().spawn(component, self.index));
        must(self.cluster().await_ready(component, self.index));
    }

    #[track_caller]
    pub fn restart_component(&self, component: Component) {
        self.stop_component(component);
        self.start_component(component);
    }

    pub fn component_log(&self, component: Component) -> String {
        process::read_log(
            &self
                .cluster()
                .namespaces
                .log(&component.log_name(self.index)),
        )
    }

    /// Where the test reaches what the node sees at `path`, such as `/var/run/cdi`. The node has
    /// its own `/run`, `/etc`, `/var/lib` and `/var/log`; all else is the machine's.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.cluster().namespaces.path(self.index, path.as_ref())
    }

    /// The sorted names in a folder of the node; none if it is missing.
    pub fn list(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = crate::folders::entries(&self.path(folder)).unwrap_or_default();
        entries
            .iter()
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
            .collect()
    }

    /// A folder of this test, with the same path on the node. It goes when the cluster does.
    #[track_caller]
    pub fn scratch(&self) -> PathBuf {
        let folder = self
            .cluster()
            .namespaces
            .folder
            .join("scratch")
            .join(&self.namespace);
        must(fs::create_dir_all(&folder).map_err(Into::into));
        folder
    }

    /// Writes a file into [`scratch`](Self::scratch) in one step, and gives its path.
    #[track_caller]
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let (file, draft) = (
            self.scratch().join(name),
            self.scratch().join(format!(".draft-{}", serial())),
        );
        must(
            fs::write(&draft, contents)
                .and_then(|()| fs::rename(&draft, &file))
                .map_err(Into::into),
        );
        file.to_string_lossy().into_owned()
    }

    /// Writes a kubeconfig that presents `token`, and gives its path.
    #[track_caller]
    pub fn kubeconfig_for(&self, token: &str) -> String {
        let config = configure::kubeconfig(&self.cluster().namespaces.folder, token.trim());
        self.write(&format!("{}.kubeconfig", serial()), config.to_string())
    }

    /// `program` on the node, as the cluster's admin. It always starts in the repository's root.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.cluster().namespaces.command(self.index, program)
    }

    /// Starts a [`command`](Self::command) in the background, with its output in a log called `name`.
    #[track_caller]
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        must(Process::spawn(
            command,
            &self
                .cluster()
                .namespaces
                .log(&format!("{}-{name}", self.namespace)),
        ))
    }

    /// The output of a kubectl that must succeed, in this test's namespace unless told otherwise.
    #[track_caller]
    pub fn kubectl(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
        must(self.kubectl_command().args(arguments).read())
    }

    pub fn kubectl_command(&self) -> Command {
        let mut kubectl = self.command("kubectl");
        if self.namespace != "default" {
            kubectl.args(["--namespace", &self.namespace]);
        }
        kubectl
    }

    #[track_caller]
    pub fn helm(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
        must(
            self.command("helm")
                .env("HELM_NAMESPACE", &self.namespace)
                .args(arguments)
                .read(),
        )
    }

    #[track_caller]
    pub fn ctr(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
        must(self.command("ctr").args(arguments).read())
    }

    /// Loads an image archive on every node of the cluster.
    #[track_caller]
    pub fn import_image(&self, archive: impl AsRef<Path>) {
        for node in 0..self.cluster().options.nodes {
            must(self.cluster().import_image(node, archive.as_ref()));
        }
    }

    /// Lets manifests on every node find [`BUSYBOX`] under a full name such as
    /// `docker.io/library/busybox:1.37`.
    #[track_caller]
    pub fn alias_busybox(&self, name: &str) {
        for index in 0..self.cluster().options.nodes {
            Node {
                index,
                ..self.clone()
            }
            .ctr(["images", "tag", "--force", BUSYBOX, name]);
        }
    }
}
