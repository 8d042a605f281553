//! The private namespaces of one cluster, and the way into them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

use super::process::{Process, child_of, read_log};
use super::programs::Programs;
use crate::folders::repository;
use crate::wait::{PATIENCE, poll};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/node/namespaces.sh");

pub const SERVICE_RANGE: &str = "10.96.0.0/24";
pub const API_SERVICE_ADDRESS: &str = "10.96.0.1";

pub fn node_name(node: usize) -> String {
    format!("node{}", node + 1)
}

pub fn node_address(node: usize) -> String {
    format!("10.90.0.{}", node + 1)
}

/// Nodes share the cluster's network and PID namespaces. Each has its own mounts and host name.
pub struct Namespaces {
    pub folder: PathBuf,
    pub programs: Programs,
    /// For each node, a process that is inside.
    anchors: Vec<u32>,
    holders: Vec<Process>,
    keeper: Child,
}

impl Namespaces {
    pub fn create(programs: Programs, nodes: usize) -> Result<Namespaces> {
        // Socket paths are short, so this cannot be under target/.
        let folder = tempfile::Builder::new().prefix("wasdra-node-").tempdir()?;
        fs::create_dir(folder.path().join("logs"))?;
        let log = File::create(folder.path().join("logs/namespaces.log"))?;
        let mut keep = Command::new("bash");
        keep.args([SCRIPT, "keep"]).arg(folder.path());
        keep.args([&node_name(0), &node_address(0), API_SERVICE_ADDRESS]);
        keep.env("PATH", programs.search_path())
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?);
        // In a group of its own it outlives a signal to the test's group, and cleans up after it.
        let keeper = keep.stderr(log.try_clone()?).process_group(0).spawn()?;
        let mut namespaces = Namespaces {
            folder: folder.keep(),
            programs,
            anchors: Vec::new(),
            holders: Vec::new(),
            keeper,
        };
        namespaces.await_first_node()?;
        for node in 1..nodes {
            namespaces.add_node(node)?;
        }
        Ok(namespaces)
    }

    fn await_first_node(&mut self) -> Result<()> {
        let (log, ready) = (self.log("namespaces"), self.ready_marker(0));
        // The keeper removes the log when it fails.
        let held = File::open(&log).context("the namespaces ended at once")?;
        poll(PATIENCE, "the namespaces are ready", || {
            if self.keeper.try_wait()?.is_some() {
                bail!(
                    "cannot set up the namespaces:\n{}",
                    std::io::read_to_string(&held)?
                );
            }
            Ok(ready.exists().then_some(()))
        })?;
        let init = child_of(self.keeper.id()).and_then(child_of);
        self.anchors
            .push(init.with_context(|| format!("the namespaces ended:\n{}", read_log(&log)))?);
        Ok(())
    }

    fn add_node(&mut self, node: usize) -> Result<()> {
        let mut hold = self.command(0, "unshare");
        hold.args(["--mount", "--uts", "bash", SCRIPT, "node"])
            .arg(&self.folder);
        let mut holder = Process::spawn(
            hold.args([node_name(node), node_address(node)]),
            &self.log("namespaces"),
        )?;
        poll(PATIENCE, "the node's namespaces are ready", || {
            holder.check()?;
            Ok(self.ready_marker(node).exists().then_some(()))
        })?;
        self.anchors
            .push(holder.pid().context("the node's namespaces ended")?);
        self.holders.push(holder);
        Ok(())
    }

    fn ready_marker(&self, node: usize) -> PathBuf {
        self.folder.join(node_name(node)).join("ready")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.folder.join(format!("logs/{name}.log"))
    }

    /// Where the test reaches what `node` sees at `path`.
    pub fn path(&self, node: usize, path: &Path) -> PathBuf {
        let root = PathBuf::from(format!("/proc/{}/root", self.anchors[node]));
        // /var/run is an absolute link, which would lead back out.
        match path.strip_prefix("/var/run") {
            Ok(rest) => root.join("run").join(rest),
            Err(_) => root.join(path.strip_prefix("/").unwrap_or(path)),
        }
    }

    pub fn command(&self, node: usize, program: impl AsRef<OsStr>) -> Command {
        self.enter(Command::new("nsenter"), node, program.as_ref())
    }

    /// Like `command`, but also in the cluster's cgroups, which the kubelet and containerd build on.
    pub fn confined_command(&self, node: usize, program: &str) -> Command {
        let mut join = Command::new("bash");
        join.args([SCRIPT, "join"]).arg(&self.folder).arg("nsenter");
        self.enter(join, node, program.as_ref())
    }

    fn enter(&self, mut nsenter: Command, node: usize, program: &OsStr) -> Command {
        nsenter.arg(format!("--target={}", self.anchors[node]));
        nsenter.args([
            "--mount", "--net", "--pid", "--uts", "--cgroup", "env", "--chdir",
        ]);
        nsenter.arg(repository()).arg(program);
        nsenter.env("PATH", self.programs.search_path());
        nsenter.env("NODE_NAME", node_name(node));
        nsenter.env("KUBECONFIG", self.folder.join("admin.kubeconfig"));
        nsenter.env("CONTAINERD_NAMESPACE", "k8s.io");
        for variable in [
            "KUBECACHEDIR",
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
        ] {
            nsenter.env(variable, self.folder.join("client-state"));
        }
        // No proxy can be reached from inside.
        for variable in ["http_proxy", "https_proxy", "all_proxy"] {
            nsenter
                .env_remove(variable)
                .env_remove(variable.to_uppercase());
        }
        nsenter
    }

    /// Ends every process inside, and waits until the folder and the cgroups are gone.
    pub fn end(&mut self) {
        // Waiting closes the keeper's standard input first.
        self.keeper.wait().ok();
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        self.end();
    }
}
