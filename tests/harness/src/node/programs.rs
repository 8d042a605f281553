//! Finds or installs the programs that make up a node.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::CommandExt;
use crate::packages;

/// The releases that the tests run, oldest first.
pub const VERSIONS: [&str; 3] = ["1.32.3", "1.33.4", "1.34.3"];

const FOLDER_VARIABLE: &str = "WASDRA_TEST_PROGRAMS";
const KUBERNETES: [&str; 5] = [
    "kubelet",
    "kubectl",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];
const FROM_DEBIAN: [&str; 5] = [
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "etcd",
    "busybox",
];
const CNI_PLUGINS: [&str; 3] = ["ptp", "host-local", "loopback"];
const FROM_SYSTEM: [&str; 7] = [
    "bash", "unshare", "nsenter", "findmnt", "mount", "openssl", "tar",
];

/// Where a node's programs are.
#[derive(Clone, Debug)]
pub struct Programs {
    folders: Vec<PathBuf>,
    pub(super) cni: PathBuf,
}

impl Programs {
    /// Takes each group of programs from the folder that the user named, or else installs it.
    /// An error says why no node can start on this machine.
    pub fn prepare(version: &str) -> Result<Programs> {
        check_machine()?;
        Self::find(version).with_context(|| {
            format!("cannot get a node's programs; name a folder of them in {FOLDER_VARIABLE}")
        })
    }

    fn find(version: &str) -> Result<Programs> {
        let named = std::env::var_os(FOLDER_VARIABLE)
            .map(fs::canonicalize)
            .transpose()?;
        let supplied = |subfolder: &str, programs: &[&str]| {
            let candidates = named
                .iter()
                .flat_map(|named| [named.join(subfolder), named.clone()]);
            candidates
                .into_iter()
                .find(|folder| programs.iter().all(|name| folder.join(name).is_file()))
        };
        let tools = || {
            packages::conda(
                "node-tools",
                &["runc=1.4", "cni-plugins=1.3", "kubernetes-helm=4.2"],
            )
        };

        let kubernetes =
            supplied(version, &KUBERNETES).filter(|folder| is_release(folder, version));
        let folders = vec![
            kubernetes.map_or_else(|| install_kubernetes(version), Ok)?,
            supplied("bin", &FROM_DEBIAN).map_or_else(install_from_debian, Ok)?,
            supplied("bin", &["runc", "helm"])
                .map_or_else(|| tools().map(|prefix| prefix.join("bin")), Ok)?,
        ];
        let cni = supplied("cni", &CNI_PLUGINS)
            .map_or_else(|| tools().map(|prefix| prefix.join("lib/cni")), Ok)?;
        Ok(Programs { folders, cni })
    }

    /// `PATH`, with these programs first.
    pub fn search_path(&self) -> OsString {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let all = self
            .folders
            .iter()
            .cloned()
            .chain(std::env::split_paths(&inherited));
        std::env::join_paths(all).unwrap_or(inherited)
    }

    pub fn file(&self, program: &str) -> Result<PathBuf> {
        let mut files = self.folders.iter().map(|folder| folder.join(program));
        files
            .find(|file| file.is_file())
            .with_context(|| format!("{program} is not installed"))
    }
}

fn check_machine() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "a real node needs Linux");
    ensure!(
        rustix::process::geteuid().is_root(),
        "a real node needs root"
    );
    for program in FROM_SYSTEM {
        ensure!(
            packages::on_path(program).is_some(),
            "a real node needs {program} on PATH"
        );
    }
    let mut probe = Command::new("unshare");
    probe.args([
        "--mount", "--net", "--pid", "--uts", "--cgroup", "--fork", "true",
    ]);
    probe
        .read()
        .context("a real node needs the right to make namespaces")
        .map(drop)
}

fn is_release(folder: &Path, version: &str) -> bool {
    let found = Command::new(folder.join("kubelet")).arg("--version").read();
    found.is_ok_and(|found| found.trim().ends_with(&format!("v{version}")))
}

fn install_kubernetes(version: &str) -> Result<PathBuf> {
    let parts = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={version}"));
    let prefix = packages::conda(
        &format!("kubernetes-{version}"),
        &parts.each_ref().map(String::as_str),
    );
    Ok(prefix?.join("bin"))
}

/// Debian 12's own containerd has no CDI.
fn install_from_debian() -> Result<PathBuf> {
    let prefix = packages::debian(
        "debian-13",
        &["containerd", "etcd-server", "busybox-static"],
    );
    Ok(prefix?.join("usr/bin"))
}
