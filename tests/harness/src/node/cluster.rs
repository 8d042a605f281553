//! Starts and stops the components of one cluster.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use super::api::Api;
use super::namespaces::{Namespaces, node_name};
use super::process::Process;
use super::programs::Programs;
use super::{Component, Options, configure};
use crate::command::CommandExt;
use crate::folders;
use crate::wait::{PATIENCE, poll};

type Running = BTreeMap<(Component, usize), Process>;

pub struct Cluster {
    pub options: Options,
    pub api: Api,
    pub namespaces: Namespaces,
    running: Mutex<Running>,
    _proxy: Process,
    _slot: Option<File>,
}

impl Cluster {
    pub fn start(options: Options, slot: Option<File>) -> Result<Cluster> {
        let namespaces = Namespaces::create(Programs::prepare(&options.version)?, options.nodes)?;
        configure::write_all(&namespaces.folder, &options, &namespaces.programs)?;
        let api = Api {
            socket: namespaces.folder.join("api.sock"),
        };
        let mut proxy = namespaces.command(0, "kubectl");
        proxy.args(["proxy", "--unix-socket"]).arg(&api.socket);
        let proxy = Process::spawn(&mut proxy, &namespaces.log("kubectl-proxy"))?;
        let cluster = Cluster {
            options,
            api,
            namespaces,
            running: Mutex::default(),
            _proxy: proxy,
            _slot: slot,
        };
        cluster.boot().inspect_err(|_| cluster.keep_logs())?;
        Ok(cluster)
    }

    fn boot(&self) -> Result<()> {
        let nodes = 0..self.options.nodes;
        self.spawn(Component::Etcd, 0)?;
        nodes
            .clone()
            .try_for_each(|node| self.spawn(Component::Containerd, node))?;
        self.await_ready(Component::Etcd, 0)?;
        self.spawn(Component::ApiServer, 0)?;
        for node in nodes.clone() {
            self.await_ready(Component::Containerd, node)?;
            self.import_image(node, &self.namespaces.folder.join("busybox.tar"))?;
        }
        self.await_ready(Component::ApiServer, 0)?;
        self.spawn(Component::ControllerManager, 0)?;
        self.spawn(Component::Scheduler, 0)?;
        nodes
            .clone()
            .try_for_each(|node| self.spawn(Component::Kubelet, node))?;
        for node in nodes {
            self.await_ready(Component::Kubelet, node)?;
            self.await_state("the node takes pods", || self.is_schedulable(node))?;
        }
        self.await_namespace("default")
    }

    pub fn spawn(&self, component: Component, node: usize) -> Result<()> {
        let node = component.home(node);
        let mut running = self.running();
        if running.contains_key(&(component, node)) {
            return Ok(());
        }
        let mut command = self.namespaces.confined_command(node, component.program());
        command.args(component.arguments(node, &self.namespaces.folder, &self.options));
        if component == Component::ApiServer {
            // Much of a start's CPU time is otherwise garbage collection.
            command.env("GOGC", "300");
        }
        let process = Process::spawn(
            &mut command,
            &self.namespaces.log(&component.log_name(node)),
        )?;
        running.insert((component, node), process);
        Ok(())
    }

    pub fn kill(&self, component: Component, node: usize) {
        self.running().remove(&(component, component.home(node)));
    }

    pub fn await_ready(&self, component: Component, node: usize) -> Result<()> {
        let succeeds = |node, line: &[&str]| {
            self.namespaces
                .command(node, line[0])
                .args(&line[1..])
                .read()
                .is_ok()
        };
        self.await_state(
            &format!("{} is ready", component.program()),
            || match component {
                Component::Etcd => succeeds(
                    0,
                    &["busybox", "wget", "-qO-", "http://127.0.0.1:2379/health"],
                ),
                Component::ApiServer => self.api.answers("/readyz"),
                Component::Containerd => succeeds(node, &["ctr", "version"]),
                Component::Kubelet => self
                    .api
                    .answers(&format!("/api/v1/nodes/{}/proxy/healthz", node_name(node))),
                Component::ControllerManager | Component::Scheduler => true,
            },
        )
    }

    /// Waits until pods can be made in `namespace`, and can mount their token.
    pub fn await_namespace(&self, namespace: &str) -> Result<()> {
        let needed = ["serviceaccounts/default", "configmaps/kube-root-ca.crt"];
        self.await_state("the namespace takes pods", || {
            needed.iter().all(|object| {
                self.api
                    .answers(&format!("/api/v1/namespaces/{namespace}/{object}"))
            })
        })
    }

    fn await_state(&self, what: &str, reached: impl Fn() -> bool) -> Result<()> {
        poll(PATIENCE, what, || {
            self.running().values_mut().try_for_each(Process::check)?;
            Ok(reached().then_some(()))
        })
    }

    fn is_schedulable(&self, node: usize) -> bool {
        let Ok(Some(node)) = self.api.find(&format!("/api/v1/nodes/{}", node_name(node))) else {
            return false;
        };
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
            && node["spec"]["taints"].is_null()
    }

    pub fn import_image(&self, node: usize, archive: &Path) -> Result<()> {
        self.namespaces
            .command(node, "ctr")
            .args(["images", "import"])
            .arg(archive)
            .read()
            .map(drop)
    }

    /// Copies the logs and the main objects to `target/node-logs/<test>`.
    pub fn keep_logs(&self) {
        let test = std::thread::current()
            .name()
            .unwrap_or("unnamed")
            .replace("::", ".");
        let kept = folders::target().join("node-logs").join(test);
        match self.copy_logs(&kept) {
            Ok(()) => eprintln!("the node's logs are in {}", kept.display()),
            Err(error) => eprintln!("cannot keep the node's logs: {error:#}"),
        }
    }

    fn copy_logs(&self, kept: &Path) -> Result<()> {
        fs::remove_dir_all(kept).ok();
        fs::create_dir_all(kept)?;
        for log in folders::entries(&self.namespaces.folder.join("logs"))? {
            fs::copy(
                &log,
                kept.join(log.file_name().context("a log has a name")?),
            )?;
        }
        for node in 0..self.options.nodes {
            let containers = self
                .namespaces
                .folder
                .join(node_name(node))
                .join("log/pods");
            let mut copy = std::process::Command::new("cp");
            copy.arg("-r")
                .arg(containers)
                .arg(kept.join(format!("{}-pods", node_name(node))))
                .read()
                .ok();
        }
        let resources = format!("/apis/resource.k8s.io/{}", self.options.resource_version());
        let core = ["nodes", "pods", "events"].map(|kind| ("/api/v1", kind));
        for (group, kind) in core.into_iter().chain([
            (&*resources, "resourceslices"),
            (&*resources, "resourceclaims"),
        ]) {
            if let Ok(list) = self.api.json("GET", &format!("{group}/{kind}"), None) {
                fs::write(kept.join(format!("{kind}.json")), format!("{list:#}"))?;
            }
        }
        Ok(())
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
